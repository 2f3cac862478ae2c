//! A broker's `/api/shards`: where partitions are, and moving them.

use serde_json::{Value, json};

use crate::{Broker, HttpReply, http};

impl Broker {
    #[track_caller]
    pub fn shards(&self) -> Vec<Value> {
        serde_json::from_str(&self.http_get("/api/shards").body).unwrap()
    }

    /// The shard of each of a topic's partitions that this broker has, in order.
    #[track_caller]
    pub fn homes(&self, topic: &str) -> Vec<usize> {
        let mut homes = Vec::new();
        for (id, shard) in self.shards().iter().enumerate() {
            let own = shard["partitions"].as_array().unwrap().iter().filter(|it| it["topic"] == topic);
            homes.extend(own.map(|it| (it["partition"].as_i64(), id)));
        }
        homes.sort();
        homes.into_iter().map(|(_, shard)| shard).collect()
    }

    /// `headers` are whole lines. A `Host` among them replaces the usual one.
    #[track_caller]
    pub fn http_post(&self, path: &str, headers: &[&str], body: &str) -> HttpReply {
        let headers = [&["Content-Type: application/json"], headers].concat();
        http::exchange_with(&self.http_address(), "POST", path, &headers, body).unwrap()
    }

    /// The same for a GET.
    #[track_caller]
    pub fn http_get_with(&self, path: &str, headers: &[&str]) -> HttpReply {
        http::exchange_with(&self.http_address(), "GET", path, headers, "").unwrap()
    }

    /// Must succeed.
    #[track_caller]
    pub fn move_partition(&self, topic: &str, partition: i32, shard: usize) {
        let wish = json!({ "topic": topic, "partition": partition, "shard": shard });
        let reply = self.http_post("/api/shards/move", &[], &wish.to_string());
        assert_eq!(reply.status, 200, "{}", reply.body);
    }

    /// Moves each partition of a topic, all of which this broker must have, to the next shard.
    #[track_caller]
    pub fn rotate(&self, topic: &str) {
        for (partition, home) in (0..).zip(self.homes(topic)) {
            self.move_partition(topic, partition, (home + 1) % self.shard_count());
        }
    }
}
