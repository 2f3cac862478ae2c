// Sends records through librdkafka as fast as it takes them, and prints the records per second.
//
//   librdkafka TOPIC RECORDS BYTES [KEY=VALUE]...
//
// With no arguments, it prints the library's version.

#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TIMEOUT_MS = 60000, RECORDS_PER_POLL = 1024 };

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static void check(rd_kafka_resp_err_t error) {
    if (error) fail(rd_kafka_err2str(error));
}

static void on_delivery(rd_kafka_t *producer, const rd_kafka_message_t *record, void *opaque) {
    (void)producer, (void)opaque;
    check(record->err);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc < 4) return puts(rd_kafka_version_str()) == EOF;

    char why[512];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    for (int i = 4; i < argc; i++) {
        const char *key = strsep(&argv[i], "=");
        if (rd_kafka_conf_set(conf, key, argv[i], why, sizeof why) != RD_KAFKA_CONF_OK) fail(why);
    }
    rd_kafka_t *producer = rd_kafka_new(RD_KAFKA_PRODUCER, conf, why, sizeof why);
    if (!producer) fail(why);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(producer, argv[1], NULL);
    long records = atol(argv[2]);
    size_t bytes = (size_t)atol(argv[3]);
    char *value = calloc(bytes + 1, 1);
    if (!topic || !value) fail("cannot set up");

    // Record 0 is not timed: it waits for the connection, the metadata and a producer id.
    double began = 0;
    for (long i = 0; i <= records; i++) {
        while (rd_kafka_produce(topic, RD_KAFKA_PARTITION_UA, RD_KAFKA_MSG_F_COPY, value, bytes, NULL, 0, NULL)) {
            if (rd_kafka_last_error() != RD_KAFKA_RESP_ERR__QUEUE_FULL) check(rd_kafka_last_error());
            rd_kafka_poll(producer, 10);
        }
        if (i % RECORDS_PER_POLL == 0) rd_kafka_poll(producer, 0);
        if (i == 0) {
            check(rd_kafka_flush(producer, TIMEOUT_MS));
            began = seconds();
        }
    }
    check(rd_kafka_flush(producer, TIMEOUT_MS));
    printf("%f\n", (double)records / (seconds() - began));

    free(value);
    rd_kafka_topic_destroy(topic);
    rd_kafka_destroy(producer);
    return 0;
}
