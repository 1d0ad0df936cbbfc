package main

import (
	"context"
	"io"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	recordsPerTransaction = 20
	abortEvery            = 3
)

var balancers = map[string]kgo.GroupBalancer{
	"eager":       kgo.RangeBalancer(),
	"cooperative": kgo.CooperativeStickyBalancer(),
	"consumer":    kgo.CooperativeStickyBalancer(),
}

func inGroup(options []kgo.Opt, topic, protocol string) []kgo.Opt {
	if protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	if instance := os.Getenv("INTEROP_INSTANCE"); instance != "" {
		options = append(options, kgo.InstanceID(instance))
	}
	if pattern := os.Getenv("INTEROP_PATTERN"); pattern != "" {
		options = append(options, kgo.ConsumeTopics(pattern), kgo.ConsumeRegex())
	} else {
		options = append(options, kgo.ConsumeTopics(topic))
	}
	return append(options,
		kgo.ConsumerGroup(topic),
		kgo.MetadataMinAge(200*time.Millisecond),
		kgo.Balancers(balancers[protocol]),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(200*time.Millisecond),
		kgo.HeartbeatInterval(200*time.Millisecond),
	)
}

func untilInputEnds() context.Context {
	running, stop := context.WithCancel(context.Background())
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		stop()
	}()
	return running
}

func member(options []kgo.Opt, topic, name, protocol string) {
	report := func(event string, partitions map[string][]int32) {
		words := []any{event, name}
		for _, partition := range partitions[topic] {
			words = append(words, partition)
		}
		say(words...)
	}
	client := must(kgo.NewClient(append(inGroup(options, topic, protocol),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, gained map[string][]int32) {
			report("assigned", gained)
		}),
		kgo.OnPartitionsRevoked(func(_ context.Context, client *kgo.Client, revoked map[string][]int32) {
			if len(revoked[topic]) > 0 {
				check(client.CommitUncommittedOffsets(context.Background()))
			}
			report("revoked", revoked)
		}),
	)...))
	defer client.Close()
	for running := untilInputEnds(); running.Err() == nil; client.AllowRebalance() {
		for _, record := range client.PollFetches(running).Records() {
			say("record", string(record.Key), string(record.Value))
		}
	}
}

func transform(options []kgo.Opt, topic, name, output, protocol string) {
	if protocol == "classic" {
		protocol = "cooperative"
	}
	session := must(kgo.NewGroupTransactSession(append(inGroup(options, topic, protocol),
		kgo.TransactionalID(topic+"-"+name),
		kgo.DefaultProduceTopic(output),
	)...))
	defer session.Close()
	background := context.Background()
	for running, count := untilInputEnds(), 0; running.Err() == nil; {
		fetches := session.PollRecords(running, recordsPerTransaction)
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		if fetches.NumRecords() == 0 {
			continue
		}
		count++
		commit, intent := kgo.TryCommit, " commit"
		if count%abortEvery == 0 {
			commit, intent = kgo.TryAbort, " abort"
		}
		check(session.Begin())
		var results []*kgo.Record
		for _, record := range fetches.Records() {
			results = append(results, &kgo.Record{Key: record.Key, Value: []byte(string(record.Value) + intent)})
		}
		check(session.ProduceSync(background, results...).FirstErr())
		if must(session.End(background, commit)) {
			say("committed", name, len(results))
		} else {
			say("aborted", name, len(results))
		}
	}
}
