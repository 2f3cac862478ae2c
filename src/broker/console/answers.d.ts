// The API's answers, for the type checker. docs/console.md says what the fields mean.

type Condition = "offline" | "under_min_isr" | "under_replicated" | "healthy";
type Troubles = Record<Exclude<Condition, "healthy">, number>;
type Paged<Name extends string, Row> = { total: number; problems?: string[] } & Record<Name, Row[]>;

interface Broker {
  id: number;
  state: "up" | "down" | "stopping" | "leaving" | "maintenance";
  rack: string | null;
  listeners: string[];
  shards: number | null;
  leaders: number;
  replicas: number;
}

interface Cluster {
  cluster_id: string;
  version: string;
  broker: number;
  fenced: boolean;
  store_reachable: boolean;
  controller: number | null;
  brokers: Broker[];
  topics: number;
  partitions: number;
  unhealthy: Troubles;
  reassigning: number;
}

interface Disk {
  broker: number;
  path: string;
  log_bytes: number;
  total_bytes: number | null;
  usable_bytes: number | null;
}

interface Latency {
  p50_ms: number;
  p99_ms: number;
}

interface Sample {
  at_ms: number;
  requests_per_second: number;
  produced_records_per_second: number;
  consumed_records_per_second: number;
  received_bytes_per_second: number;
  sent_bytes_per_second: number;
  produce: Latency | null;
  fetch: Latency | null;
  busy: number[];
}

interface Owned {
  topic: string;
  partition: number;
  pinned: boolean;
}

interface Hot extends Owned {
  load: number;
  requests_per_second: number;
  written_bytes_per_second: number;
}

interface Shard {
  id: number;
  cpu: number;
  busy: number;
  requests_per_second: number;
  received_bytes_per_second: number;
  sent_bytes_per_second: number;
  crossing: number;
  longest_stall_ms: number;
  connections: number;
  reserved_for: string[];
  hottest: Hot[];
  partition_count: number;
  pinned: Owned[];
}

interface Plan {
  moves: {
    topic: string | null;
    partition: number | null;
    from: number;
    to: number;
    load: number;
    error: string | null;
  }[];
  before: number[];
  after: number[];
}

interface Topic {
  name: string;
  id: string;
  internal: boolean;
  partitions: number;
  replication_factor: number;
  min_insync_replicas: number;
  compacted: boolean;
  retention_ms: number | null;
  retention_bytes: number | null;
  size_bytes: number | null;
  unhealthy: Troubles;
}

interface Setting {
  name: string;
  value: string | null;
  source: "topic" | "broker" | "cluster" | "default";
  doc: string;
  has_effect: boolean;
}

interface DescribedTopic extends Topic {
  configs: Setting[];
  problems: string[];
}

interface Placement {
  topic: string;
  partition: number;
  condition: Condition;
  leader: number | null;
  leader_epoch: number;
  replicas: number[];
  isr: number[];
  reassigning: boolean;
}

interface Partition extends Placement {
  size_bytes: number | null;
  start_offset: number | null;
  end_offset: number | null;
}

interface Field {
  size: number;
  truncated: boolean;
  text?: string;
  base64?: string;
}

interface LogRecord {
  offset: number;
  timestamp: number;
  key?: Field | null;
  value?: Field | null;
  headers?: { name: Field; value: Field | null }[];
  header_count?: number;
  transactional?: boolean;
  marker?: "commit" | "abort";
  unread?: string;
}

interface Excerpt {
  start_offset: number;
  end_offset: number;
  from_offset: number;
  next_offset: number;
  records: LogRecord[];
  refresh_ms: number;
}

interface Group {
  id: string;
  state: string;
  type: string;
  coordinator: number;
  member_count: number | null;
  topic_count: number | null;
  partition_count: number | null;
  lag: number | null;
}

interface Member {
  member_id: string;
  instance_id: string | null;
  client_id: string;
  host: string;
  assignment: { topic: string; partitions: number[] }[];
}

interface Position {
  topic: string;
  partition: number;
  committed: number | null;
  end_offset: number | null;
  lag: number | null;
  member_id: string | null;
  client_id: string | null;
}

interface DescribedGroup extends Group {
  assignor: string;
  members: Member[];
  partitions: Position[];
  problems: string[];
  refresh_ms: number;
}

interface Reassignment {
  topic: string;
  partition: number;
  from: number[];
  to: number[];
  waiting_for: number[];
  bytes: number;
  copied_bytes: number;
}

interface ClientRates {
  client_id: string;
  principal: string;
  host: string;
  requests_per_second: number;
  received_bytes_per_second: number;
  sent_bytes_per_second: number;
  mean_latency_ms: number;
}

type Stage = "queue" | "handler" | "other_shard" | "disk" | "replication" | "send";

interface SlowRequest extends Record<`${Stage}_ms`, number> {
  time_ms: number;
  api: string;
  client_id: string;
  topic: string | null;
  partition: number | null;
  total_ms: number;
}
