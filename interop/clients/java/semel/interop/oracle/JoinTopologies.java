package semel.interop.oracle;

import java.time.Duration;
import org.apache.kafka.streams.kstream.GlobalKTable;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.Joined;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.KeyValueMapper;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.state.Stores;

/** The twins of the topologies in `examples/tests/oracle/joins.rs`. */
final class JoinTopologies {
    /** Longer than any input, so that a versioned table forgets nothing. */
    private static final Duration HISTORY = Duration.ofDays(1);

    private JoinTopologies() {
    }

    static void streamStream(Case it) {
        Duration before = it.duration("before");
        Duration after = it.duration("after");
        JoinWindows window =
            JoinWindows.ofTimeDifferenceAndGrace(before, it.duration("grace")).after(after);
        StreamJoined<String, Long, Long> stores =
            StreamJoined.<String, Long, Long>with(null, null, null).withLoggingDisabled();
        KStream<String, Long> left = it.stream("left");
        KStream<String, Long> right = it.stream("right");
        it.report("inner", left.join(right, Values::pair, window, stores));
        it.report("left", left.leftJoin(right, Values::pair, window, stores));
        it.report("outer", left.outerJoin(right, Values::pair, window, stores));
    }

    static void streamTable(Case it) {
        KStream<String, Long> stream = it.stream("left");
        KTable<String, Long> table = it.table("right");
        it.report("inner", stream.join(table, Values::pair));
        it.report("left", stream.leftJoin(table, Values::pair));
    }

    static void streamDerived(Case it) {
        KStream<String, Long> stream = it.stream("left");
        KTable<String, Long> right = it.table("right");
        var joined = right.outerJoin(it.table("third"), Values::pair);
        it.report("joined", stream.leftJoin(joined, Values::pair));
        it.report("filtered", stream.leftJoin(TableTopologies.halfIfEven(right), Values::pair));
        var sums = it.stream("fourth").groupByKey().aggregate(() -> 0L, Values::add, Case.store());
        it.report("summed", stream.leftJoin(sums, Values::pair));
    }

    static void streamGlobal(Case it) {
        KStream<String, Long> stream = it.stream("left");
        GlobalKTable<String, Long> rows = it.builder().globalTable(it.topic("right"));
        KeyValueMapper<String, Long, String> rowOf =
            (key, value) -> "k" + Values.amount(value) % 20;
        it.report("inner", stream.join(rows, rowOf, Values::pair));
        it.report("left", stream.leftJoin(rows, rowOf, Values::pair));
    }

    static void streamVersioned(Case it) {
        var store = Stores.persistentVersionedKeyValueStore(it.topic("versions"), HISTORY);
        KTable<String, Long> versions = it.builder()
            .table(it.topic("right"), Materialized.<String, Long>as(store).withLoggingDisabled());
        Joined<String, Long, Long> waiting =
            Joined.<String, Long, Long>with(null, null, null).withGracePeriod(it.duration("grace"));
        KStream<String, Long> stream = it.stream("left");
        it.report("inner", stream.join(versions, Values::pair, waiting));
        it.report("left", stream.leftJoin(versions, Values::pair, waiting));
    }

    static void foreignKey(Case it) {
        KTable<String, Long> left = it.table("left");
        KTable<String, Long> right = it.table("right");
        it.report("inner", left.join(right, JoinTopologies::named, Values::pair).toStream());
        it.report("left", left.leftJoin(right, JoinTopologies::named, Values::pair).toStream());
    }

    private static String named(Long row) {
        return row % 5 > 0 ? "k" + row % 67 : null;
    }

    static void tableTable(Case it) {
        KTable<String, Long> left = it.table("left");
        KTable<String, Long> right = it.table("right");
        it.report("inner", left.join(right, Values::pair).toStream());
        it.report("left", left.leftJoin(right, Values::pair).toStream());
        it.report("outer", left.outerJoin(right, Values::pair).toStream());
    }
}
