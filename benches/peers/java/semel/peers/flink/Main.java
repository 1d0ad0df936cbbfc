package semel.peers.flink;

import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import semel.peers.Order;
import semel.peers.Stopwatch;

/** Runs workloads on a mini-cluster of Flink, in streaming mode, up to the end of their input. */
public final class Main {
    private Main() {
    }

    /** Takes orders on standard input. */
    public static void main(String[] args) {
        Order.serve(Main::run);
    }

    private static String run(Order order) throws Exception {
        if (order.chooses("heap", "emptied")) {
            // Or this run would pay for collecting the state of earlier ones.
            System.gc();
        }
        var settings = Configuration.fromMap(order.settings());
        settings.setString("execution.checkpointing.dir", "file://" + order.directory());
        settings.setString("io.tmp.dirs", order.directory());
        var flink = StreamExecutionEnvironment.createLocalEnvironment(settings);
        var kafka = new Connector(order);
        if (order.chooses("api", "sql")) {
            new Queries(flink, kafka).run(order.workload());
        } else {
            new Pipelines(flink, kafka).run(order.workload());
        }
        return Stopwatch.stop();
    }
}
