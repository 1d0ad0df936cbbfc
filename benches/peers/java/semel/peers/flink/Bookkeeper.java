package semel.peers.flink;

import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;
import semel.peers.Books;

/** Applies transfers that are keyed by book, and gives the topic, key and value of each row. */
final class Bookkeeper
    extends KeyedProcessFunction<String, Books.Transfer, Tuple3<String, String, byte[]>> {
    private static final long serialVersionUID = 1;

    private transient KeyedBooks books;

    @Override
    public void open(OpenContext context) {
        books = new KeyedBooks();
    }

    @Override
    public void processElement(
        Books.Transfer transfer, Context context, Collector<Tuple3<String, String, byte[]>> out)
        throws Exception {
        books.book = transfer.book;
        books.out = out;
        books.apply(transfer, context.timerService().currentProcessingTime());
    }

    private final class KeyedBooks extends Books {
        private final MapState<String, Integer> seen = getRuntimeContext()
            .getMapState(new MapStateDescriptor<>("seen", Types.STRING, Types.INT));
        private final MapState<String, Long> balances = getRuntimeContext()
            .getMapState(new MapStateDescriptor<>("balances", Types.STRING, Types.LONG));
        private String book;
        private Collector<Tuple3<String, String, byte[]>> out;

        @Override
        protected boolean see(String id, int day) throws Exception {
            boolean isNew = !seen.contains(id);
            seen.put(id, day);
            return isNew;
        }

        @Override
        protected Long balance(String account) throws Exception {
            return balances.get(account);
        }

        @Override
        protected void setBalance(String account, long balance) throws Exception {
            balances.put(account, balance);
        }

        @Override
        protected void write(String topic, byte[] json) {
            out.collect(Tuple3.of(topic, book, json));
        }
    }
}
