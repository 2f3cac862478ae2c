// franz-go behind the command line of ../../README.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"shardlog/drivers/lines"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

var assignors = map[string]kgo.GroupBalancer{
	"range":              kgo.RangeBalancer(),
	"roundrobin":         kgo.RoundRobinBalancer(),
	"cooperative-sticky": kgo.CooperativeStickyBalancer(),
	"server-range":       kgo.RangeBalancer(),
	"server-uniform":     kgo.CooperativeStickyBalancer(),
}

func main() {
	lines.Driver{
		Produce: produce, Read: read, Join: join, ReadCommitted: readCommitted, Transact: transact, Configure: configure,
	}.Main()
}

func connect(bootstrap string, options ...kgo.Opt) *kgo.Client {
	logger := kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil))
	return lines.Must(kgo.NewClient(append(slices.Concat(configured, options), kgo.SeedBrokers(strings.Split(bootstrap, ",")...), logger)...))
}

func produce(bootstrap, topic string, partition int32, codec string, records []lines.Record) {
	client := connect(bootstrap,
		kgo.ProducerBatchCompression(codecs[codec]), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	var batch []*kgo.Record
	for _, r := range records {
		record := &kgo.Record{Topic: topic, Partition: partition, Timestamp: r.Timestamp, Key: r.Key, Value: r.Value}
		for _, header := range r.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader(header))
		}
		batch = append(batch, record)
	}
	lines.Check(client.ProduceSync(context.Background(), batch...).FirstErr())
}

func transact(running context.Context, bootstrap, topic, id string, steps []string) {
	client := connect(bootstrap,
		kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	for _, step := range steps {
		var err error
		switch step {
		case "begin":
			err = client.BeginTransaction()
		case "commit":
			err = client.EndTransaction(context.Background(), kgo.TryCommit)
		case "abort":
			err = client.EndTransaction(context.Background(), kgo.TryAbort)
		case "pause":
			fmt.Println("paused")
			<-running.Done()
		default:
			partition, value, _ := strings.Cut(step, "=")
			record := &kgo.Record{Topic: topic, Partition: int32(lines.Must(strconv.Atoi(partition))), Value: []byte(value)}
			err = client.ProduceSync(context.Background(), record).FirstErr()
		}
		if errors.Is(err, kerr.ProducerFenced) {
			fmt.Println("fenced")
			return
		}
		lines.Check(err)
	}
}

func read(bootstrap, topic string, partitions, count int) {
	readAt(kgo.ReadUncommitted(), bootstrap, topic, partitions, count)
}

func readCommitted(bootstrap, topic string, partitions, count int) {
	readAt(kgo.ReadCommitted(), bootstrap, topic, partitions, count)
}

func readAt(level kgo.IsolationLevel, bootstrap, topic string, partitions, count int) {
	starts := map[int32]kgo.Offset{}
	for partition := range int32(partitions) {
		starts[partition] = kgo.NewOffset().AtStart()
	}
	client := connect(bootstrap,
		kgo.FetchIsolationLevel(level), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))
	defer client.Close()
	for count > 0 {
		count -= pollAndPrint(context.Background(), client)
	}
}

func join(running context.Context, bootstrap, topic, group, assignor string) {
	var held []int32
	serverSide := strings.HasPrefix(assignor, "server-")
	options := []kgo.Opt{
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(topic),
		kgo.Balancers(assignors[assignor]),
		kgo.HeartbeatInterval(200 * time.Millisecond),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, added map[string][]int32) {
			held = append(held, added[topic]...)
			lines.PrintAssigned(held)
		}),
		kgo.OnPartitionsRevoked(func(_ context.Context, client *kgo.Client, revoked map[string][]int32) {
			if serverSide && len(revoked) > 0 {
				time.Sleep(300 * time.Millisecond)
			}
			lines.Check(client.CommitUncommittedOffsets(context.Background()))
			held = slices.DeleteFunc(held, func(p int32) bool { return slices.Contains(revoked[topic], p) })
			lines.PrintAssigned(held)
		}),
	}
	if serverSide {
		options = append(options, kgo.ServerSideBalancer())
	}
	client := connect(bootstrap, options...)
	defer client.Close()
	for running.Err() == nil {
		pollAndPrint(running, client)
	}
}

func pollAndPrint(running context.Context, client *kgo.Client) int {
	fetches := client.PollFetches(running)
	if running.Err() == nil {
		lines.Check(fetches.Err())
	}
	fetches.EachRecord(func(r *kgo.Record) {
		record := lines.Record{Timestamp: r.Timestamp, Key: r.Key, Value: r.Value}
		for _, header := range r.Headers {
			record.Headers = append(record.Headers, lines.Header(header))
		}
		record.Print(r.Partition, r.Offset)
	})
	return fetches.NumRecords()
}
