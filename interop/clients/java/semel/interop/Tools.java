package semel.interop;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's command-line tools one after another in one JVM. Each line of input is a class and
 * its arguments, separated by tabs. Each tool's output ends with a line "exit STATUS".
 */
public final class Tools {
    private Tools() {
    }

    /** Runs until standard input is closed. */
    public static void main(String[] args) throws IOException, ReflectiveOperationException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split("\t");
            int status = run(words[0], Arrays.copyOfRange(words, 1, words.length));
            System.out.println("\nexit " + status);
        }
    }

    private static int run(String tool, String[] args) throws ReflectiveOperationException {
        AtomicReference<Integer> status = new AtomicReference<>();
        Exit.setExitProcedure((code, message) -> {
            status.compareAndSet(null, code);
            throw new ToolExited();
        });
        try {
            Class.forName(tool).getMethod("main", String[].class).invoke(null, (Object) args);
        } catch (InvocationTargetException stopped) {
            if (status.compareAndSet(null, 1)) {
                stopped.getCause().printStackTrace(System.out);
            }
        }
        status.compareAndSet(null, 0);
        return status.get();
    }

    /** Unwinds a tool that asked to end the process. */
    private static final class ToolExited extends Error {
        private static final long serialVersionUID = 1L;
    }
}
