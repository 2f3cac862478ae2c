import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A connector that sends the lines of {@code file} to {@code topic}, from the position that Connect has stored. */
public final class LineSource extends SourceConnector {
    private Map<String, String> settings;

    @Override
    public void start(Map<String, String> settings) {
        this.settings = settings;
    }

    @Override
    public Class<? extends Task> taskClass() {
        return Reader.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int maxTasks) {
        return List.of(settings);
    }

    @Override
    public void stop() {}

    @Override
    public ConfigDef config() {
        return new ConfigDef();
    }

    @Override
    public String version() {
        return "1";
    }

    public static final class Reader extends SourceTask {
        private Map<String, String> source;
        private String topic;
        private int sent;

        @Override
        public void start(Map<String, String> settings) {
            source = Map.of("file", settings.get("file"));
            topic = settings.get("topic");
            Map<String, Object> stored = context.offsetStorageReader().offset(source);
            sent = stored == null ? 0 : ((Number) stored.get("lines")).intValue();
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(50);
            String[] lines;
            try {
                lines = Files.readString(Path.of(source.get("file"))).split("\n", -1);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
            List<SourceRecord> records = new ArrayList<>();
            // What follows the last newline is not a line yet.
            while (sent < lines.length - 1) {
                String line = lines[sent++];
                records.add(new SourceRecord(source, Map.of("lines", sent), topic, Schema.STRING_SCHEMA, line));
            }
            return records;
        }

        @Override
        public void stop() {}

        @Override
        public String version() {
            return "1";
        }
    }
}
