import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.TreeSet;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client behind the command line of ../README.md. It runs on every client from 1.0 on. */
public final class Driver {
    private static final Map<String, String> ASSIGNORS = Map.of(
            "range", "RangeAssignor",
            "roundrobin", "RoundRobinAssignor",
            "cooperative-sticky", "CooperativeStickyAssignor");

    private static volatile boolean stopping;

    private Driver() {}

    public static void main(String[] args) throws Exception {
        Properties config = new Properties();
        config.put("bootstrap.servers", args[1]);
        switch (args[0]) {
            case "produce" -> produce(config, args[2], List.of(args).subList(3, args.length), input());
            case "round-trip" -> roundTrips(config, args[2], List.of(args).subList(3, args.length));
            case "read" -> read(config, args[2], Integer.parseInt(args[3]), Integer.parseInt(args[4]));
            case "read-committed" -> {
                config.put("isolation.level", "read_committed");
                read(config, args[2], Integer.parseInt(args[3]), Integer.parseInt(args[4]));
            }
            case "transact" -> transact(config, args[2], args[3], List.of(args).subList(4, args.length));
            case "join" -> join(config, args[2], args[3], args[4], settings(args, 5));
            case "count" -> count(config, args[2], Integer.parseInt(args[3]), settings(args, 4));
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        }
    }

    private static List<String> input() throws Exception {
        return new String(System.in.readAllBytes(), UTF_8).lines().toList();
    }

    private static void roundTrips(Properties common, String prefix, List<String> files) throws Exception {
        List<String> lines = input();
        for (int i = 0; i < files.size(); i++) {
            Properties config = new Properties();
            config.putAll(common);
            config.putAll(settings(Files.readAllLines(Path.of(files.get(i))).toArray(String[]::new), 0));
            System.setProperty(
                    "org.apache.kafka.sasl.oauthbearer.allowed.urls",
                    config.getProperty("sasl.oauthbearer.token.endpoint.url", ""));
            produce(config, prefix + i, List.of("none"), lines);
            read(config, prefix + i, 1, lines.size());
        }
    }

    private static void produce(Properties config, String topic, List<String> codecs, List<String> lines)
            throws Exception {
        config.put("enable.idempotence", "true");
        config.put("linger.ms", "50");
        for (int partition = 0; partition < codecs.size(); partition++) {
            config.put("compression.type", codecs.get(partition));
            try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
                List<Future<?>> acks = new ArrayList<>();
                for (String line : lines) {
                    acks.add(producer.send(parse(topic, partition, line)));
                }
                for (Future<?> ack : acks) {
                    ack.get();
                }
            }
        }
    }

    private static void read(Properties config, String topic, int partitions, int count) throws Exception {
        config.put("enable.auto.commit", "false");
        try (var consumer = consumer(config)) {
            consumer.assign(IntStream.range(0, partitions).mapToObj(p -> new TopicPartition(topic, p)).toList());
            consumer.seekToBeginning(consumer.assignment());
            for (int left = count; left > 0; ) {
                left -= pollAndPrint(consumer);
            }
        }
    }

    private static void join(Properties config, String topic, String group, String assignor, Properties settings) {
        config.put("group.id", group);
        config.put("auto.offset.reset", "earliest");
        boolean serverSide = assignor.startsWith("server-");
        if (serverSide) {
            config.put("group.protocol", "consumer");
            config.put("group.remote.assignor", assignor.substring("server-".length()));
        } else {
            config.put("partition.assignment.strategy", "org.apache.kafka.clients.consumer." + ASSIGNORS.get(assignor));
            config.put("heartbeat.interval.ms", "200");
            config.put("session.timeout.ms", "45000");
        }
        config.putAll(settings);
        untilSigterm(() -> {
            try (var consumer = consumer(config)) {
                consumer.subscribe(List.of(topic), new AssignmentPrinter(serverSide ? 300 : 0));
                while (!stopping) {
                    pollAndPrint(consumer);
                }
            }
        });
    }

    private static void count(Properties config, String topic, int partitions, Properties settings) {
        config.put("enable.idempotence", "true");
        config.putAll(settings);
        long began = System.nanoTime();
        untilSigterm(() -> {
            try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
                for (int number = 0; !stopping; number++) {
                    String value = Integer.toString(number);
                    System.out.println("sent " + value);
                    for (int partition = 0; partition < partitions; partition++) {
                        producer.send(new ProducerRecord<>(topic, partition, null, value), (ack, error) -> {
                            if (error != null) {
                                fail(error);
                            }
                            long micros = (System.nanoTime() - began) / 1000;
                            System.out.println(
                                    "acked " + ack.partition() + " " + ack.offset() + " " + value + " " + micros);
                        });
                    }
                    Thread.sleep(10);
                }
            }
        });
    }

    private static void transact(Properties config, String topic, String id, List<String> steps) {
        config.put("transactional.id", id);
        config.put("transaction.timeout.ms", "600000");
        untilSigterm(() -> {
            var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
            producer.initTransactions();
            try {
                for (String step : steps) {
                    switch (step) {
                        case "begin" -> producer.beginTransaction();
                        case "commit" -> producer.commitTransaction();
                        case "abort" -> producer.abortTransaction();
                        case "pause" -> {
                            System.out.println("paused");
                            while (!stopping) {
                                Thread.sleep(10);
                            }
                        }
                        default -> {
                            String[] pair = step.split("=", 2);
                            producer.send(new ProducerRecord<>(topic, Integer.valueOf(pair[0]), null, pair[1])).get();
                        }
                    }
                }
            } catch (ProducerFencedException e) {
                System.out.println("fenced");
            }
        });
    }

    private interface Work {
        void run() throws Exception;
    }

    /** Runs work that ends once {@code stopping} is set, and then exits with 0. */
    private static void untilSigterm(Work work) {
        Semaphore done = new Semaphore(0);
        Thread stop = new Thread(() -> {
            stopping = true;
            done.acquireUninterruptibly();
            Runtime.getRuntime().halt(0);
        });
        Runtime.getRuntime().addShutdownHook(stop);
        try {
            work.run();
        } catch (Exception e) {
            fail(e);
        }
        done.release();
    }

    private static void fail(Exception e) {
        e.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    private static Properties settings(String[] args, int first) {
        Properties settings = new Properties();
        for (String setting : List.of(args).subList(first, args.length)) {
            String[] pair = setting.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        return settings;
    }

    private static KafkaConsumer<String, String> consumer(Properties config) {
        return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    }

    /** No overload of poll is in both the oldest client and the newest. */
    private static int pollAndPrint(KafkaConsumer<String, String> consumer) throws Exception {
        Object polled;
        try {
            polled = KafkaConsumer.class.getMethod("poll", Duration.class).invoke(consumer, Duration.ofMillis(100));
        } catch (NoSuchMethodException e) {
            polled = KafkaConsumer.class.getMethod("poll", long.class).invoke(consumer, 100L);
        }
        ConsumerRecords<?, ?> records = (ConsumerRecords<?, ?>) polled;
        records.forEach(Driver::print);
        return records.count();
    }

    private static ProducerRecord<String, String> parse(String topic, int partition, String line) {
        String[] words = line.split(" ", -1);
        var record = new ProducerRecord<>(
                topic, partition, Long.parseLong(words[0]), nullable(words[1]), nullable(words[2]));
        for (int i = 3; i < words.length; i++) {
            String[] header = words[i].split("=", 2);
            record.headers().add(header[0], nullable(header[1]) == null ? null : header[1].getBytes(UTF_8));
        }
        return record;
    }

    private static void print(ConsumerRecord<?, ?> record) {
        StringBuilder line = new StringBuilder("record");
        for (Object word : new Object[] {
            record.partition(), record.offset(), record.timestamp(), record.key(), record.value()
        }) {
            line.append(' ').append(word == null ? "-" : word);
        }
        for (Header header : record.headers()) {
            String value = header.value() == null ? "-" : new String(header.value(), UTF_8);
            line.append(' ').append(header.key()).append('=').append(value);
        }
        System.out.println(line);
    }

    private static String nullable(String word) {
        return word.equals("-") ? null : word;
    }

    private static final class AssignmentPrinter implements ConsumerRebalanceListener {
        private final TreeSet<Integer> held = new TreeSet<>();
        private final long releaseMillis;

        AssignmentPrinter(long releaseMillis) {
            this.releaseMillis = releaseMillis;
        }

        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            partitions.forEach(p -> held.add(p.partition()));
            printHeld();
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            try {
                Thread.sleep(releaseMillis);
            } catch (InterruptedException e) {
                fail(e);
            }
            partitions.forEach(p -> held.remove(p.partition()));
            printHeld();
        }

        private void printHeld() {
            System.out.println("clock " + ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now()));
            System.out.println(held.stream().map(p -> " " + p).reduce("assigned", String::concat));
        }
    }
}
