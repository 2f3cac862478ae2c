// KafkaJS behind the command line of ../README.md. It has one assignor, and no codec but gzip.

const { readFileSync } = require("node:fs");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };

const nullable = (word) => (word === "-" ? null : word);
const toWord = (data) => data?.toString() ?? "-";

function parse(line) {
  const [timestamp, key, value, ...words] = line.split(" ");
  const headers = Object.fromEntries(words.map((word) => word.split("=")).map(([k, v]) => [k, nullable(v)]));
  return { timestamp: Number(timestamp), key: nullable(key), value: nullable(value), headers };
}

async function produce(kafka, topic, ...codecs) {
  const records = readFileSync(0, "utf8").split("\n").slice(0, -1).map(parse);
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  for (const [partition, codec] of codecs.entries()) {
    const messages = records.map((record) => ({ ...record, partition }));
    await producer.send({ topic, compression: CODECS[codec], messages });
  }
  await producer.disconnect();
}

async function join(kafka, topic, groupId) {
  const member = kafka.consumer({ groupId, heartbeatInterval: 200, maxWaitTimeInMs: 200 });
  member.on(member.events.GROUP_JOIN, ({ payload }) => {
    console.log(["assigned", ...(payload.memberAssignment[topic] ?? []).sort((a, b) => a - b)].join(" "));
  });
  process.once("SIGTERM", () => member.disconnect());
  await member.connect();
  await member.subscribe({ topic, fromBeginning: true });
  await member.run({
    eachMessage: async ({ partition, message: { offset, timestamp, key, value, headers } }) => {
      const pairs = Object.entries(headers).map(([name, data]) => `${name}=${toWord(data)}`);
      console.log(["record", partition, offset, timestamp, toWord(key), toWord(value), ...pairs].join(" "));
    },
  });
}

const [command, bootstrap, ...rest] = process.argv.slice(2);
({ produce, join })[command](new Kafka({ brokers: [bootstrap], logLevel: logLevel.WARN }), ...rest);
