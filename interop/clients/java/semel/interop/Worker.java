package semel.interop;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/** Does the jobs in interop/README.md with Apache Kafka's Java client. */
public final class Worker {
    private static final Duration POLL = Duration.ofMillis(100);
    private static final int RECORDS_PER_TRANSACTION = 20;
    private static final int ABORT_EVERY = 3;
    private static final Map<String, String> ASSIGNORS = Map.of(
        "classic", RangeAssignor.class.getName(),
        "eager", RangeAssignor.class.getName(),
        "cooperative", CooperativeStickyAssignor.class.getName());

    private final Connection connection;
    private final String topic;

    private Worker(String brokers, String topic) {
        this.connection = new Connection(brokers);
        this.topic = topic;
    }

    /** Takes JOB BROKERS TOPIC [ARGUMENT...]. */
    public static void main(String[] args) throws IOException {
        Worker worker = new Worker(args[1], args[2]);
        switch (args[0]) {
            case "produce" -> worker.produce(args[3]);
            case "read" -> worker.read();
            case "member" -> worker.member(args[3], args[4]);
            case "transform" -> worker.transform(args[3], args[4], args[5]);
            default -> throw new IllegalArgumentException("there is no job named " + args[0]);
        }
    }

    private void produce(String codec) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Map<String, Object> settings =
            Map.of("enable.idempotence", true, "compression.type", codec);
        try (var producer = connection.producer(settings)) {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] parts = line.split(" ", 2);
                producer.send(new ProducerRecord<>(topic, parts[0], parts[1]), (sent, error) -> {
                    if (error != null) {
                        error.printStackTrace();
                        Runtime.getRuntime().halt(1);
                    }
                });
            }
        }
    }

    private void read() {
        try (var consumer = connection.consumer(Map.of("fetch.max.wait.ms", 50))) {
            List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                .map(info -> new TopicPartition(topic, info.partition()))
                .toList();
            consumer.assign(partitions);
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(at -> consumer.position(at) < ends.get(at))) {
                consumer.poll(POLL).forEach(record -> say("record", record.key(), record.value()));
            }
        }
    }

    private void member(String name, String protocol) {
        try (var consumer = connection.consumer(inGroup(protocol))) {
            var listener = new ConsumerRebalanceListener() {
                @Override
                public void onPartitionsAssigned(Collection<TopicPartition> gained) {
                    say("assigned", name, numbers(gained));
                }

                @Override
                public void onPartitionsRevoked(Collection<TopicPartition> revoked) {
                    consumer.commitSync();
                    say("revoked", name, numbers(revoked));
                }
            };
            String pattern = System.getenv("INTEROP_PATTERN");
            if (pattern == null) {
                consumer.subscribe(List.of(topic), listener);
            } else {
                consumer.subscribe(new SubscriptionPattern(pattern), listener);
            }
            for (Future<Long> end = endOfInput(); !end.isDone();) {
                consumer.poll(POLL).forEach(record -> say("record", record.key(), record.value()));
            }
        }
    }

    private void transform(String name, String output, String protocol) {
        try (var producer = connection.producer(Map.of("transactional.id", topic + "-" + name));
            var consumer = connection.consumer(inGroup(protocol))) {
            producer.initTransactions();
            consumer.subscribe(List.of(topic));
            int count = 0;
            for (Future<Long> end = endOfInput(); !end.isDone();) {
                var records = consumer.poll(POLL);
                if (records.isEmpty()) {
                    continue;
                }
                boolean commit = ++count % ABORT_EVERY != 0;
                String intent = commit ? " commit" : " abort";
                producer.beginTransaction();
                records.forEach(record -> producer.send(
                    new ProducerRecord<>(output, record.key(), record.value() + intent)));
                producer.flush();
                try {
                    producer.sendOffsetsToTransaction(
                        records.nextOffsets(), consumer.groupMetadata());
                } catch (CommitFailedException groupMovedOn) {
                    commit = false;
                }
                if (commit) {
                    producer.commitTransaction();
                } else {
                    producer.abortTransaction();
                    records.partitions().forEach(
                        at -> consumer.seek(at, records.records(at).get(0).offset()));
                }
                say(commit ? "committed" : "aborted", name, String.valueOf(records.count()));
            }
        }
    }

    private Map<String, Object> inGroup(String protocol) {
        Map<String, Object> settings =
            new HashMap<>(Map.of("group.id", topic, "max.poll.records", RECORDS_PER_TRANSACTION));
        if (protocol.equals("consumer")) {
            settings.put("group.protocol", protocol);
        } else {
            settings.put("partition.assignment.strategy", ASSIGNORS.get(protocol));
        }
        settings.compute("group.instance.id", (key, none) -> System.getenv("INTEROP_INSTANCE"));
        return settings;
    }

    /** Is done once standard input is closed, which tells a program to stop. */
    static Future<Long> endOfInput() {
        var drain = new FutureTask<>(() -> System.in.transferTo(OutputStream.nullOutputStream()));
        Thread reader = new Thread(drain);
        reader.setDaemon(true);
        reader.start();
        return drain;
    }

    private static String numbers(Collection<TopicPartition> partitions) {
        return partitions.stream()
            .map(at -> String.valueOf(at.partition()))
            .collect(Collectors.joining(" "));
    }

    /** Prints a line in one write, because workers share a file. */
    private static void say(String... words) {
        System.out.writeBytes((String.join(" ", words) + "\n").getBytes(StandardCharsets.UTF_8));
        System.out.flush();
    }
}
