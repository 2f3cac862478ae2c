import java.lang.reflect.Field;
import java.util.Arrays;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Leaves a transaction open in one process and commits it in another. See ../README.md.
 *
 * <p>The client has no call for that, so Flink's sink sets the producer's private fields, and so does this.
 */
public final class TwoPhaseSink {
    private TwoPhaseSink() {}

    public static void main(String[] args) throws Exception {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", args[1], "transactional.id", args[2], "transaction.timeout.ms", 600_000);
        var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
        Object manager = field(producer, "transactionManager").get(producer);
        Field identity = field(manager, "producerIdAndEpoch");
        switch (args[0]) {
            case "prepare" -> {
                producer.initTransactions();
                producer.beginTransaction();
                for (int partition = 0; partition < args.length - 4; partition++) {
                    producer.send(new ProducerRecord<>(args[3], partition, null, args[4 + partition])).get();
                }
                Object saved = identity.get(manager);
                System.out.println(field(saved, "producerId").get(saved) + " " + field(saved, "epoch").get(saved));
            }
            case "commit" -> {
                var create = identity.getType().getConstructor(long.class, short.class);
                identity.set(manager, create.newInstance(Long.parseLong(args[3]), Short.parseShort(args[4])));
                Field state = field(manager, "currentState");
                var states = Arrays.stream(state.getType().getEnumConstants());
                state.set(manager, states.filter(s -> s.toString().equals("IN_TRANSACTION")).findAny().orElseThrow());
                field(manager, "transactionStarted").set(manager, true);
                producer.commitTransaction();
            }
            default -> throw new IllegalArgumentException("unknown command " + args[0]);
        }
        // Closing the producer would abort an open transaction.
        Runtime.getRuntime().halt(0);
    }

    private static Field field(Object owner, String name) throws NoSuchFieldException {
        Field field = owner.getClass().getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }
}
