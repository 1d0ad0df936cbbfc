import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Properties;

/**
 * Runs Debezium's embedded engine until it has made so many changes into JSON, or for a minute, and
 * prints their number and the seconds since the first. It stores them nowhere.
 */
public final class Capture
        implements DebeziumEngine.ChangeConsumer<ChangeEvent<String, String>> {
    private final long wanted;
    private long count;
    private long began;

    private Capture(long wanted) {
        this.wanted = wanted;
    }

    /** Takes a file of settings, and the number of changes. */
    public static void main(String[] args) throws IOException {
        Properties settings = new Properties();
        try (Reader file = Files.newBufferedReader(Path.of(args[0]))) {
            settings.load(file);
        }
        DebeziumEngine.create(Json.class)
                .using(settings)
                .using((success, message, error) -> System.err.println(message + ": " + error))
                .notifying(new Capture(Long.parseLong(args[1])))
                .build()
                .run();
        System.exit(1);
    }

    @Override
    public void handleBatch(
            List<ChangeEvent<String, String>> changes,
            DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> committer)
            throws InterruptedException {
        if (count == 0) {
            began = System.nanoTime();
        }
        for (ChangeEvent<String, String> change : changes) {
            committer.markProcessed(change);
        }
        committer.markBatchFinished();
        count += changes.size();
        double seconds = (System.nanoTime() - began) / 1e9;
        if (count >= wanted || seconds >= 60) {
            System.out.println(count + " " + seconds);
            Runtime.getRuntime().halt(0);
        }
    }
}
