//! The records of `__transaction_state`, in Kafka's format, and the coordinator that they come to.

use bytes::{BufMut, Bytes};
use shardlog_wire::batch::{Batch, BatchBuilder};
use shardlog_wire::primitives::Reader;
use shardlog_wire::{Compression, Malformed, ProducerId};

use super::{Config, Coordinator, Identity, Partitions, Phase, State};
use crate::record::{FLEXIBLE, PLAIN, read_version};
use crate::{Budget, Name, Now};

const KEY_VERSION: i16 = 0;
const VALUE_VERSION: i16 = 1;
const FORMER_ID_TAG: u64 = 0;
const NEXT_ID_TAG: u64 = 1;
const TRANSACTION_VERSION_TAG: u64 = 2;
/// shardlog's own, which Kafka's tools skip. Without it, a retry that met a new coordinator would be fenced.
const FORMER_EPOCH_TAG: u64 = 10_000;
const NEW_EPOCH_VERSION: i16 = 2;

#[derive(Default)]
pub(super) struct Writer {
    batch: BatchBuilder,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Writer {
    pub fn size(&self) -> usize {
        self.batch.size()
    }

    pub fn push(&mut self, id: &str, state: Option<&State>, now_ms: i64) {
        let Self { batch, key, value } = self;
        key.clear();
        key.put_i16(KEY_VERSION);
        PLAIN.text(key, Some(id));
        value.clear();
        state.into_iter().for_each(|state| put_state(value, state));
        batch.push(now_ms, Some(key), state.map(|_| &value[..]), &[]);
    }

    pub fn finish(self) -> Bytes {
        self.batch.finish(Compression::None, None).into()
    }
}

fn put_state(out: &mut Vec<u8>, state: &State) {
    out.put_i16(VALUE_VERSION);
    out.put_i64(state.producer.id.0);
    out.put_i16(state.producer.epoch);
    out.put_i32(state.timeout_ms);
    out.put_i8(state.phase.number() as i8);
    FLEXIBLE.len(out, state.partitions.by_topic().len());
    for (topic, indexes) in state.partitions.by_topic() {
        FLEXIBLE.text(out, Some(topic));
        FLEXIBLE.len(out, indexes.len());
        indexes.iter().for_each(|&index| out.put_i32(index));
        FLEXIBLE.no_tags(out);
    }
    out.put_i64(state.updated_ms);
    out.put_i64(state.started_ms.unwrap_or(-1));
    let (former_id, former_epoch) =
        state.former.map(|it| (it.id.0.to_be_bytes(), it.epoch.to_be_bytes())).unzip();
    let (next_id, version) = (state.next_id.map(|id| id.0.to_be_bytes()), NEW_EPOCH_VERSION.to_be_bytes());
    let fields = [
        (FORMER_ID_TAG, former_id.as_ref().map(|it| &it[..])),
        (NEXT_ID_TAG, next_id.as_ref().map(|it| &it[..])),
        (TRANSACTION_VERSION_TAG, state.has_new_epoch.then_some(&version[..])),
        (FORMER_EPOCH_TAG, former_epoch.as_ref().map(|it| &it[..])),
    ];
    FLEXIBLE.tags(out, &fields);
}

fn read_state(value: &[u8]) -> Result<State, Malformed> {
    let value = &mut Reader { rest: value, flexible: true };
    read_version(value, &[VALUE_VERSION])?;
    let (producer, timeout_ms) =
        (Identity { id: ProducerId(value.i64()?), epoch: value.i16()? }, value.i32()?);
    let [number] = value.array()?;
    let (phase, _) =
        *Phase::ALL.get(usize::from(number)).ok_or_else(|| Malformed::new("a state is unknown"))?;
    let mut partitions = Partitions::default();
    value.each::<_, ()>(|value| {
        let topic = Name::from(value.text()?);
        value.each::<_, ()>(|value| value.i32().map(|index| partitions.insert(&(topic.clone(), index))))?;
        value.skip_tags()
    })?;
    let (updated_ms, started_ms) = (value.i64()?, Some(value.i64()?).filter(|&ms| ms != -1));
    let mut state =
        State { producer, phase, partitions, started_ms, ..State::new(producer.id, timeout_ms, updated_ms) };
    let (mut former_id, mut former_epoch) = (None, None);
    value.tags(|tag, mut field| {
        match tag {
            FORMER_ID_TAG => former_id = ProducerId::from_wire(field.i64()?),
            NEXT_ID_TAG => state.next_id = ProducerId::from_wire(field.i64()?),
            TRANSACTION_VERSION_TAG => state.has_new_epoch = field.i16()? >= NEW_EPOCH_VERSION,
            FORMER_EPOCH_TAG => former_epoch = Some(field.i16()?),
            _ => {}
        }
        Ok(())
    })?;
    Ok(State { former: former_id.zip(former_epoch).map(|(id, epoch)| Identity { id, epoch }), ..state })
}

/// A coordinator that cannot answer yet.
#[derive(Debug)]
pub struct Loader {
    coordinator: Coordinator,
    scratch: Vec<u8>,
}

impl Loader {
    pub fn new(config: Config, budget: Budget, now: Now) -> Self {
        Self { coordinator: Coordinator::new(config, budget, now), scratch: Vec::new() }
    }

    /// Takes the log's batches in order. After an error the load must be given up.
    pub fn replay(&mut self, batch: &Batch) -> Result<(), Malformed> {
        if !batch.crc_is_right() {
            return Err(Malformed::new("the batch fails its checksum"));
        }
        for record in batch.records(&mut self.scratch)?.filter(|_| !batch.header.is_control()) {
            let record = record?;
            let mut key = Reader::new(record.key.unwrap_or_default());
            // A later release may have other kinds of record.
            if key.i16()? == KEY_VERSION {
                let (id, state) = (key.text()?.into(), record.value.map(read_state).transpose()?);
                self.coordinator.update(&id, |_, entry| (entry.state, entry.stored) = (state.clone(), state));
            }
        }
        Ok(())
    }

    /// The log has been replayed to its end. The first tick takes up the transactions that were ending.
    pub fn finish(self, now: Now) -> Coordinator {
        Coordinator { now, ..self.coordinator }
    }
}
