package main

import (
	"bufio"
	"context"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func produce(options []kgo.Opt, topic, codec string) {
	client := must(kgo.NewClient(append(options,
		kgo.ProducerBatchCompression(codecs[codec]),
		kgo.AllowAutoTopicCreation(),
	)...))
	defer client.Close()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), " ")
		record := &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value)}
		client.Produce(context.Background(), record, func(_ *kgo.Record, err error) { check(err) })
	}
	check(client.Flush(context.Background()))
}

func read(options []kgo.Opt, topic string) {
	// Markers are kept so that the reader can tell when it has reached the end.
	client := must(kgo.NewClient(append(options,
		kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(),
	)...))
	defer client.Close()

	unread := map[int32]int64{}
	ends := must(kadm.NewClient(client).ListEndOffsets(context.Background(), topic))
	check(ends.Error())
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			unread[end.Partition] = end.Offset
		}
	})
	for len(unread) > 0 {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		for _, record := range fetches.Records() {
			if !record.Attrs.IsControl() {
				say("record", string(record.Key), string(record.Value))
			}
			if record.Offset+1 >= unread[record.Partition] {
				delete(unread, record.Partition)
			}
		}
	}
}
