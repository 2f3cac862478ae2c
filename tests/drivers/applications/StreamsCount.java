import java.io.FileReader;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;

/** A Kafka Streams job that counts numbers by their last digit. See ../README.md. */
public final class StreamsCount {
    private StreamsCount() {}

    public static void main(String[] args) throws Exception {
        Properties config = new Properties();
        try (var file = new FileReader(args[0])) {
            config.load(file);
        }
        var text = Serdes.String();
        var job = new StreamsBuilder();
        job.stream(args[1], Consumed.with(text, text))
                .groupBy((key, number) -> number.substring(number.length() - 1), Grouped.with("digits", text, text))
                .count(Materialized.as("totals"))
                .toStream()
                .mapValues(count -> count.toString())
                .to(args[2], Produced.with(text, text));

        var streams = new KafkaStreams(job.build(), config);
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
    }
}
