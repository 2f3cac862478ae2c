//! All the ACLs, indexed so that a decision looks only at those that apply. It decides as Kafka's
//! StandardAuthorizer does.

use std::net::IpAddr;
use std::ops::Bound;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync as Map;

use super::acl::WILDCARD;
use super::{Acl, AclFilter, Operation, Pattern, PatternFilter, Permission, ResourceKind};
use crate::record::Digest;

/// The name of the one resource of kind `Cluster`.
pub const CLUSTER_NAME: &str = "kafka-cluster";
const EVERYBODY: &str = "User:*";

/// Those of one resource pattern. Nothing in it is empty.
type ByPrincipal = Map<Arc<str>, Vec<Arc<Acl>>>;
type ByName = Map<Arc<str>, ByPrincipal>;

#[derive(Clone, Debug, Default)]
pub struct Acls {
    by_key: Map<Digest, Arc<Acl>>,
    index: Map<(ResourceKind, Pattern), ByName>,
    /// The same for the same ACLs.
    sum: u128,
}

#[derive(Clone, Copy, Debug)]
pub struct Requester<'a> {
    pub principal: &'a str,
    pub address: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    /// By an ACL.
    Denied,
    /// The resource has ACLs, and none of them decides.
    NotAllowed,
    /// The resource has none.
    Unguarded,
}

impl Acl {
    pub(crate) fn key(&self) -> Digest {
        let Acl { kind, pattern, name, principal, host, operation, permission } = self;
        let codes = [*kind as i8, *pattern as i8, *operation as i8, *permission as i8];
        Digest::of_parts(&(codes, name, principal, host))
    }

    /// What it says of a request by its principal, for its resource.
    fn says(&self, address: IpAddr, wanted: Operation) -> Option<Permission> {
        let covers = [Operation::All, wanted].contains(&self.operation)
            || (self.permission == Permission::Allow && self.operation.implies(wanted));
        (covers && (&*self.host == WILDCARD || self.host.parse() == Ok(address))).then_some(self.permission)
    }
}

fn concerning<'a>(acls: &'a ByPrincipal, who: Requester<'a>) -> impl Iterator<Item = &'a Arc<Acl>> {
    [who.principal, EVERYBODY].into_iter().filter_map(|principal| acls.get(principal)).flatten()
}

/// Those of `prefixes` that `name` starts with. Each step skips all that cannot be.
fn prefixes_of<'a>(prefixes: &'a ByName, name: &'a str) -> impl Iterator<Item = &'a ByPrincipal> {
    let mut rest = name;
    std::iter::from_fn(move || {
        loop {
            let (found, acls) =
                prefixes.range::<str, _>((Bound::Unbounded, Bound::Included(rest))).next_back()?;
            let shared = rest.bytes().zip(found.bytes()).take_while(|(a, b)| a == b).count();
            let is_prefix = shared == found.len();
            // No prefix is empty.
            rest = &rest[..rest.floor_char_boundary(shared.checked_sub(is_prefix.into())?)];
            if is_prefix {
                return Some(acls);
            }
        }
    })
}

impl Acls {
    pub fn len(&self) -> usize {
        self.by_key.size()
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    /// Differs between any two sets of ACLs.
    pub fn fingerprint(&self) -> u128 {
        self.sum
    }

    pub fn decide(&self, who: Requester, operation: Operation, kind: ResourceKind, name: &str) -> Verdict {
        let literal = self.index.get(&(kind, Pattern::Literal)).into_iter();
        let literal =
            literal.flat_map(|names| [name, WILDCARD].into_iter().filter_map(|name| names.get(name)));
        let prefixed = self.index.get(&(kind, Pattern::Prefixed)).into_iter();
        let mut verdict = Verdict::Unguarded;
        for acls in literal.chain(prefixed.flat_map(|prefixes| prefixes_of(prefixes, name))) {
            if verdict == Verdict::Unguarded {
                verdict = Verdict::NotAllowed;
            }
            for permission in concerning(acls, who).filter_map(|acl| acl.says(who.address, operation)) {
                match permission {
                    Permission::Deny => return Verdict::Denied,
                    Permission::Allow => verdict = Verdict::Allowed,
                }
            }
        }
        verdict
    }

    /// Whether an ACL allows it on some resource of a kind, whatever its name.
    pub fn allows_some(&self, who: Requester, operation: Operation, kind: ResourceKind) -> bool {
        let names =
            [Pattern::Literal, Pattern::Prefixed].into_iter().filter_map(|it| self.index.get(&(kind, it)));
        names.flat_map(ByName::values).flat_map(|acls| concerning(acls, who)).any(|acl| {
            // A name that only a denial of all, or of a prefix of the ACL's own name, applies to.
            let example = match acl.pattern {
                Pattern::Literal => acl.name.to_string(),
                Pattern::Prefixed => format!("{}\0", acl.name),
            };
            acl.says(who.address, operation) == Some(Permission::Allow)
                && self.decide(who, operation, kind, &example) == Verdict::Allowed
        })
    }

    /// In the order of their resources.
    pub fn matching<'a>(&'a self, filter: &'a AclFilter) -> impl Iterator<Item = &'a Arc<Acl>> {
        let names = match filter.name.as_deref().filter(|_| filter.pattern != PatternFilter::Applying) {
            Some(name) => (Bound::Included(name), Bound::Included(name)),
            None => (Bound::Unbounded, Bound::Unbounded),
        };
        let resources = self.index.values().flat_map(move |by_name| by_name.range::<str, _>(names));
        resources.flat_map(|(_, acls)| acls.values().flatten()).filter(|acl| filter.matches(acl))
    }

    pub(crate) fn contains(&self, key: Digest) -> bool {
        self.by_key.contains_key(&key)
    }

    pub(crate) fn insert(&mut self, key: Digest, acl: Acl) {
        self.remove(key);
        let acl = Arc::new(acl);
        self.edit(&acl, |same| same.push(acl.clone()));
        self.by_key.insert_mut(key, acl);
        self.sum ^= key.0;
    }

    pub(crate) fn remove(&mut self, key: Digest) {
        if let Some(acl) = self.by_key.get(&key).cloned() {
            self.edit(&acl, |same| same.retain(|other| !Arc::ptr_eq(other, &acl)));
            self.by_key.remove_mut(&key);
            self.sum ^= key.0;
        }
    }

    /// Changes the list of those with the resource pattern and principal of `acl`.
    fn edit(&mut self, acl: &Acl, change: impl FnOnce(&mut Vec<Arc<Acl>>)) {
        edit_entry(&mut self.index, (acl.kind, acl.pattern), ByName::is_empty, |names| {
            edit_entry(names, acl.name.clone(), ByPrincipal::is_empty, |principals| {
                edit_entry(principals, acl.principal.clone(), Vec::is_empty, change)
            })
        });
    }
}

/// Makes the entry if there is none, and drops it if it ends up empty.
fn edit_entry<K: Ord + Clone, V: Clone + Default>(
    map: &mut Map<K, V>,
    key: K,
    is_empty: fn(&V) -> bool,
    change: impl FnOnce(&mut V),
) {
    if !map.contains_key(&key) {
        map.insert_mut(key.clone(), V::default());
    }
    let value = map.get_mut(&key).expect("it was just made if it was missing");
    change(value);
    if is_empty(value) {
        map.remove_mut(&key);
    }
}
