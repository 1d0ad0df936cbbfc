package semel.peers;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.consumer.ConsumerInterceptor;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;

/** Starts when any consumer in this JVM gets its first record, so that start-up is left out. */
public final class Stopwatch implements ConsumerInterceptor<Object, Object> {
    private static final double NANOS_PER_SECOND = 1e9;
    private static final AtomicReference<Reading> STARTED = new AtomicReference<>();

    private record Reading(long wallNanos, long cpuNanos) {
        static Reading now() {
            var cpu = ProcessHandle.current().info().totalCpuDuration().orElseThrow();
            return new Reading(System.nanoTime(), cpu.toNanos());
        }
    }

    /** Gives the seconds, the CPU seconds and the peak memory in KiB. */
    public static String stop() throws IOException {
        Reading end = Reading.now();
        Reading start = STARTED.get();
        String peak = Files.readAllLines(Path.of("/proc/self/status")).stream()
            .filter(line -> line.startsWith("VmHWM")).findFirst().orElseThrow();
        return (end.wallNanos - start.wallNanos) / NANOS_PER_SECOND
            + " " + (end.cpuNanos - start.cpuNanos) / NANOS_PER_SECOND
            + " " + peak.replaceAll("\\D", "");
    }

    /** Forgets the last run. */
    public static void reset() {
        STARTED.set(null);
    }

    @Override
    public ConsumerRecords<Object, Object> onConsume(ConsumerRecords<Object, Object> records) {
        if (!records.isEmpty() && STARTED.get() == null) {
            STARTED.compareAndSet(null, Reading.now());
        }
        return records;
    }

    @Override
    public void onCommit(Map<TopicPartition, OffsetAndMetadata> offsets) {
    }

    @Override
    public void configure(Map<String, ?> settings) {
    }

    @Override
    public void close() {
    }
}
