package semel.peers.flink;

import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.kafka.clients.producer.ProducerRecord;
import semel.peers.Books;
import semel.peers.Words;

/** The workloads in the DataStream API. */
record Pipelines(StreamExecutionEnvironment flink, Connector kafka) {
    private static final Charset UTF_8 = StandardCharsets.UTF_8;

    void run(String workload) throws Exception {
        switch (workload) {
            case "pass-through" -> passThrough();
            case "word-count" -> wordCount();
            case "payments" -> payments();
            default -> throw new IllegalArgumentException("no pipeline " + workload);
        }
        flink.execute(workload);
    }

    private void passThrough() {
        read("in").sinkTo(kafka.sink((value, context, time) -> new ProducerRecord<>("out", value)));
    }

    private void wordCount() {
        read("lines")
            .<Tuple2<String, Long>>flatMap(
                (line, out) -> Words.of(new String(line, UTF_8))
                    .forEach(word -> out.collect(Tuple2.of(word, 1L))),
                Types.TUPLE(Types.STRING, Types.LONG))
            .keyBy(count -> count.f0, Types.STRING)
            .reduce((sum, count) -> Tuple2.of(sum.f0, sum.f1 + count.f1))
            .sinkTo(kafka.sink((count, context, time) -> new ProducerRecord<>(
                "word-counts", count.f0.getBytes(UTF_8), count.f1.toString().getBytes(UTF_8))));
    }

    private void payments() {
        read("transfers")
            .map(Books::parse, Types.POJO(Books.Transfer.class))
            .keyBy(transfer -> transfer.book, Types.STRING)
            .process(new Bookkeeper())
            .sinkTo(kafka.sink((row, context, time) ->
                new ProducerRecord<>(row.f0, row.f1.getBytes(UTF_8), row.f2)));
    }

    private DataStream<byte[]> read(String topic) {
        var source = kafka.source(topic, new Bytes());
        return flink.fromSource(source, WatermarkStrategy.noWatermarks(), topic);
    }

    private static final class Bytes extends AbstractDeserializationSchema<byte[]> {
        private static final long serialVersionUID = 1;

        @Override
        public byte[] deserialize(byte[] value) {
            return value;
        }
    }
}
