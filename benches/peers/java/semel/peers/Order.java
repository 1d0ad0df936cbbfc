package semel.peers;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/** One run, as a line of JSON on standard input. Many share a JVM, so that it stays warm. */
public record Order(
    String workload, String id, String brokers, String directory, boolean drain,
    Map<String, String> options, Map<String, String> settings) {

    /** Carries out an order, and gives the line that answers it. */
    public interface Runner {
        /** Throws if the work fails. */
        String run(Order order) throws Exception;
    }

    /** Answers orders until standard input is closed, or one fails. */
    public static void serve(Runner runner) {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var json = new ObjectMapper();
        try {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                Stopwatch.reset();
                System.out.println(runner.run(json.readValue(line, Order.class)));
            }
        } catch (Exception failure) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    /** Whether an option has this value. Options choose between ways to write the job. */
    public boolean chooses(String option, String value) {
        return value.equals(options.get(option));
    }
}
