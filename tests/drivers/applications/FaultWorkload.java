import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The transactional producer of tests/faults that speaks KIP-890. ../README.md has the lines that it prints. */
public final class FaultWorkload {
    private static final Random RANDOM = new Random();
    /** Makes keys unique over all launches. */
    private static final String LAUNCH = "j" + System.currentTimeMillis() % 1_000_000_000;

    private static volatile boolean stopping;
    private static long sent;

    private FaultWorkload() {}

    public static void main(String[] args) throws InterruptedException {
        Properties config = new Properties();
        config.put("bootstrap.servers", args[0]);
        config.put("transactional.id", "java");
        config.put("transaction.timeout.ms", "4000");
        config.put("max.block.ms", "5000");
        for (String setting : List.of(args).subList(3, args.length)) {
            config.put(setting.split("=", 2)[0], setting.split("=", 2)[1]);
        }
        var finished = new CompletableFuture<Void>();
        Thread.currentThread().setUncaughtExceptionHandler((thread, e) -> {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping = true;
            finished.join();
            Runtime.getRuntime().halt(0);
        }));

        say("start transactional");
        while (!stopping) {
            var producer = new KafkaProducer<>(config, new StringSerializer(), new ByteArraySerializer());
            try {
                producer.initTransactions();
                while (!stopping) {
                    transact(producer, args[1].split(","), Integer.parseInt(args[2]));
                }
            } catch (KafkaException | IllegalStateException e) {
                say("note " + e + ", from " + e.getCause());
            } finally {
                producer.close(Duration.ZERO);
            }
        }
        finished.complete(null);
    }

    private static void transact(KafkaProducer<String, byte[]> producer, String[] topics, int partitions)
            throws InterruptedException {
        producer.beginTransaction();
        say("begin");
        for (int left = RANDOM.nextInt(1, 7); left > 0; left--) {
            String topic = topics[RANDOM.nextInt(topics.length)];
            int partition = RANDOM.nextInt(partitions);
            String key = LAUNCH + ":" + sent++;
            say("send " + topic + "-" + partition + " " + key);
            producer.send(
                    new ProducerRecord<>(topic, partition, key, new byte[RANDOM.nextInt(200)]),
                    (at, e) -> say(e == null ? "ack " + key + " " + at.offset() : "note " + key + " " + e));
            Thread.sleep(5);
        }
        if (RANDOM.nextInt(4) == 0) {
            producer.abortTransaction();
        } else {
            say("commit");
            producer.commitTransaction();
            say("committed");
        }
    }

    /** In one write, so that a kill leaves no half of a line. */
    private static void say(String line) {
        byte[] bytes = (line.replace('\n', ' ') + "\n").getBytes(UTF_8);
        System.out.write(bytes, 0, bytes.length);
        System.out.flush();
    }
}
