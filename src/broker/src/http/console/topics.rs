//! `/api/topics`: the topics, and one topic's settings and partitions.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};
use shardlog_cluster::{Image, Topic};

use super::brokers::{EARLIEST, LATEST, Problems};
use super::cluster::{Troubles, placement};
use super::paging::{Paging, matcher};
use super::sizes::Sizes;
use super::{Answer, Console, Params, TopicName, find_topic};
use crate::api::config_entries::{Entry, Source, topic_entries};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    search: String,
    internal: bool,
    unhealthy: bool,
    sort: Order,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    #[default]
    Name,
    Partitions,
    Size,
}

pub(super) async fn list(
    State(console): State<Arc<Console>>,
    filter: Params<Filter>,
    paging: Params<Paging>,
) -> Answer {
    let (image, filter, paging) = (console.image()?, filter?.0, Paging::read(paging)?);
    let (sizes, matches) = (console.sizes(&image).await, matcher(&filter.search));
    let is_unwell = |topic| console.conditions(&image, topic).collect::<Troubles>() != Troubles::default();
    let mut topics: Vec<&Topic> = image.topics().map(|topic| &**topic).collect();
    topics.retain(|&topic| {
        (filter.internal || !topic.is_internal())
            && matches(&topic.name)
            && (!filter.unhealthy || is_unwell(topic))
    });
    match filter.sort {
        Order::Name => {}
        Order::Partitions => topics.sort_by_key(|topic| Reverse(topic.partitions.len())),
        Order::Size => topics.sort_by_cached_key(|topic| Reverse(sizes.of_topic(topic))),
    }
    let page = paging.of(&topics).map(|topic| summary(&console, &image, &sizes, topic));
    Ok(Json(json!({ "total": topics.len(), "topics": Vec::from_iter(page), "problems": sizes.problems })))
}

fn summary(console: &Console, image: &Image, sizes: &Sizes, topic: &Topic) -> Value {
    let config = console.config.topic_config(image, topic);
    json!({
        "name": topic.name,
        "id": topic.id.to_string(),
        "internal": topic.is_internal(),
        "partitions": topic.partitions.len(),
        "replication_factor": topic.partitions.iter().map(|it| it.target().len()).max(),
        "min_insync_replicas": config.min_insync_replicas,
        "compacted": config.compact,
        "retention_ms": config.retention_ms.filter(|_| config.delete),
        "retention_bytes": config.retention_bytes.filter(|_| config.delete),
        "size_bytes": sizes.of_topic(topic),
        "unhealthy": console.conditions(image, topic).collect::<Troubles>(),
    })
}

pub(super) async fn describe(State(console): State<Arc<Console>>, name: TopicName) -> Answer {
    let image = console.image()?;
    let topic = find_topic(&image, name)?;
    let sizes = console.sizes(&image).await;
    let mut described = summary(&console, &image, &sizes, topic);
    described["configs"] =
        topic_entries(&topic.settings, console.config.layers(&image)).map(setting).collect();
    described["problems"] = json!(sizes.problems);
    Ok(Json(described))
}

fn setting(entry: Entry) -> Value {
    let source = match entry.source() {
        Source::Topic | Source::Group => "topic",
        Source::DynamicBroker | Source::Static => "broker",
        Source::DynamicDefault => "cluster",
        Source::Default => "default",
    };
    let (doc, has_effect) = entry.key.map(|key| (key.doc, key.has_effect())).unzip();
    let value = entry.value.as_ref().filter(|_| !entry.is_secret());
    json!({ "name": entry.name, "value": value, "source": source, "doc": doc, "has_effect": has_effect })
}

pub(super) async fn partitions(
    State(console): State<Arc<Console>>,
    name: TopicName,
    paging: Params<Paging>,
) -> Answer {
    let (image, paging) = (console.image()?, Paging::read(paging)?);
    let topic = find_topic(&image, name)?;
    let page = Vec::from_iter(paging.of(topic.partitions_with_ids().zip(console.conditions(&image, topic))));
    let ids = Vec::from_iter(page.iter().map(|&((id, _), _)| id));
    let (mut problems, mut repeated) = (Problems::default(), Problems::default());
    let (sizes, starts, ends) = tokio::join!(
        console.sizes(&image),
        console.offsets(&image, ids.clone(), EARLIEST, &mut repeated),
        console.offsets(&image, ids, LATEST, &mut problems),
    );
    let page = page.into_iter().map(|((id, partition), condition)| {
        let mut row = placement(topic, id.index, partition, condition);
        row["size_bytes"] = sizes.of_partition(id, partition).into();
        row["start_offset"] = starts.get(&id).copied().into();
        row["end_offset"] = ends.get(&id).copied().into();
        row
    });
    Ok(Json(
        json!({ "total": topic.partitions.len(), "partitions": Vec::from_iter(page), "problems": problems }),
    ))
}
