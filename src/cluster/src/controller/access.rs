//! Changing ACLs, users and quotas.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shardlog_security::scram::{Credential, Hash};
use shardlog_wire::ErrorCode::{InvalidRequest, PolicyViolation, ResourceNotFound};

use super::{Controller, Refusal};
use crate::access::{Acl, AclFilter, Entity, Measure, Quota, Rate, User};
use crate::record::{Digest, Key};

/// Of ACLs, and of each of the others. Every broker holds them all in memory.
const MAX_OF_A_KIND: usize = 100_000;
/// As in Kafka.
pub const MAX_ACLS_PER_REQUEST: usize = 10_000;

/// The caller has checked the names and values. In an edit, `None` removes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccessChange {
    AddAcl(Acl),
    User(String, BTreeMap<Hash, Option<Credential>>),
    Quota(Entity, BTreeMap<Measure, Option<Rate>>),
}

fn edited<K: Ord + Clone, V: Clone>(
    old: Option<&BTreeMap<K, V>>,
    edits: &BTreeMap<K, Option<V>>,
) -> BTreeMap<K, V> {
    let kept = old.into_iter().flatten().filter(|(key, _)| !edits.contains_key(key));
    let set = edits.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    kept.chain(set).map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Controller<'_> {
    pub fn alter_access(&mut self, changes: &[AccessChange]) -> Vec<Result<(), Refusal>> {
        let (image, mut added) = (&self.view.image, 0);
        let alter = |change: &AccessChange| match change {
            AccessChange::AddAcl(acl) => {
                let key = acl.key();
                if image.acls.contains(key) || self.plan.writes(Key::Acl(key)) {
                    return Ok(());
                }
                self.replace(Key::Acl(key), Some(acl), (image.acls.len(), &mut added))
            }
            AccessChange::User(name, edits) => {
                let old = image.user(name).map(|user| &user.credentials);
                let is_missing = |hash| !old.is_some_and(|old| old.contains_key(hash));
                if edits.iter().any(|(hash, edit)| edit.is_none() && is_missing(hash)) {
                    let why = "Attempt to delete a user credential that does not exist";
                    return Err(Refusal::new(ResourceNotFound, why));
                }
                let user = User { name: name.clone(), credentials: edited(old, edits) };
                let new = Some(&user).filter(|user| !user.credentials.is_empty());
                self.replace(Key::User(Digest::of(name)), new, (image.users.size(), &mut added))
            }
            AccessChange::Quota(entity, edits) => {
                let rates = edited(image.quotas.get(entity).map(|quota| &quota.rates), edits);
                let quota = Quota { entity: entity.clone(), rates };
                let new = Some(&quota).filter(|quota| !quota.rates.is_empty());
                self.replace(Key::Quota(entity.key()), new, (image.quotas.len(), &mut added))
            }
        };
        changes.iter().map(alter).collect()
    }

    /// `count` is that of the key's kind, before the request; `added` is how many that has made.
    fn replace(
        &mut self,
        key: Key,
        new: Option<&impl Serialize>,
        (count, added): (usize, &mut usize),
    ) -> Result<(), Refusal> {
        let exists = self.view.modified(key).0 != 0;
        match new {
            _ if self.plan.writes(key) => {
                return Err(Refusal::new(InvalidRequest, "Each entity must appear at most once."));
            }
            Some(_) if !exists && count + *added >= MAX_OF_A_KIND => {
                return Err(Refusal::new(
                    PolicyViolation,
                    format!("A cluster holds {MAX_OF_A_KIND} at most."),
                ));
            }
            Some(record) => {
                *added += usize::from(!exists);
                self.plan.put(key, record);
            }
            None if exists => self.plan.delete(key),
            None => {}
        }
        Ok(())
    }

    /// What each filter matched. One that fails deletes nothing.
    pub fn delete_acls(&mut self, filters: &[AclFilter]) -> Vec<Result<Vec<Acl>, Refusal>> {
        let (acls, mut room) = (&self.view.image.acls, MAX_ACLS_PER_REQUEST);
        let delete = |filter| {
            let found = Vec::from_iter(acls.matching(filter).take(room + 1).map(|acl| Acl::clone(acl)));
            room = room.checked_sub(found.len()).ok_or_else(|| {
                let why = format!("One request may delete {MAX_ACLS_PER_REQUEST} ACLs. Narrow the filter.");
                Refusal::new(InvalidRequest, why)
            })?;
            for key in found.iter().map(|acl| Key::Acl(acl.key())) {
                if !self.plan.writes(key) {
                    self.plan.delete(key);
                }
            }
            Ok(found)
        };
        filters.iter().map(delete).collect()
    }

    /// Without one, nobody could log in to make the others.
    pub(super) fn make_first_user(&mut self) {
        if let Some(user) = self.policy.first_user.as_ref().filter(|_| self.view.image.users.is_empty()) {
            self.plan.put(Key::User(Digest::of(&user.name)), user);
            self.notices.push(format!("the cluster has no SCRAM users, so {:?} was made", user.name));
        }
    }
}
