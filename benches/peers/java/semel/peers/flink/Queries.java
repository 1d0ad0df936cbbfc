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
    private static final String EVENTS = """
        CREATE TABLE events (
            Person ROW<id BIGINT, name STRING, city STRING, state STRING, date_time BIGINT>,
            Auction ROW<id BIGINT, seller BIGINT, category BIGINT, date_time BIGINT>,
            Bid ROW<auction BIGINT, bidder BIGINT, price BIGINT, date_time BIGINT, extra STRING>,
            ts AS TO_TIMESTAMP_LTZ(COALESCE(Bid.date_time, Auction.date_time, Person.date_time), 3),
            WATERMARK FOR ts AS ts - INTERVAL '4' SECOND)""";

    private record Query(String columns, String select) {
    }

    private static final Map<String, Query> NEXMARK = Map.of(
        "q3", new Query("name STRING, city STRING, state STRING, id BIGINT", """
            SELECT name, city, state, auctions.id FROM auctions JOIN people ON seller = people.id
            WHERE category = 10 AND state IN ('OR', 'ID', 'CA')"""),
        "q5", new Query("auction BIGINT, num BIGINT", """
            WITH counts AS (
                SELECT auction, COUNT(*) AS num, window_start, window_end
                FROM HOP(TABLE bids, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
                GROUP BY auction, window_start, window_end),
            tops AS (
                SELECT MAX(num) AS top, window_start, window_end FROM counts
                GROUP BY window_start, window_end)
            SELECT auction, num FROM counts JOIN tops
            ON counts.window_start = tops.window_start AND counts.window_end = tops.window_end
                AND num >= top"""),
        "q7", new Query(
            "auction BIGINT, bidder BIGINT, price BIGINT, date_time BIGINT, extra STRING", """
            WITH tops AS (
                SELECT MAX(price) AS top, MILLIS(window_start) AS opens
                FROM TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '10' SECOND)
                GROUP BY window_start, window_end)
            SELECT auction, bidder, price, date_time, extra FROM bids JOIN tops ON price = top
            WHERE date_time BETWEEN opens AND opens + 10000"""),
        "q8", new Query("id BIGINT, name STRING, stime BIGINT", """
            WITH joined AS (
                SELECT id, name, window_start, window_end
                FROM TUMBLE(TABLE people, DESCRIPTOR(ts), INTERVAL '10' SECOND)
                GROUP BY id, name, window_start, window_end),
            sold AS (
                SELECT seller, window_start, window_end
                FROM TUMBLE(TABLE auctions, DESCRIPTOR(ts), INTERVAL '10' SECOND)
                GROUP BY seller, window_start, window_end)
            SELECT id, name, MILLIS(joined.window_start) FROM joined JOIN sold
            ON id = seller AND joined.window_start = sold.window_start
                AND joined.window_end = sold.window_end"""),
        "q11", new Query("bidder BIGINT, bid_count BIGINT, starttime BIGINT, endtime BIGINT", """
            SELECT bidder, COUNT(*), MILLIS(SESSION_START(ts, INTERVAL '10' SECOND)),
                MILLIS(SESSION_END(ts, INTERVAL '10' SECOND))
            FROM bids GROUP BY bidder, SESSION(ts, INTERVAL '10' SECOND)"""));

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
        Query query = NEXMARK.get(name);
        tables.createTemporarySystemFunction("MILLIS", Millis.class);
        tables.executeSql(EVENTS + kafka.reading("events", "json"));
        Map.of("people", "Person", "auctions", "Auction", "bids", "Bid").forEach((view, kind) ->
            tables.executeSql(String.format(
                "CREATE VIEW %s AS SELECT %s.*, ts FROM events WHERE %2$s.date_time IS NOT NULL",
                view, kind)));
        tables.executeSql("CREATE TABLE results (" + query.columns + ")"
            + kafka.writing(name, Map.of("connector", "kafka", "format", "json")));
        return query.select;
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
