//! What a handler knows of its request's connection, and its way to the rest of the broker.

use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use shardlog_cluster::access::Operation;
use shardlog_cluster::{ControllerHandle, Image};
use shardlog_wire::ErrorCode;
use shardlog_wire::frame::RequestHead;

use crate::config::Config;
use crate::plane::{Route, View};
use crate::security::{Allowance, Identity, On, Rights};
use crate::shard::Shard;
use crate::traffic::Handling;

pub(crate) struct Context {
    pub version: i16,
    pub client_id: String,
    pub rights: Rights,
    pub allowance: Rc<Allowance>,
    listener: usize,
    /// As at start-up.
    pub config: Arc<Config>,
    pub controller: ControllerHandle,
    pub shard: Rc<Shard>,
    pub handling: Handling,
}

impl Context {
    pub fn new(shard: Rc<Shard>, listener: usize, identity: Identity, allowance: Rc<Allowance>) -> Self {
        let (config, controller) = (shard.resources.config.clone(), shard.resources.controller.clone());
        let rights = Rights::new(shard.clone(), identity);
        Self {
            version: 0,
            client_id: String::new(),
            rights,
            allowance,
            listener,
            config,
            controller,
            shard,
            handling: Handling::default(),
        }
    }

    pub fn begin(&mut self, head: &RequestHead) {
        self.version = head.version;
        if self.client_id.as_bytes() != head.client_id {
            self.client_id = String::from_utf8_lossy(head.client_id).into_owned();
        }
    }

    /// The metadata that this shard serves by now.
    pub fn image(&self) -> Arc<Image> {
        self.shard.view().image.clone()
    }

    /// As Java prints an address, which is what tools expect.
    pub fn client_host(&self) -> String {
        format!("/{}", self.rights.identity.address)
    }

    /// Whether what only brokers may ask is served here. Without an authorizer, the listener alone tells them from
    /// clients. With one any will do, so that a running cluster can change its inter-broker listener.
    pub fn serves_brokers(&self) -> bool {
        self.config.security.authorizer.is_some() || self.listener_name() == self.config.inter_broker_listener
    }

    pub fn listener_name(&self) -> &str {
        &self.config.listeners[self.listener].name
    }

    /// Logs a change of who may do what. Of many things, it names the first few.
    pub fn audit(&self, did: &str, things: impl Iterator<Item = impl Display>) {
        let (Identity { principal, address }, mut things) = (&self.rights.identity, things);
        things.by_ref().take(10).for_each(|thing| tracing::info!("{principal:?} at {address} {did} {thing}"));
        if let more @ 1.. = things.count() {
            tracing::info!("{principal:?} at {address} did the same for {more} more");
        }
    }

    /// The error for a name that no topic has. Only a client that could have used the topic learns that.
    pub fn why_unknown(&self, operation: Operation, name: &str) -> ErrorCode {
        self.rights.demand(operation, On::Topic(name)).err().unwrap_or(ErrorCode::UnknownTopicOrPartition)
    }

    /// A topic that the client may do `operation` on.
    pub fn route_for<'a>(
        &self,
        view: &'a View,
        operation: Operation,
        name: &str,
    ) -> Result<&'a Route, ErrorCode> {
        self.rights.demand(operation, On::Topic(name))?;
        view.route(name).map(|route| &**route).ok_or(ErrorCode::UnknownTopicOrPartition)
    }
}
