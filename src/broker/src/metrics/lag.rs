//! Consumer lag, of the groups that this broker coordinates. So each group shows on one broker.
//!
//! A partition's end comes from the replica here if that is in sync, and otherwise from its leader.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::join_all;
use prometheus_client::registry::Registry;
use shardlog_cluster::PartitionId;
use shardlog_coordinator::GroupState;
use shardlog_shards::task;
use shardlog_wire::{BrokerId, Offset};

use super::census::{Census, Commits};
use super::sheet::{Sheet, labels};
use crate::api::list_offsets;
use crate::plane::{DataPlane, View};
use crate::shard::{Peer, Shard};

const LEADER_PATIENCE: Duration = Duration::from_millis(500);
/// Well within what a broker takes in one request.
const MAX_ASKED: usize = 50_000;
const MAX_LABEL_BYTES: usize = 255;

type Ends = HashMap<PartitionId, Offset>;

struct Lag<'a> {
    of: &'a Commits,
    sum: u64,
    most: u64,
}

pub(super) async fn add(sheet: &mut Registry, plane: &DataPlane, view: &View, censuses: &[Census]) {
    let states = || censuses.iter().flat_map(|it| &it.group_states);
    let count = |state: GroupState| {
        (labels([("state", &state.name())]), states().filter(|&&found| found == state).count())
    };
    sheet.gauges("groups", "Groups that this broker coordinates", GroupState::ALL.map(count));

    let commits = Vec::from_iter(censuses.iter().flat_map(|it| &it.commits));
    let max_lags = view.config.monitoring.max_lags;
    let mut ends = Ends::default();
    if !commits.is_empty() {
        ends.extend(censuses.iter().flat_map(|it| it.high_watermarks.iter().copied()));
        ask_for_missing(plane, view, &commits, &mut ends).await;
    }
    let (mut lags, mut unknown) = (Vec::new(), 0_u64);
    for of in commits {
        let mut lag = None;
        for (id, committed) in partitions(view, of) {
            let Some(end) = ends.get(&id) else {
                unknown += 1;
                continue;
            };
            // A client may commit any number.
            let behind = end.0.saturating_sub(committed.0.max(0)).max(0) as u64;
            let lag = lag.get_or_insert(Lag { of, sum: 0, most: 0 });
            (lag.sum, lag.most) = (lag.sum.saturating_add(behind), lag.most.max(behind));
        }
        lags.extend(lag);
    }
    lags.sort_unstable_by_key(|it| (std::cmp::Reverse(it.sum), &it.of.group, &it.of.topic));
    let (shown, omitted) = lags.split_at(lags.len().min(max_lags));
    let each = |value: fn(&Lag) -> u64| {
        shown
            .iter()
            .map(move |it| (labels([("group", &label(&it.of.group)), ("topic", &it.of.topic)]), value(it)))
    };
    let sheet = sheet.sub_registry_with_prefix("group");
    sheet.gauges("lag_records", "Records beyond a group's committed offsets in a topic", each(|it| it.sum));
    sheet.gauges("partition_lag_max_records", "The most in one of its partitions", each(|it| it.most));
    sheet.gauge("omitted", "Pairs of a group and a topic that metrics.max.lags leaves out", omitted.len());
    sheet.gauge(
        "unmeasured_offsets",
        "Committed offsets that count in no lag, for want of a leader",
        unknown,
    );
}

fn partitions<'a>(view: &View, of: &'a Commits) -> impl Iterator<Item = (PartitionId, Offset)> + use<'a> {
    let topic = view.route(&of.topic).map(|route| route.topic.id);
    of.offsets.iter().filter_map(move |&(index, offset)| Some((PartitionId { topic: topic?, index }, offset)))
}

/// An id may have 32 KiB. The hash keeps two that start alike apart.
fn label(group: &str) -> String {
    if group.len() <= MAX_LABEL_BYTES {
        return group.to_owned();
    }
    let mut hash = DefaultHasher::new();
    group.hash(&mut hash);
    format!("{}...{:016x}", &group[..group.ceil_char_boundary(MAX_LABEL_BYTES)], hash.finish())
}

async fn ask_for_missing(plane: &DataPlane, view: &View, commits: &[&Commits], ends: &mut Ends) {
    let mut wanted = BTreeMap::<BrokerId, BTreeSet<PartitionId>>::new();
    for (id, _) in commits.iter().flat_map(|of| partitions(view, of)).filter(|(id, _)| !ends.contains_key(id))
    {
        if let Some(leader) = view.leader_of(id).filter(|&leader| leader != view.config.node_id) {
            wanted.entry(leader).or_default().insert(id);
        }
    }
    if wanted.is_empty() {
        return;
    }
    let asked = plane.on_common_shard(move |shard: Rc<Shard>| async move {
        let deadline = Instant::now() + LEADER_PATIENCE;
        let asks = wanted.iter().map(|(&leader, ids)| task::until(deadline, ask(&shard, leader, ids)));
        Vec::from_iter(join_all(asks).await.into_iter().flatten().flatten().flatten())
    });
    ends.extend(tokio::time::timeout(2 * LEADER_PATIENCE, asked).await.unwrap_or_default());
}

async fn ask(
    shard: &Shard,
    leader: BrokerId,
    ids: &BTreeSet<PartitionId>,
) -> Option<Vec<(PartitionId, Offset)>> {
    let (view, ids) = (shard.view(), Vec::from_iter(ids.iter().copied().take(MAX_ASKED)));
    let request = list_offsets::request(&view.image, &ids, -1);

    // One that was kept may have been closed since.
    let mut kept = shard.lag_peers.borrow_mut().remove(&leader);
    let (response, peer) = loop {
        let is_new = kept.is_none();
        let mut peer = match kept.take() {
            Some(peer) => peer,
            None => Peer::connect(shard, leader, "metrics").await.ok()?,
        };
        match peer.call(&request, 7, LEADER_PATIENCE).await {
            Ok(response) => break (response, peer),
            Err(_) if is_new => return None,
            Err(_) => {}
        }
    };
    shard.lag_peers.borrow_mut().insert(leader, peer);
    let ends = response.topics.iter().filter_map(|found| {
        let topic = view.route(&found.name)?.topic.id;
        let known = found.partitions.iter().filter(|it| it.error_code == 0);
        Some(known.map(move |it| (PartitionId { topic, index: it.partition_index }, Offset(it.offset))))
    });
    Some(ends.flatten().collect())
}
