package semel.interop;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * The load for `interop/run bench`. Each line of input is LOAD BROKERS TOPIC AMOUNT, and is
 * answered with a rate per second, so one warm JVM measures every broker.
 */
public final class Bench {
    private static final int PARTITIONS = 2;
    private static final int VALUE_BYTES = 100;
    private static final double NANOS_PER_SECOND = 1e9;

    private final String brokers;
    private final String topic;
    private final byte[] value = new byte[VALUE_BYTES];

    private Bench(String brokers, String topic) {
        this.brokers = brokers;
        this.topic = topic;
        new Random(1).nextBytes(value);
    }

    /** Runs until standard input is closed. */
    public static void main(String[] args) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ");
            Bench bench = new Bench(words[1], words[2]);
            long amount = Long.parseLong(words[3]);
            System.out.println(switch (words[0]) {
                case "transactions" -> bench.transactions(Duration.ofMillis(amount));
                case "produce" -> bench.produce(amount);
                case "fetch" -> bench.fetch(amount);
                default -> throw new IllegalArgumentException("there is no load named " + words[0]);
            });
        }
    }

    /** Each transaction writes a record to each partition and commits one offset. */
    private double transactions(Duration duration) {
        ConsumerGroupMetadata group;
        try (var consumer = consumer()) {
            group = consumer.groupMetadata();
        }
        try (var producer = producer(Map.of("transactional.id", topic, "linger.ms", 0))) {
            producer.initTransactions();
            transact(producer, group, 0);
            long start = System.nanoTime();
            long count = 0;
            while (System.nanoTime() - start < duration.toNanos()) {
                transact(producer, group, ++count);
            }
            return perSecond(count, start);
        }
    }

    private void transact(
        KafkaProducer<byte[], byte[]> producer, ConsumerGroupMetadata group, long offset) {
        producer.beginTransaction();
        for (int partition = 0; partition < PARTITIONS; partition++) {
            producer.send(new ProducerRecord<>(topic, partition, null, value));
        }
        producer.sendOffsetsToTransaction(
            Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(offset)), group);
        producer.commitTransaction();
    }

    private double produce(long records) {
        AtomicLong acknowledged = new AtomicLong();
        try (var producer = producer(Map.of())) {
            producer.partitionsFor(topic);
            long start = System.nanoTime();
            for (long sent = 0; sent < records; sent++) {
                int partition = (int) (sent % PARTITIONS);
                producer.send(new ProducerRecord<>(topic, partition, null, value),
                    (stored, error) -> acknowledged.addAndGet(error == null ? 1 : 0));
            }
            producer.flush();
            if (acknowledged.get() != records) {
                throw new IllegalStateException(acknowledged + " of " + records + " were stored");
            }
            return perSecond(records, start);
        }
    }

    private double fetch(long records) {
        try (var consumer = consumer()) {
            var partitions = List.of(new TopicPartition(topic, 0), new TopicPartition(topic, 1));
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            partitions.forEach(consumer::position);
            long start = System.nanoTime();
            long read = 0;
            while (read < records) {
                read += consumer.poll(Duration.ofSeconds(1)).count();
            }
            return perSecond(read, start);
        }
    }

    private KafkaProducer<byte[], byte[]> producer(Map<String, Object> extra) {
        Map<String, Object> settings = new HashMap<>(extra);
        settings.putAll(Map.of("bootstrap.servers", brokers, "acks", "all", "retry.backoff.ms", 1));
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private KafkaConsumer<byte[], byte[]> consumer() {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", brokers,
            "group.id", topic,
            "enable.auto.commit", false,
            "isolation.level", "read_committed");
        return new KafkaConsumer<>(
            settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private static double perSecond(long count, long startNanos) {
        return count * NANOS_PER_SECOND / (System.nanoTime() - startNanos);
    }
}
