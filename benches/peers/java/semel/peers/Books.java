package semel.peers;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;

/** The rules of the example `payments`, over a peer's stores for one book. */
public abstract class Books {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final ObjectReader TRANSFERS = JSON.readerFor(Transfer.class);
    private static final long DAY_MS = 86_400_000;

    /** An order to move money. Flink has a fast serializer for a class of this shape. */
    public static final class Transfer {
        public String id;
        public String book = "main";
        public String from;
        public String to;
        public long cents;
    }

    private record Entry(String id, String book, String account, long delta, long balance) {
    }

    private record Rejection(String id, String book, String reason) {
    }

    /** Decodes a record of the topic `transfers`. */
    public static Transfer parse(byte[] json) {
        try {
            return TRANSFERS.readValue(json);
        } catch (IOException cause) {
            throw new UncheckedIOException(cause);
        }
    }

    /** Notes the day on which an id was seen, and says whether it is new. */
    protected abstract boolean see(String id, int day) throws Exception;

    /** Null for an account without an entry. */
    protected abstract Long balance(String account) throws Exception;

    protected abstract void setBalance(String account, long balance) throws Exception;

    protected abstract void write(String topic, byte[] json);

    /** Writes two entries, or a rejection. */
    public final void apply(Transfer transfer, long nowMs) throws Exception {
        if (!see(transfer.id, (int) (nowMs / DAY_MS))) {
            reject(transfer, "duplicate");
        } else if (transfer.cents <= 0 || transfer.from.equals(transfer.to)) {
            reject(transfer, "invalid");
        } else {
            long debited = Math.subtractExact(held(transfer.from), transfer.cents);
            long credited = Math.addExact(held(transfer.to), transfer.cents);
            if (debited < 0 && !"bank".equals(transfer.from)) {
                reject(transfer, "insufficient_funds");
            } else {
                enter(transfer, transfer.from, -transfer.cents, debited);
                enter(transfer, transfer.to, transfer.cents, credited);
            }
        }
    }

    private long held(String account) throws Exception {
        Long balance = balance(account);
        return balance == null ? 0 : balance;
    }

    private void enter(Transfer transfer, String account, long delta, long balance)
        throws Exception {
        setBalance(account, balance);
        var entry = new Entry(transfer.id, transfer.book, account, delta, balance);
        write("ledger", JSON.writeValueAsBytes(entry));
    }

    private void reject(Transfer transfer, String reason) throws IOException {
        var rejection = new Rejection(transfer.id, transfer.book, reason);
        write("rejected", JSON.writeValueAsBytes(rejection));
    }
}
