package semel.peers.flink;

import java.util.Map;

/** The Nexmark queries in Flink's SQL, over the views `people`, `auctions` and `bids`. */
final class Nexmark {
    /** The fields of each kind of event that a query reads, besides `date_time`. */
    record Fields(String person, String auction, String bid) {
    }

    /** A query has a key if its rows replace earlier ones, and else null. */
    record Query(Fields reads, String columns, String key, String select) {
    }

    private static final String WHOLE_AUCTION = """
        id BIGINT, item_name STRING, description STRING, initial_bid BIGINT, reserve BIGINT,
        expires BIGINT, seller BIGINT, category BIGINT, extra STRING""";
    private static final String BID = "auction BIGINT, bidder BIGINT, price BIGINT, extra STRING";
    private static final String WHOLE_BID = BID + ", channel STRING, url STRING";

    private static final Query Q3 = new Query(
        new Fields(
            "id BIGINT, name STRING, city STRING, state STRING",
            "id BIGINT, seller BIGINT, category BIGINT", ""),
        "name STRING, city STRING, state STRING, id BIGINT", null, """
        SELECT name, city, state, auctions.id FROM auctions JOIN people ON seller = people.id
        WHERE category = 10 AND state IN ('OR', 'ID', 'CA')""");

    private static final Query Q4 = new Query(
        new Fields(
            "", "id BIGINT, expires BIGINT, category BIGINT", "auction BIGINT, price BIGINT"),
        "id BIGINT, `final` BIGINT", "id", """
        WITH won AS (
            SELECT category, MAX(price) AS price FROM auctions JOIN bids ON id = auction
            WHERE bids.date_time BETWEEN auctions.date_time AND expires
            GROUP BY id, category)
        SELECT category, AVG(price) FROM won GROUP BY category""");

    private static final Query Q5 = new Query(
        new Fields("", "", "auction BIGINT"), "auction BIGINT, num BIGINT", null, """
        WITH counts AS (
            SELECT auction, COUNT(*) AS num, window_start, window_end
            FROM HOP(TABLE bids, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
            GROUP BY auction, window_start, window_end),
        tops AS (
            SELECT MAX(num) AS top, window_start, window_end FROM counts
            GROUP BY window_start, window_end)
        SELECT auction, num FROM counts JOIN tops
        ON counts.window_start = tops.window_start AND counts.window_end = tops.window_end
            AND num >= top""");

    private static final Query Q7 = new Query(
        new Fields("", "", BID),
        "auction BIGINT, bidder BIGINT, price BIGINT, date_time BIGINT, extra STRING", null, """
        WITH tops AS (
            SELECT MAX(price) AS top, MILLIS(window_start) AS opens
            FROM TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '10' SECOND)
            GROUP BY window_start, window_end)
        SELECT auction, bidder, price, date_time, extra FROM bids JOIN tops ON price = top
        WHERE date_time BETWEEN opens AND opens + 10000""");

    private static final Query Q8 = new Query(
        new Fields("id BIGINT, name STRING", "seller BIGINT", ""),
        "id BIGINT, name STRING, stime BIGINT", null, """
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
            AND joined.window_end = sold.window_end""");

    private static final Query Q9 = new Query(
        new Fields("", WHOLE_AUCTION, BID), WHOLE_AUCTION + """
        , date_time BIGINT, auction BIGINT, bidder BIGINT, price BIGINT, bid_date_time BIGINT,
        bid_extra STRING""", "id", """
        WITH valid AS (
            SELECT auctions.*, auction, bidder, price, bids.date_time AS bid_date_time,
                bids.extra AS bid_extra
            FROM auctions JOIN bids ON id = auction
            WHERE bids.date_time BETWEEN auctions.date_time AND expires),
        ranked AS (
            SELECT *, ROW_NUMBER() OVER (
                PARTITION BY id ORDER BY price DESC, bid_date_time, bidder, bid_extra) AS place
            FROM valid)
        SELECT id, item_name, description, initial_bid, reserve, expires, seller, category, extra,
            date_time, auction, bidder, price, bid_date_time, bid_extra
        FROM ranked WHERE place = 1""");

    private static final Query Q11 = new Query(
        new Fields("", "", "bidder BIGINT"),
        "bidder BIGINT, bid_count BIGINT, starttime BIGINT, endtime BIGINT", null, """
        SELECT bidder, COUNT(*), MILLIS(SESSION_START(ts, INTERVAL '10' SECOND)),
            MILLIS(SESSION_END(ts, INTERVAL '10' SECOND))
        FROM bids GROUP BY bidder, SESSION(ts, INTERVAL '10' SECOND)""");

    private static final Query Q19 = new Query(
        new Fields("", "", WHOLE_BID),
        WHOLE_BID + ", date_time BIGINT, rank_number BIGINT", "auction, rank_number", """
        WITH ranked AS (
            SELECT auction, bidder, price, extra, channel, url, date_time, ROW_NUMBER() OVER (
                PARTITION BY auction ORDER BY price DESC, date_time, bidder, extra) AS place
            FROM bids)
        SELECT * FROM ranked WHERE place <= 10""");

    private static final Query Q20 = new Query(
        new Fields("", WHOLE_AUCTION, WHOLE_BID), """
        auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING,
        bid_date_time BIGINT, bid_extra STRING, item_name STRING, description STRING,
        initial_bid BIGINT, reserve BIGINT, auction_date_time BIGINT, expires BIGINT,
        seller BIGINT, category BIGINT, auction_extra STRING""", null, """
        SELECT auction, bidder, price, channel, url, bids.date_time, bids.extra, item_name,
            description, initial_bid, reserve, auctions.date_time, expires, seller, category,
            auctions.extra
        FROM bids JOIN auctions ON auction = id WHERE category = 10""");

    static final Map<String, Query> QUERIES = Map.of(
        "q3", Q3, "q4", Q4, "q5", Q5, "q7", Q7, "q8", Q8, "q9", Q9, "q11", Q11, "q19", Q19,
        "q20", Q20);

    private Nexmark() {
    }

    /** The start of the statement that creates the table `events`. */
    static String events(Fields fields) {
        return """
            CREATE TABLE events (
                Person %s, Auction %s, Bid %s,
                ts AS TO_TIMESTAMP_LTZ(
                    COALESCE(Bid.date_time, Auction.date_time, Person.date_time), 3),
                WATERMARK FOR ts AS ts - INTERVAL '4' SECOND)"""
            .formatted(row(fields.person), row(fields.auction), row(fields.bid));
    }

    private static String row(String fields) {
        return "ROW<date_time BIGINT" + (fields.isEmpty() ? "" : ", " + fields) + ">";
    }
}
