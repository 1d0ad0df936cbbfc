package semel.interop.oracle;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.File;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers;

/** Runs the cases of `suites/oracle` in one Kafka Streams application, and prints the results. */
public final class Oracle {
    private static final String APPLICATION = "oracle";
    private static final long POLL_MS = 200;

    private Oracle() {
    }

    /** Takes BROKERS STATE_DIRECTORY CASES_FILE, and ends when all input is processed. */
    public static void main(String[] args)
            throws IOException, InterruptedException, ExecutionException {
        StreamsBuilder builder = new StreamsBuilder();
        for (JsonNode settings : Case.JSON.readTree(new File(args[2]))) {
            build(new Case(settings, builder));
        }
        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings(args[0], args[1]));
            Admin admin = Admin.create(Map.of("bootstrap.servers", args[0]))) {
            streams.setStateListener((now, before) -> {
                if (now == KafkaStreams.State.ERROR) {
                    Runtime.getRuntime().halt(1);
                }
            });
            streams.start();
            while (streams.state() != KafkaStreams.State.RUNNING || !isDrained(streams, admin)) {
                Thread.sleep(POLL_MS);
            }
        }
    }

    private static void build(Case it) {
        String topology = it.settings().get("topology").asText();
        switch (topology) {
            case "tumbling" -> WindowTopologies.tumbling(it);
            case "hopping" -> WindowTopologies.hopping(it);
            case "sliding" -> WindowTopologies.sliding(it);
            case "sessions" -> WindowTopologies.sessions(it);
            case "chain" -> WindowTopologies.chain(it);
            case "stream-stream" -> JoinTopologies.streamStream(it);
            case "stream-table" -> JoinTopologies.streamTable(it);
            case "stream-derived" -> JoinTopologies.streamDerived(it);
            case "stream-global" -> JoinTopologies.streamGlobal(it);
            case "stream-versioned" -> JoinTopologies.streamVersioned(it);
            case "table-table" -> JoinTopologies.tableTable(it);
            case "foreign-key" -> JoinTopologies.foreignKey(it);
            case "aggregates" -> TableTopologies.aggregates(it);
            case "tables" -> TableTopologies.tables(it);
            case "regrouped" -> TableTopologies.regrouped(it);
            default -> throw new IllegalArgumentException("there is no topology named " + topology);
        }
    }

    private static Properties settings(String brokers, String stateDirectory) {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, APPLICATION);
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, brokers);
        settings.put(StreamsConfig.STATE_DIR_CONFIG, stateDirectory);
        settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.StringSerde.class);
        settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Values.Decimal.class);
        settings.put(StreamsConfig.DSL_STORE_SUPPLIERS_CLASS_CONFIG,
            BuiltInDslStoreSuppliers.InMemoryDslStoreSuppliers.class);
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, POLL_MS);
        // These two keep the wall clock out of the results. By default a cache merges updates
        // until a commit, and an outer join looks for unmatched records only once a second.
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 0);
        settings.put(
            StreamsConfig.InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_OUTER_JOIN_SPURIOUS_RESULTS_FIX,
            0L);
        return settings;
    }

    /** A commit follows the output that it covers, so the ends must be read after the commits. */
    private static boolean isDrained(KafkaStreams streams, Admin admin)
            throws InterruptedException, ExecutionException {
        Map<TopicPartition, OffsetSpec> inputs = new HashMap<>();
        for (var thread : streams.metadataForLocalThreads()) {
            for (var task : thread.activeTasks()) {
                task.topicPartitions().forEach(input -> inputs.put(input, OffsetSpec.latest()));
            }
        }
        var commits =
            admin.listConsumerGroupOffsets(APPLICATION).partitionsToOffsetAndMetadata().get();
        var ends = admin.listOffsets(inputs).all().get();
        return !ends.isEmpty() && ends.entrySet().stream().allMatch(end -> {
            var commit = commits.get(end.getKey());
            return end.getValue().offset() == (commit == null ? 0 : commit.offset());
        });
    }
}
