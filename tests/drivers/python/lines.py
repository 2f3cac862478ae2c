"""The command line and the line format of ../README.md, for both Python drivers."""

import signal
import sys
import threading
import time
from pathlib import Path

stopping = threading.Event()


def main(produce, read, join, count=None, transact=None):
    command, bootstrap, topic, *rest = sys.argv[1:]
    if command == "produce":
        records = [parse(line) for line in sys.stdin.read().splitlines()]
        for partition, codec in enumerate(rest):
            produce(bootstrap, topic, partition, codec, records)
    elif command == "round-trip" and transact:
        records = [parse(line) for line in sys.stdin.read().splitlines()]
        for number, file in enumerate(rest):
            settings = Path(file).read_text().splitlines()
            produce(bootstrap, f"{topic}{number}", 0, "none", records, *settings)
            read(bootstrap, f"{topic}{number}", 1, len(records), *settings)
    elif command == "read":
        read(bootstrap, topic, *map(int, rest))
    elif command == "read-committed" and transact:
        read(bootstrap, topic, *map(int, rest), "isolation.level=read_committed")
    elif command == "transact" and transact:
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())
        transact(bootstrap, topic, *rest)
    elif command == "join":
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())
        join(bootstrap, topic, *rest)
    elif command == "count" and count:
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())
        count(bootstrap, topic, int(rest[0]), *rest[1:])
    else:
        sys.exit(f"unknown command {command}")


def parse(line):
    """Returns (timestamp, key, value, headers)."""
    timestamp, key, value, *headers = line.split(" ")
    pairs = (header.split("=", 1) for header in headers)
    return int(timestamp), to_bytes(key), to_bytes(value), [(name, to_bytes(word)) for name, word in pairs]


def to_bytes(word):
    return None if word == "-" else word.encode()


def to_word(data):
    return "-" if data is None else data.decode()


def print_record(partition, offset, timestamp, key, value, headers):
    pairs = (f"{name}={to_word(data)}" for name, data in headers or [])
    print("record", partition, offset, timestamp, to_word(key), to_word(value), *pairs, flush=True)


class Assignment:
    """Prints the partitions that a member holds whenever they change."""

    def __init__(self):
        self.held = set()

    def add(self, partitions):
        self.hold(self.held | {p.partition for p in partitions})

    def remove(self, partitions):
        self.hold(self.held - {p.partition for p in partitions})

    def hold(self, partitions):
        self.held = partitions
        print("clock", time.time_ns() // 1000)
        print("assigned", *sorted(partitions), flush=True)
