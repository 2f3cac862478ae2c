"""kafka-python, 2.0 or current, behind the command line of ../README.md."""

from contextlib import closing

import lines
from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor

ASSIGNORS = {"range": RangePartitionAssignor, "roundrobin": RoundRobinPartitionAssignor}


def produce(bootstrap, topic, partition, codec, records):
    compression = None if codec == "none" else codec
    with closing(
        KafkaProducer(bootstrap_servers=bootstrap, compression_type=compression, linger_ms=50)
    ) as producer:
        acks = [
            producer.send(
                topic, value=value, key=key, headers=headers, partition=partition, timestamp_ms=timestamp
            )
            for timestamp, key, value, headers in records
        ]
        for ack in acks:
            ack.get()


def read(bootstrap, topic, partitions, count):
    with closing(KafkaConsumer(bootstrap_servers=bootstrap, auto_offset_reset="earliest")) as reader:
        reader.assign([TopicPartition(topic, p) for p in range(partitions)])
        while count > 0:
            count -= poll_and_print(reader)


class Listener(lines.Assignment, ConsumerRebalanceListener):
    on_partitions_assigned = lines.Assignment.add
    on_partitions_revoked = lines.Assignment.remove


def join(bootstrap, topic, group, assignor):
    member = KafkaConsumer(
        bootstrap_servers=bootstrap,
        group_id=group,
        partition_assignment_strategy=[ASSIGNORS[assignor]],
        auto_offset_reset="earliest",
        heartbeat_interval_ms=200,
        session_timeout_ms=45_000,
    )
    with closing(member):
        member.subscribe([topic], listener=Listener())
        # A leader that joins without the topic's metadata joins again once it has it. If a poll times
        # out during that join, kafka-python 3.0 never takes the result, and stops its heartbeats.
        member.partitions_for_topic(topic)
        while not lines.stopping.is_set():
            poll_and_print(member)


def poll_and_print(source):
    records = [record for batch in source.poll(timeout_ms=1000).values() for record in batch]
    for r in records:
        lines.print_record(r.partition, r.offset, r.timestamp, r.key, r.value, r.headers)
    return len(records)


if __name__ == "__main__":
    lines.main(produce, read, join)
