//! Telling a client that came to the wrong broker which is the right one (KIP-951).

use bytes::BufMut;

use crate::primitives::Encoding;
use crate::{BrokerId, LeaderEpoch};

const FLEXIBLE: Encoding = Encoding { flexible: true };

/// A partition's leader, and where the client reaches it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirect {
    pub leader: BrokerId,
    pub epoch: LeaderEpoch,
    pub host: String,
    pub port: u16,
    pub rack: Option<String>,
}

/// The brokers that a response has named so far.
#[derive(Default)]
pub(crate) struct Named(Vec<Redirect>);

impl Named {
    /// Writes a partition's `current_leader`, as the field with this tag.
    pub fn put_leader(&mut self, out: &mut Vec<u8>, tag: u8, to: &Redirect) {
        let size = 9;
        out.extend_from_slice(&[tag, size]);
        out.put_i32(to.leader.0);
        out.put_i32(to.epoch.0);
        FLEXIBLE.no_tags(out);
        if !self.0.iter().any(|known| known.leader == to.leader) {
            self.0.push(to.clone());
        }
    }

    /// Writes a response's tagged fields: its `node_endpoints`, if there are any.
    #[inline]
    pub fn put_endpoints(&self, out: &mut Vec<u8>, encoding: Encoding) {
        if self.0.is_empty() {
            return encoding.no_tags(out);
        }
        let mut field = Vec::new();
        FLEXIBLE.len(&mut field, self.0.len());
        for Redirect { leader, host, port, rack, .. } in &self.0 {
            field.put_i32(leader.0);
            FLEXIBLE.string(&mut field, Some(host.as_bytes()));
            field.put_i32((*port).into());
            FLEXIBLE.string(&mut field, rack.as_deref().map(str::as_bytes));
            FLEXIBLE.no_tags(&mut field);
        }
        FLEXIBLE.tags(out, &[(0, Some(&field))]);
    }
}
