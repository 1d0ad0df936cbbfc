package semel.peers.streams;

import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.state.KeyValueBytesStoreSupplier;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;
import semel.peers.Books;
import semel.peers.Order;
import semel.peers.Words;

/** The workloads in the DSL of Kafka Streams. */
final class Topologies {
    private static final Serde<String> TEXT = Serdes.String();
    private static final Serde<byte[]> BYTES = Serdes.ByteArray();

    private final StreamsBuilder builder = new StreamsBuilder();
    private final Order order;

    private Topologies(Order order) {
        this.order = order;
    }

    static Topology of(Order order) {
        var topologies = new Topologies(order);
        switch (order.workload()) {
            case "pass-through" -> topologies.passThrough();
            case "word-count" -> topologies.wordCount();
            case "payments" -> topologies.payments();
            case "foreign-key" -> topologies.foreignKey();
            default -> throw new IllegalArgumentException("no workload " + order.workload());
        }
        return topologies.builder.build();
    }

    private void passThrough() {
        builder.stream("in", Consumed.with(BYTES, BYTES)).to("out", Produced.with(BYTES, BYTES));
    }

    private void wordCount() {
        builder.stream("lines", Consumed.with(BYTES, TEXT))
            .flatMapValues(Words::of)
            .groupBy((key, word) -> word, Grouped.with(TEXT, TEXT))
            .count(Materialized.as(store("counts")))
            .toStream()
            .mapValues(count -> count.toString())
            .to("word-counts", Produced.with(TEXT, TEXT));
    }

    /** A transfer crosses the repartition topic as it came, which saves encoding it again. */
    private void payments() {
        builder.addStateStore(Stores.keyValueStoreBuilder(store("seen"), TEXT, Serdes.Integer()));
        builder.addStateStore(Stores.keyValueStoreBuilder(store("balances"), TEXT, Serdes.Long())
            .withCachingEnabled());
        Serde<Bookkeeper.Row> rows = Serdes.serdeFrom(
            (topic, row) -> row.json(), (topic, json) -> new Bookkeeper.Row(topic, json));
        builder.stream("transfers", Consumed.with(BYTES, BYTES))
            .selectKey((key, json) -> Books.parse(json).book)
            .repartition(Repartitioned.with(TEXT, BYTES))
            .process(Bookkeeper::new, "seen", "balances")
            .to((book, row, context) -> row.topic(), Produced.with(TEXT, rows));
    }

    private void foreignKey() {
        var orders = builder.table("orders", table("orders"));
        orders.join(
                builder.table("customers", table("customers")),
                (String row) -> row.substring(0, row.indexOf(',')),
                (row, name) -> row + "," + name,
                table("joined"))
            .toStream()
            .to("joined", Produced.with(TEXT, TEXT));
    }

    private Materialized<String, String, KeyValueStore<Bytes, byte[]>> table(String name) {
        return Materialized.<String, String>as(store(name)).withKeySerde(TEXT).withValueSerde(TEXT);
    }

    private KeyValueBytesStoreSupplier store(String name) {
        return order.chooses("stores", "memory")
            ? Stores.inMemoryKeyValueStore(name)
            : Stores.persistentKeyValueStore(name);
    }
}
