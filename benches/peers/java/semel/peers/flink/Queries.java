package semel.peers.flink;

import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.Map;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.table.functions.TableFunction;
import semel.peers.Words;

/** The workloads in SQL, where Flink can aggregate before the shuffle. */
public final class Queries {
    private final StreamTableEnvironment tables;
    private final Connector kafka;

    Queries(StreamExecutionEnvironment flink, Connector kafka) {
        this.tables = StreamTableEnvironment.create(flink);
        this.kafka = kafka;
        tables.getConfig().setLocalTimeZone(ZoneOffset.UTC);
    }

    void run(String workload) throws Exception {
        String select = "word-count".equals(workload) ? wordCount() : nexmark(workload);
        tables.executeSql("INSERT INTO results " + select).await();
    }

    private String wordCount() {
        tables.createTemporarySystemFunction("WORDS", Split.class);
        tables.executeSql("CREATE TABLE lines (line STRING)" + kafka.reading("lines", "raw"));
        var upserts =
            Map.of("connector", "upsert-kafka", "key.format", "raw", "value.format", "raw",
                "value.fields-include", "EXCEPT_KEY");
        tables.executeSql(
            "CREATE TABLE results (word STRING PRIMARY KEY NOT ENFORCED, total STRING)"
                + kafka.writing("word-counts", upserts));
        return """
            SELECT word, CAST(COUNT(*) AS STRING)
            FROM lines, LATERAL TABLE(WORDS(line)) AS split(word) GROUP BY word""";
    }

    private String nexmark(String name) {
        Nexmark.Query query = Nexmark.QUERIES.get(name);
        tables.createTemporarySystemFunction("MILLIS", Millis.class);
        tables.executeSql(Nexmark.events(query.reads()) + kafka.reading("events", "json"));
        Map.of("people", "Person", "auctions", "Auction", "bids", "Bid").forEach((view, kind) ->
            tables.executeSql(String.format(
                "CREATE VIEW %s AS SELECT %s.*, ts FROM events WHERE %2$s.date_time IS NOT NULL",
                view, kind)));
        String columns = query.columns();
        var encoding = Map.of("connector", "kafka", "format", "json");
        if (query.key() != null) {
            columns += ", PRIMARY KEY (" + query.key() + ") NOT ENFORCED";
            encoding = kafka.jsonUpserts();
        }
        tables.executeSql("CREATE TABLE results (" + columns + ")" + kafka.writing(name, encoding));
        return query.select();
    }

    /** A row for each word of a line. */
    public static final class Split extends TableFunction<String> {
        private static final long serialVersionUID = 1;

        /** Flink finds this by its name. */
        public void eval(String line) {
            Words.of(line).forEach(this::collect);
        }
    }

    /** A window's bound, in milliseconds since 1970. */
    public static final class Millis extends ScalarFunction {
        private static final long serialVersionUID = 1;

        /** Flink finds this by its name. */
        public long eval(LocalDateTime time) {
            return time.toInstant(ZoneOffset.UTC).toEpochMilli();
        }
    }
}
