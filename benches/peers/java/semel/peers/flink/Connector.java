package semel.peers.flink;

import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.stream.Collectors;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import semel.peers.Order;
import semel.peers.Stopwatch;

/** Kafka sources and sinks that are exactly once, for both of Flink's APIs. */
record Connector(Order order) {
    <T> KafkaSource<T> source(String topic, DeserializationSchema<T> values) {
        return KafkaSource.<T>builder()
            .setProperties(consumer())
            .setTopics(topic)
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setBounded(OffsetsInitializer.latest())
            .setValueOnlyDeserializer(values)
            .build();
    }

    <T> KafkaSink<T> sink(KafkaRecordSerializationSchema<T> records) {
        return KafkaSink.<T>builder()
            .setKafkaProducerConfig(producer())
            .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
            .setTransactionalIdPrefix(order.id())
            .setRecordSerializer(records)
            .build();
    }

    /** The WITH clause of a table to read, to its end unless the order names another. */
    String reading(String topic, String format) {
        var options = new HashMap<>(Map.of(
            "connector", "kafka", "topic", topic, "format", format,
            "scan.startup.mode", "earliest-offset", "scan.bounded.mode", "latest-offset"));
        options.putAll(chosen("source."));
        return with(consumer(), options);
    }

    /** The encoding of a table whose rows replace earlier ones. */
    Map<String, String> jsonUpserts() {
        var options = new HashMap<>(chosen("upserts."));
        options.putAll(
            Map.of("connector", "upsert-kafka", "key.format", "json", "value.format", "json"));
        return options;
    }

    /** The WITH clause of a table to write. */
    String writing(String topic, Map<String, String> encoding) {
        var options = new HashMap<>(encoding);
        options.putAll(Map.of(
            "topic", topic,
            "sink.delivery-guarantee", "exactly-once", "sink.transactional-id-prefix", order.id()));
        return with(producer(), options);
    }

    private Properties consumer() {
        return client("consumer.", Map.of(
            "group.id", order.id(),
            "isolation.level", "read_committed",
            "interceptor.classes", Stopwatch.class.getName()));
    }

    /** Flink's default timeout is longer than a broker allows. */
    private Properties producer() {
        return client("producer.", Map.of("transaction.timeout.ms", "600000"));
    }

    private Properties client(String prefix, Map<String, String> needed) {
        var properties = new Properties();
        properties.putAll(needed);
        properties.put("bootstrap.servers", order.brokers());
        properties.putAll(chosen(prefix));
        return properties;
    }

    /** The order's options that have this prefix, without it. */
    private Map<String, String> chosen(String prefix) {
        var options = new HashMap<String, String>();
        order.options().forEach((name, value) -> {
            if (name.startsWith(prefix)) {
                options.put(name.substring(prefix.length()), value);
            }
        });
        return options;
    }

    private static String with(Properties client, Map<String, String> options) {
        var all = new HashMap<>(options);
        client.forEach((name, value) -> all.put("properties." + name, value.toString()));
        return all.entrySet().stream()
            .map(option -> quoted(option.getKey()) + " = " + quoted(option.getValue()))
            .collect(Collectors.joining(", ", " WITH (", ")"));
    }

    private static String quoted(String text) {
        return "'" + text.replace("'", "''") + "'";
    }
}
