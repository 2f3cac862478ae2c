// sarama behind the command line of ../../README.md.
package main

import (
	"context"
	"time"

	"github.com/IBM/sarama"

	"shardlog/drivers/lines"
)

var assignors = map[string]sarama.BalanceStrategy{
	"range":      sarama.NewBalanceStrategyRange(),
	"roundrobin": sarama.NewBalanceStrategyRoundRobin(),
}

func main() {
	lines.Driver{Produce: produce, Join: join}.Main()
}

func produce(bootstrap, topic string, partition int32, codec string, records []lines.Record) {
	config := sarama.NewConfig()
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	lines.Check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	producer := lines.Must(sarama.NewSyncProducer([]string{bootstrap}, config))
	var batch []*sarama.ProducerMessage
	for _, r := range records {
		message := &sarama.ProducerMessage{
			Topic: topic, Partition: partition, Timestamp: r.Timestamp,
			Key: sarama.ByteEncoder(r.Key), Value: sarama.ByteEncoder(r.Value),
		}
		for _, header := range r.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(header.Key), Value: header.Value})
		}
		batch = append(batch, message)
	}
	lines.Check(producer.SendMessages(batch))
	lines.Check(producer.Close())
}

func join(running context.Context, bootstrap, topic, group, assignor string) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	config.Consumer.Group.Session.Timeout = 45 * time.Second
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{assignors[assignor]}
	member := lines.Must(sarama.NewConsumerGroup([]string{bootstrap}, group, config))
	for running.Err() == nil {
		// Returns at each rebalance.
		lines.Check(member.Consume(running, []string{topic}, printer{topic}))
	}
	lines.Check(member.Close())
}

type printer struct{ topic string }

func (p printer) Setup(session sarama.ConsumerGroupSession) error {
	lines.PrintAssigned(session.Claims()[p.topic])
	return nil
}

func (printer) Cleanup(sarama.ConsumerGroupSession) error {
	lines.PrintAssigned(nil)
	return nil
}

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		record := lines.Record{Timestamp: m.Timestamp, Key: m.Key, Value: m.Value}
		for _, header := range m.Headers {
			record.Headers = append(record.Headers, lines.Header{Key: string(header.Key), Value: header.Value})
		}
		session.MarkMessage(m, "")
		record.Print(m.Partition, m.Offset)
	}
	return nil
}
