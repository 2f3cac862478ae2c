//! The controller over the embedded store, driven as the broker drives it.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use shardlog_wire::{ErrorCode, LeaderEpoch, ProducerId};

use super::*;
use crate::Mode::{Commit, DryRun};
use crate::store::{Changes, EmbeddedStore, Event, Txn};
use crate::{Alteration, Created, Edit, Growth, NewTopic, Resource, Revision};

const ME: BrokerId = BrokerId(1);

/// Fails once it has run a given number of transactions.
#[derive(Clone)]
struct Failing(EmbeddedStore, Arc<AtomicUsize>);

impl Store for Failing {
    async fn watch(&self) -> Result<(Changes, mpsc::Receiver<Changes>), StoreError> {
        self.0.watch().await
    }

    async fn commit(&self, mut txns: Vec<Txn>) -> Result<Revision, StoreError> {
        let lost = txns.split_off(self.1.load(Ordering::Relaxed).min(txns.len()));
        self.1.fetch_sub(txns.len(), Ordering::Relaxed);
        let revision = self.0.commit(txns).await?;
        if lost.is_empty() { Ok(revision) } else { Err(StoreError::Failed("no answer".into())) }
    }
}

/// One life of a broker.
struct Node {
    controller: ControllerHandle,
    store: Failing,
    applied: RefCell<Arc<Image>>,
}

impl Plane for Node {
    type Error = ServiceError;

    async fn apply(&self, image: Arc<Image>, _: Option<Standing>) -> Result<(), ServiceError> {
        self.applied.replace(image);
        Ok(())
    }

    fn set_lease(&self, until: Option<Instant>) {
        assert_eq!(until, None, "a single node's lease never ends");
    }

    async fn ping(&self) {}
}

impl Node {
    fn image(&self) -> Arc<Image> {
        self.applied.borrow().clone()
    }

    fn fail_after(&self, txns: usize) {
        self.store.1.store(txns, Ordering::Relaxed);
    }

    async fn create(&self, topic: NewTopic) -> Result<Created, ErrorCode> {
        self.controller.create_topics(vec![topic], Commit).await.remove(0).map_err(|refusal| refusal.code)
    }

    async fn alter(&self, resource: Resource, key: &str, edit: Edit) -> Result<(), ErrorCode> {
        let alteration = Alteration { resource, replace: false, edits: [(key.to_owned(), edit)].into() };
        self.controller
            .alter_settings(vec![alteration], Commit)
            .await
            .remove(0)
            .map_err(|refusal| refusal.code)
    }

    async fn stored(&self) -> Vec<String> {
        let line = |event| match event {
            Event::Put(entry) => format!("{} {}", entry.key, String::from_utf8(entry.value).unwrap()),
            Event::Delete(key) => key,
        };
        self.store.watch().await.unwrap().0.events.into_iter().map(line).collect()
    }
}

struct Cluster(tempfile::TempDir, AtomicUsize);

impl Cluster {
    fn new() -> Cluster {
        Cluster(tempfile::tempdir().unwrap(), AtomicUsize::new(0))
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("store")
    }

    /// A blocking thread of the last life may hold the file for a moment longer.
    async fn open(&self) -> EmbeddedStore {
        loop {
            match EmbeddedStore::open(&self.path()) {
                Err(error) if error.to_string().contains("already open") => {
                    tokio::time::sleep(RETRY / 10).await
                }
                opened => return opened.unwrap(),
            }
        }
    }

    /// Starts a broker, runs `story` against it, and stops it.
    async fn run<T>(&self, story: impl AsyncFnOnce(&Node) -> T) -> T {
        let store = Failing(self.open().await, Arc::new(usize::MAX.into()));
        let policy = Policy { default_partitions: 2, ..Policy::of(ME) };
        let mut service = ControllerService::open(store.clone(), policy, Options::default()).await.unwrap();
        let incarnation = self.1.fetch_add(1, Ordering::Relaxed) as u64;
        service.prepare().await.unwrap();
        let node = Node { controller: service.handle(), store, applied: service.image().into() };
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let story = async {
            let _stop = stop;
            node.controller.joined().await;
            story(&node).await
        };
        let registration = Registration { incarnation, ..Registration::default() };
        let (ran, outcome) = tokio::join!(service.run(registration, &node, stopped), story);
        ran.map(|()| outcome).unwrap()
    }
}

fn topic(name: &str, partitions: i32) -> NewTopic {
    NewTopic { partitions: Some(partitions), ..NewTopic::named(name) }
}

#[tokio::test]
async fn a_restart_keeps_topics_and_raises_every_epoch() {
    let cluster = Cluster::new();
    let before =
        cluster.run(async |node| node.create(topic("t", 300)).await.map(|_| node.image())).await.unwrap();
    let after = cluster.run(async |node| node.image()).await;

    assert_eq!(
        (after.cluster_id.len(), &after.cluster_id, after.controller),
        (22, &before.cluster_id, Some(ME))
    );
    assert!(after.brokers[&ME].epoch > before.brokers[&ME].epoch);
    for (image, epoch) in [(&before, 0), (&after, 1)] {
        let leaders: Vec<_> =
            image.topic("t").unwrap().partitions.iter().map(|p| (p.leader, p.leader_epoch)).collect();
        assert_eq!(leaders, [(Some(ME), LeaderEpoch(epoch)); 300]);
    }
}

#[tokio::test]
async fn the_stored_form_stays_as_released() {
    let id = "AAAAAAAAAAAAAAAAAAAABw";
    let settings = [("retention.ms".into(), Some("5".into()))].into();
    let story = async |node: &Node| {
        node.create(NewTopic { id: id.parse().unwrap(), settings, ..topic("t", 1) }).await.unwrap();
        node.alter(Resource::Broker(None), "log.roll.ms", Edit::Set("6".into())).await.unwrap();
        node.controller.new_producer_id().await.unwrap();
        let want = [
            r#"v1/broker-settings/default {"log.roll.ms":"6"}"#.to_owned(),
            format!(
                r#"v1/brokers/1 {{"incarnation":0,"generation":0,"stopping":false,"shards":0,"rack":null,"endpoints":{{}},"lease":1,"lease_ms":2000,"token":"{}","lock":null,"only_expires":false}}"#,
                node.controller.shared.token
            ),
            format!(r#"v1/cluster "{}""#, node.image().cluster_id),
            "v1/controller 1".to_owned(),
            r#"v1/members/1 {"rack":null,"endpoints":{},"incarnation":0,"leaving":false}"#.to_owned(),
            format!(
                r#"v1/partitions/{id}/0 {{"leader":1,"leader_epoch":0,"partition_epoch":0,"replicas":[1],"isr":[{{"broker":1,"generation":0}}]}}"#
            ),
            "v1/producer-ids 1000".to_owned(),
            format!(r#"v1/topics/{id} {{"name":"t","partitions":1,"settings":{{"retention.ms":"5"}}}}"#),
        ];
        assert_eq!(node.stored().await, want);
    };
    Cluster::new().run(story).await;
}

#[tokio::test]
async fn a_creation_cut_short_is_never_seen_and_is_cleared_away() {
    let cluster = Cluster::new();
    let story = async |node: &Node| {
        node.fail_after(2);
        assert_eq!(node.create(topic("t", 300)).await, Err(ErrorCode::KafkaStorageError));
        assert_eq!(node.image().partition_count(), 0);
        node.stored().await.len()
    };
    let littered = cluster.run(story).await;
    assert_eq!(littered - cluster.run(async |node| node.stored().await.len()).await, 2 * 126);
}

#[tokio::test]
async fn a_deletion_stays_recorded_until_the_broker_has_acted_on_it() {
    let cluster = Cluster::new();
    let story = async |node: &Node| {
        let id = node.create(topic("t", 3)).await.unwrap().id;
        node.fail_after(1);
        let outcomes = node.controller.delete_topics(vec![id, id]).await;
        assert_eq!((outcomes[0].is_ok(), outcomes[1].is_ok(), node.image().topics().len()), (true, false, 0));
        id
    };
    let id = cluster.run(story).await;

    let story = async |node: &Node| {
        let deletion = node.image().deletions[&id].clone();
        assert_eq!((&*deletion.name, deletion.partitions), ("t", 3));
        assert_ne!(node.create(topic("t", 1)).await.unwrap().id, id);
        shared::until(&node.controller.shared.applied, |it| it.image.deletions.is_empty().then_some(()))
            .await;
        assert!(!node.stored().await.concat().contains(&id.to_string()));
    };
    cluster.run(story).await;
}

#[tokio::test]
async fn producer_ids_never_repeat() {
    let cluster = Cluster::new();
    let take = async |node: &Node| {
        let (a, b) = tokio::join!(node.controller.new_producer_id(), node.controller.new_producer_id());
        let mut ids = vec![a.unwrap(), b.unwrap()];
        while ids.len() < 1500 {
            ids.push(node.controller.new_producer_id().await.unwrap());
        }
        ids.sort();
        ids
    };
    assert!(cluster.run(take).await.into_iter().eq((0..1500).map(ProducerId)));
    let unrecorded = async |node: &Node| {
        node.fail_after(0);
        node.controller.new_producer_id().await
    };
    assert!(cluster.run(unrecorded).await.is_err());
    assert!(cluster.run(take).await.into_iter().eq((2000..3500).map(ProducerId)));
}

#[tokio::test]
async fn bad_topics_are_refused_with_kafkas_codes_and_dry_runs_change_nothing() {
    use ErrorCode::*;
    let assigned = |lists: &[(i32, &[i32])]| NewTopic {
        assignments: lists
            .iter()
            .map(|(index, ids)| (*index, ids.iter().copied().map(BrokerId).collect()))
            .collect(),
        ..NewTopic::named("t")
    };
    let with = |key: &str, value: Option<&str>| NewTopic {
        settings: [(key.to_owned(), value.map(str::to_owned))].into(),
        ..NewTopic::named("t")
    };
    let story = async |node: &Node| {
        node.create(topic("a.b", 1)).await.unwrap();
        for (topic, code) in [
            (topic("a.b", 1), TopicAlreadyExists),
            (topic("a_b", 1), InvalidTopicException),
            (topic("../t", 1), InvalidTopicException),
            (topic("..", 1), InvalidTopicException),
            (topic(&"x".repeat(250), 1), InvalidTopicException),
            (topic("t", 0), InvalidPartitions),
            (topic("t", i32::MAX), PolicyViolation),
            (NewTopic { replication_factor: Some(0), ..topic("t", 1) }, InvalidReplicationFactor),
            (NewTopic { replication_factor: Some(2), ..topic("t", 1) }, InvalidReplicationFactor),
            (NewTopic { partitions: Some(1), ..assigned(&[(0, &[1])]) }, InvalidRequest),
            (assigned(&[(0, &[9])]), InvalidReplicaAssignment),
            (assigned(&[(0, &[1, 1])]), InvalidReplicaAssignment),
            (assigned(&[(0, &[])]), InvalidReplicaAssignment),
            (assigned(&[(1, &[1])]), InvalidReplicaAssignment),
            (assigned(&[(0, &[1]), (0, &[1])]), InvalidReplicaAssignment),
            (with("no.such", Some("1")), InvalidConfig),
            (with("retention.ms", None), InvalidConfig),
            (with("retention.ms", Some(&"0".repeat(40_000))), InvalidConfig),
        ] {
            assert_eq!(node.create(topic.clone()).await, Err(code), "{topic:?}");
        }
        let dry = vec![
            NewTopic::named("default"),
            assigned(&[(1, &[1]), (0, &[1]), (2, &[1])]),
            topic("d", 1),
            topic("d", 1),
        ];
        let outcomes = node.controller.create_topics(dry, DryRun).await;
        let counts: Vec<_> =
            outcomes.into_iter().map(|it| it.map(|it| it.partitions).map_err(|it| it.code)).collect();
        assert_eq!(counts, [Ok(2), Ok(3), Err(InvalidRequest), Err(InvalidRequest)]);
        assert_eq!(node.image().topics().len(), 1);
    };
    Cluster::new().run(story).await;
}

#[tokio::test]
async fn a_change_leaves_other_topics_and_earlier_images_as_they_were() {
    let story = async |node: &Node| {
        node.controller.create_topics(vec![topic("grown", 2), topic("other", 1)], Commit).await;
        let before = node.image();
        let grow = async |count| {
            let growth = Growth { name: "grown".into(), count, assignments: None };
            node.controller.grow_topics(vec![growth], Commit).await.remove(0).map_err(|refusal| refusal.code)
        };
        assert_eq!([grow(i32::MIN).await, grow(2).await], [Err(ErrorCode::InvalidPartitions); 2]);
        assert_eq!([grow(i32::MAX).await, grow(200).await], [Err(ErrorCode::PolicyViolation), Ok(())]);
        let after = node.image();
        assert_eq!((before.partition_count(), after.partition_count()), (3, 201));
        assert!(Arc::ptr_eq(before.topic("other").unwrap(), after.topic("other").unwrap()));
    };
    Cluster::new().run(story).await;
}

#[tokio::test]
async fn the_offsets_topic_cannot_grow() {
    let story = async |node: &Node| {
        node.create(topic(crate::OFFSETS_TOPIC, 2)).await.unwrap();
        let growth = Growth { name: crate::OFFSETS_TOPIC.into(), count: 3, assignments: None };
        node.controller.grow_topics(vec![growth], Commit).await.remove(0).unwrap_err().code
    };
    assert_eq!(Cluster::new().run(story).await, ErrorCode::InvalidTopicException);
}

#[tokio::test]
async fn lists_are_edited_from_their_default_and_a_bad_edit_changes_nothing() {
    let story = async |node: &Node| {
        node.create(topic("t", 1)).await.unwrap();
        for (edit, outcome, value) in [
            (Edit::Append("compact,delete".into()), Ok(()), Some("delete,compact")),
            (Edit::Append("shred".into()), Err(ErrorCode::InvalidConfig), Some("delete,compact")),
            (Edit::Subtract("delete".into()), Ok(()), Some("compact")),
            (Edit::Delete, Ok(()), None),
        ] {
            assert_eq!(node.alter(Resource::Topic("t".into()), "cleanup.policy", edit).await, outcome);
            assert_eq!(
                node.image().topic("t").unwrap().settings.get("cleanup.policy").map(String::as_str),
                value
            );
        }
    };
    Cluster::new().run(story).await;
}
