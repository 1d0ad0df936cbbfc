package semel.peers.streams;

import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.TopologyDescription;
import semel.peers.Order;
import semel.peers.Stopwatch;

/** Runs workloads on Kafka Streams. */
public final class Main {
    private static final long POLL_MS = 50;
    /** Each thread's last transaction leaves a marker, which an offset need not pass. */
    private static final long TRAILING_MARKERS = 2;

    private Main() {
    }

    /** Takes orders on standard input. */
    public static void main(String[] args) {
        Order.serve(Main::run);
    }

    private static String run(Order order) throws Exception {
        var settings = new Properties();
        settings.putAll(order.settings());
        settings.put("application.id", order.id());
        settings.put("bootstrap.servers", order.brokers());
        settings.put("state.dir", order.directory());
        settings.put("main.consumer.interceptor.classes", Stopwatch.class.getName());
        Topology topology = Topologies.of(order);
        var streams = new KafkaStreams(topology, settings);
        streams.setStateListener((now, before) -> {
            if (now == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
        if (!order.drain()) {
            return "running";
        }
        try (streams; var admin = Admin.create(Map.of("bootstrap.servers", order.brokers()))) {
            for (String topic : sources(topology)) {
                boolean isInternal = isInternal(topic);
                String name = isInternal ? order.id() + "-" + topic : topic;
                while (!hasCommitted(admin, order.id(), name, isInternal ? TRAILING_MARKERS : 0)) {
                    Thread.sleep(POLL_MS);
                }
            }
            return Stopwatch.stop();
        }
    }

    private static boolean isInternal(String topic) {
        return topic.endsWith("-repartition") || topic.endsWith("-topic");
    }

    /** Upstream first. A foreign-key join's registrations sort before its responses. */
    private static List<String> sources(Topology topology) {
        return topology.describe().subtopologies().stream()
            .flatMap(part -> part.nodes().stream())
            .filter(TopologyDescription.Source.class::isInstance)
            .flatMap(node -> ((TopologyDescription.Source) node).topicSet().stream())
            .sorted(Comparator.comparing(Main::isInternal).thenComparing(topic -> topic))
            .toList();
    }

    private static boolean hasCommitted(Admin admin, String group, String topic, long slack)
        throws InterruptedException, ExecutionException {
        var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        var partitions = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic)
            .partitions().stream()
            .collect(Collectors.toMap(
                info -> new TopicPartition(topic, info.partition()), info -> OffsetSpec.latest()));
        return admin.listOffsets(partitions).all().get().entrySet().stream().allMatch(end -> {
            var committed = offsets.get(end.getKey());
            return (committed == null ? 0 : committed.offset()) + slack >= end.getValue().offset();
        });
    }
}
