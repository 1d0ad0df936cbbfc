package semel.interop;

import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Makes a broker refuse a topic with large batches, as hosted clusters do. */
public final class SizeCap implements CreateTopicPolicy {
    private static final int MAX_BYTES = 2 << 20;

    @Override
    public void validate(RequestMetadata topic) {
        if (Integer.parseInt(topic.configs().getOrDefault("max.message.bytes", "0")) > MAX_BYTES) {
            throw new PolicyViolationException("max.message.bytes must not exceed " + MAX_BYTES);
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {
    }

    @Override
    public void close() {
    }
}
