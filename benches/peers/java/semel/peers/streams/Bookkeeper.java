package semel.peers.streams;

import org.apache.kafka.streams.errors.StreamsException;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import semel.peers.Books;

/** Applies transfers that are keyed by book. */
final class Bookkeeper extends Books implements Processor<String, byte[], String, Bookkeeper.Row> {
    record Row(String topic, byte[] json) {
    }

    private ProcessorContext<String, Row> context;
    private KeyValueStore<String, Integer> seen;
    private KeyValueStore<String, Long> balances;
    private Record<String, byte[]> current;

    @Override
    public void init(ProcessorContext<String, Row> given) {
        context = given;
        seen = given.getStateStore("seen");
        balances = given.getStateStore("balances");
    }

    @Override
    public void process(Record<String, byte[]> record) {
        current = record;
        try {
            apply(parse(record.value()), context.currentSystemTimeMs());
        } catch (Exception cause) {
            throw new StreamsException(cause);
        }
    }

    @Override
    protected boolean see(String id, int day) {
        return seen.putIfAbsent(inBook(id), day) == null;
    }

    @Override
    protected Long balance(String account) {
        return balances.get(inBook(account));
    }

    @Override
    protected void setBalance(String account, long balance) {
        balances.put(inBook(account), balance);
    }

    @Override
    protected void write(String topic, byte[] json) {
        context.forward(current.withValue(new Row(topic, json)));
    }

    private String inBook(String name) {
        return current.key() + '\0' + name;
    }
}
