"""librdkafka as the clients of tests/faults. ../README.md has the roles and the lines that they print."""

import itertools
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, suppress

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

PRODUCERS = {
    "hasty": {"acks": 1},
    "plain": {"acks": "all", "compression.type": "lz4"},
    "idempotent": {"enable.idempotence": True, "message.timeout.ms": 0},
}
READERS = {
    "uncommitted": {"isolation.level": "read_uncommitted"},
    "committed": {},
    "classic": {"session.timeout.ms": 6000, "heartbeat.interval.ms": 200},
    "consumer": {"group.protocol": "consumer"},
}
DEADLOCKED_SECONDS = 30

# Set by a signal handler, which would deadlock if it interrupted a `wait` on it.
stopping = threading.Event()
# Keys are unique over all launches.
launch = f"{os.getpid()}.{int(time.time()) % 1_000_000}"
keys = (f"{launch}:{number}" for number in itertools.count())


def say(*words):
    # In one write, so that a kill leaves no half of a line.
    os.write(1, (" ".join(map(str, words)).replace("\n", " ") + "\n").encode())


def send(producer, partitions):
    def report(error, m):
        if error:
            say("note", key, error)
        else:
            say("ack", key, -1 if m.offset() is None else m.offset())

    key, (topic, partition) = next(keys), random.choice(partitions)
    say("send", f"{topic}-{partition}", key)
    value = random.randbytes(20_000 if random.random() < 0.01 else random.randrange(200))
    producer.produce(topic, value, key, partition, report)


def produce(role, config, partitions):
    say("start", role)
    producer = Producer(config | PRODUCERS[role])
    while not stopping.is_set():
        send(producer, partitions)
        time.sleep(0.01)
        producer.poll(0)
    producer.flush()


def transact(config, partitions):
    say("start", "transactional")
    config |= {"transactional.id": "librdkafka", "transaction.timeout.ms": 4000}
    while not stopping.is_set():
        producer = Producer(config)
        try:
            for topic in {topic for topic, _ in partitions}:
                producer.list_topics(topic, timeout=5)
            producer.init_transactions(5)
            # Before KIP-890, a request that timed out could still end a later transaction of the same epoch.
            while not stopping.is_set() and timed(transaction, producer, partitions) < 1:
                pass
        except KafkaException as e:
            say("note", e)
        producer.purge()
        # A fatal error is raised again. One is due when an abort follows a commit with no partition added in between.
        with suppress(KafkaException):
            producer.poll(0)


def timed(action, *arguments):
    started = time.monotonic()
    action(*arguments)
    return time.monotonic() - started


def transaction(producer, partitions):
    producer.begin_transaction()
    say("begin")
    for _ in range(random.randint(1, 6)):
        send(producer, partitions)
        time.sleep(0.005)
    if random.random() < 0.25:
        producer.flush(random.choice([0, 1]))
        producer.abort_transaction(5)
    else:
        say("commit")
        producer.commit_transaction(5)
        say("committed")


def restart_if_deadlocked():
    """Returns a callback for statistics, which librdkafka's main thread sends whatever the brokers do.

    librdkafka 2.16 can deadlock while it drops a broker that has left the metadata.
    """

    def watch():
        while alive.wait(DEADLOCKED_SECONDS):
            alive.clear()
        say("note", "librdkafka is deadlocked")
        os.execv(sys.executable, sys.orig_argv)

    alive = threading.Event()
    threading.Thread(target=watch, daemon=True).start()
    return lambda _statistics: alive.set()


def read(role, config, partitions):
    config |= {"group.id": role, "check.crcs": True, "auto.offset.reset": "earliest"}
    config |= {"auto.commit.interval.ms": 200, "fetch.error.backoff.ms": 100} | READERS[role]
    config |= {"statistics.interval.ms": 2000, "stats_cb": restart_if_deadlocked()}
    say("start", config.get("isolation.level", "read_committed"))
    in_group = role in ("classic", "consumer")
    with closing(Consumer(config | {"enable.auto.commit": in_group})) as consumer:
        if in_group:
            consumer.subscribe(list({topic for topic, _ in partitions}), on_assign=lambda *_: say("assigned"))
        else:
            consumer.assign([TopicPartition(*partition, OFFSET_BEGINNING) for partition in partitions])
            say("assigned")
        unfinished = set(partitions)
        while unfinished:
            for m in consumer.consume(1000, 0.1):
                if m.error():
                    if m.error().fatal():
                        raise KafkaException(m.error())
                    say("note", m.error())
                elif (m.topic(), m.partition()) in unfinished:
                    say("read", f"{m.topic()}-{m.partition()}", m.offset(), m.key().decode())
                    if m.key() == b"end":
                        unfinished.remove((m.topic(), m.partition()))


def churn(config):
    def visit_for_ever(worker):
        for number in itertools.count():
            visit(config | {"socket.timeout.ms": 30_000}, f"visit-{worker}-{number}")

    pool = ThreadPoolExecutor()
    failed, _ = wait([pool.submit(visit_for_ever, worker) for worker in range(3)], None, FIRST_EXCEPTION)
    print(repr(failed.pop().exception()), file=sys.stderr, flush=True)
    os._exit(1)


def visit(config, name):
    """A topic, a producer and a group, all new and all called `name`."""
    admin = AdminClient(config)
    policy = {"cleanup.policy": random.choice(["delete", "compact"])}
    admin.create_topics([NewTopic(name, random.randint(1, 4), 3, config=policy)])[name].result()

    transactional = random.random() < 0.5
    own = {"transactional.id": name} if transactional else {"enable.idempotence": True}
    producer = Producer(config | own | {"compression.type": random.choice(["none", "gzip", "lz4", "zstd"])})
    if transactional:
        producer.init_transactions()
        producer.begin_transaction()
    for number in range(200):
        producer.produce(name, random.randbytes(random.randrange(4000)), str(number))
    producer.flush()
    if transactional:
        producer.commit_transaction()

    member = {"group.id": name, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 50}
    with closing(Consumer(config | member | READERS[random.choice(["classic", "consumer"])])) as consumer:
        consumer.subscribe([name])
        left = 200
        while left > 0:
            left -= sum(not m.error() for m in consumer.consume(left, 0.1))
    # The other groups are left to expire.
    if random.random() < 0.5:
        try:
            admin.delete_consumer_groups([name])[name].result()
        except KafkaException as e:
            if e.args[0].code() != KafkaError.NON_EMPTY_GROUP:
                raise
    admin.delete_topics([name])[name].result()
    say("note", name)


def main():
    role, bootstrap, topics, count, *settings = sys.argv[1:]
    config = {"bootstrap.servers": bootstrap} | dict(setting.split("=", 1) for setting in settings)
    # Going back to the bootstrap servers, once all brokers are down, can leave librdkafka 2.16 silent for good.
    config["metadata.recovery.strategy"] = "none"
    partitions = list(itertools.product(topics.split(","), range(int(count))))
    if role in READERS:
        read(role, config, partitions)
    elif role == "churn":
        churn(config)
    else:
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())
        if role == "transactional":
            transact(config, partitions)
        else:
            produce(role, config, partitions)


if __name__ == "__main__":
    main()
