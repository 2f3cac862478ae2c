"""librdkafka, through confluent-kafka, behind the command line of ../README.md."""

import time
from contextlib import closing

import lines
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition


def produce(bootstrap, topic, partition, codec, records, *settings):
    producer = Producer(
        {
            "bootstrap.servers": bootstrap,
            "compression.type": codec,
            "enable.idempotence": True,
            "linger.ms": 50,
        }
        | to_config(settings)
    )
    producer.list_topics(topic)
    for timestamp, key, value, headers in records:
        producer.produce(topic, value, key, partition, check, timestamp=timestamp, headers=headers)
    producer.flush()


def count(bootstrap, topic, partitions, *settings):
    def acked(error, m):
        check(error, m)
        offset = -1 if m.offset() is None else m.offset()
        print("acked", m.partition(), offset, m.value().decode(), time.monotonic_ns() // 1000, flush=True)

    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True} | to_config(settings))
    number = 0
    while not lines.stopping.is_set():
        print("sent", number, flush=True)
        for partition in range(partitions):
            producer.produce(topic, str(number), partition=partition, on_delivery=acked)
        number += 1
        due = time.monotonic() + 0.01
        while (left := due - time.monotonic()) > 0:
            producer.poll(max(left, 0.001))
    producer.flush()


def transact(bootstrap, topic, transactional_id, *steps):
    config = {"transactional.id": transactional_id, "transaction.timeout.ms": 600_000}
    producer = Producer({"bootstrap.servers": bootstrap} | config)
    producer.list_topics(topic)
    producer.init_transactions()
    try:
        for step in steps:
            take_step(producer, topic, step)
    except KafkaException as e:
        if e.args[0].code() != KafkaError._FENCED:
            raise
        print("fenced")


def take_step(producer, topic, step):
    match step.split("=", 1):
        case ["begin"]:
            producer.begin_transaction()
        case ["commit"]:
            producer.commit_transaction()
        case ["abort"]:
            producer.abort_transaction()
        case ["pause"]:
            print("paused", flush=True)
            while not lines.stopping.is_set():
                time.sleep(0.01)
        case ["offset", position]:
            group, offset = position.split(":")
            with closing(Consumer({"group.id": group})) as outsider:
                offsets = [TopicPartition(topic, 0, int(offset))]
                producer.send_offsets_to_transaction(offsets, outsider.consumer_group_metadata())
        case [partition, value]:
            producer.produce(topic, value, partition=int(partition), on_delivery=check)
            producer.flush()
        case _:
            raise ValueError(f"unknown step {step}")


def to_config(settings):
    return dict(setting.split("=", 1) for setting in settings)


def check(error, _message):
    if error:
        raise KafkaException(error)


def read(bootstrap, topic, partitions, count, *settings):
    # The library insists on a group id, though it joins no group here.
    with consumer(bootstrap, "unused", {"enable.auto.commit": False} | to_config(settings)) as reader:
        reader.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in range(partitions)])
        while count > 0:
            count -= poll_and_print(reader)


def join(bootstrap, topic, group, assignor, *settings):
    assignment = lines.Assignment()
    server_side = assignor.startswith("server-")
    config = {"auto.offset.reset": "earliest"}
    if server_side:
        config |= {"group.protocol": "consumer", "group.remote.assignor": assignor.removeprefix("server-")}
    else:
        config |= {"partition.assignment.strategy": assignor, "heartbeat.interval.ms": 200}

    def release(_, partitions):
        if server_side:
            time.sleep(0.3)
        assignment.remove(partitions)

    with consumer(bootstrap, group, config | to_config(settings)) as member:
        member.subscribe(
            [topic],
            on_assign=lambda _, partitions: assignment.add(partitions),
            on_revoke=release,
        )
        while not lines.stopping.is_set():
            poll_and_print(member)


def consumer(bootstrap, group, config):
    return closing(Consumer({"bootstrap.servers": bootstrap, "group.id": group, "check.crcs": True} | config))


def poll_and_print(source):
    m = source.poll(0.1)
    if m is None:
        return 0
    check(m.error(), m)
    lines.print_record(m.partition(), m.offset(), m.timestamp()[1], m.key(), m.value(), m.headers())
    return 1


if __name__ == "__main__":
    lines.main(produce, read, join, count, transact)
