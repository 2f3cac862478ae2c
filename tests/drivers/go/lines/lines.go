// Package lines is the command line and the line format of ../../README.md, for both Go drivers.
package lines

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Header is a record's header. A nil value is null.
type Header struct {
	Key   string
	Value []byte
}

// Record is one line. A nil key or value is null.
type Record struct {
	Timestamp  time.Time
	Key, Value []byte
	Headers    []Header
}

// Driver is a client library's side of each command.
type Driver struct {
	Produce func(bootstrap, topic string, partition int32, codec string, records []Record)
	Read    func(bootstrap, topic string, partitions, count int)
	Join    func(running context.Context, bootstrap, topic, group, assignor string)

	ReadCommitted func(bootstrap, topic string, partitions, count int)
	Transact      func(running context.Context, bootstrap, topic, id string, steps []string)
	// Configure applies settings to the commands that follow, and returns the address to start from.
	Configure func(bootstrap string, settings map[string]string) string
}

// Main runs the command that the arguments name.
func (d Driver) Main() {
	command, bootstrap, topic, rest := os.Args[1], os.Args[2], os.Args[3], os.Args[4:]
	switch {
	case command == "produce":
		records := input()
		for partition, codec := range rest {
			d.Produce(bootstrap, topic, int32(partition), codec, records)
		}
	case command == "round-trip" && d.Configure != nil:
		records := input()
		for number, file := range rest {
			pairs := slices.Collect(strings.Lines(string(Must(os.ReadFile(file)))))
			address := d.Configure(bootstrap, parseSettings(pairs))
			d.Produce(address, topic+strconv.Itoa(number), 0, "none", records)
			d.Read(address, topic+strconv.Itoa(number), 1, len(records))
		}
	case command == "read" && d.Read != nil:
		d.Read(bootstrap, topic, Must(strconv.Atoi(rest[0])), Must(strconv.Atoi(rest[1])))
	case command == "read-committed" && d.ReadCommitted != nil:
		d.ReadCommitted(bootstrap, topic, Must(strconv.Atoi(rest[0])), Must(strconv.Atoi(rest[1])))
	case command == "transact" && d.Transact != nil:
		running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		d.Transact(running, bootstrap, topic, rest[0], rest[1:])
	case command == "join":
		running, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		if len(rest) > 2 {
			bootstrap = d.Configure(bootstrap, parseSettings(rest[2:]))
		}
		d.Join(running, bootstrap, topic, rest[0], rest[1])
	default:
		log.Fatal("unknown command ", command)
	}
}

// Check ends the program on an error.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Must is Check for a call that also returns a value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Print prints a consumed record.
func (r Record) Print(partition int32, offset int64) {
	words := []any{"record", partition, offset, r.Timestamp.UnixMilli(), toWord(r.Key), toWord(r.Value)}
	for _, header := range r.Headers {
		words = append(words, header.Key+"="+toWord(header.Value))
	}
	fmt.Println(words...)
}

// PrintAssigned prints the partitions that a member holds.
func PrintAssigned(partitions []int32) {
	fmt.Println("clock", time.Now().UnixMicro())
	words := []any{"assigned"}
	for _, partition := range slices.Sorted(slices.Values(partitions)) {
		words = append(words, partition)
	}
	fmt.Println(words...)
}

func input() (records []Record) {
	for line := range strings.Lines(string(Must(io.ReadAll(os.Stdin)))) {
		records = append(records, parse(strings.TrimSuffix(line, "\n")))
	}
	return records
}

func parseSettings(pairs []string) map[string]string {
	settings := map[string]string{}
	for _, line := range pairs {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		settings[key] = value
	}
	return settings
}

func parse(line string) Record {
	words := strings.Split(line, " ")
	timestamp := time.UnixMilli(Must(strconv.ParseInt(words[0], 10, 64)))
	record := Record{Timestamp: timestamp, Key: toBytes(words[1]), Value: toBytes(words[2])}
	for _, header := range words[3:] {
		key, value, _ := strings.Cut(header, "=")
		record.Headers = append(record.Headers, Header{key, toBytes(value)})
	}
	return record
}

func toBytes(word string) []byte {
	if word == "-" {
		return nil
	}
	return []byte(word)
}

func toWord(data []byte) string {
	if data == nil {
		return "-"
	}
	return string(data)
}
