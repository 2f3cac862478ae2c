//! AlterUserScramCredentials. The client sends a salted password, and only keys made from that are stored. All of
//! a user's changes happen, or none. Connections that have logged in stay so.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use shardlog_cluster::access::Operation;
use shardlog_cluster::{AccessChange, Mode, Refusal};
use shardlog_security::scram::{Credential, Hash, ITERATIONS};
use shardlog_wire::ErrorCode::{DuplicateResource, UnacceptableCredential, UnsupportedSaslMechanism};
use shardlog_wire::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use shardlog_wire::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use shardlog_wire::messages::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse};

use super::Context;
use super::reply::{ask_about_valid, status};
use crate::security::On;

/// Of a name, a salt and a salted password.
const MAX_BYTES: usize = 1024;

type Edits = BTreeMap<Hash, Option<Credential>>;

pub async fn handle(
    cx: &Context,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let allowed = cx.rights.require(Operation::Alter, On::Cluster);
    let deletions = request.deletions.iter().map(|it| (&it.name, it.mechanism, None));
    let upsertions = request.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it)));
    let mut by_user = IndexMap::new();
    for (name, mechanism, new) in deletions.chain(upsertions) {
        let so_far = by_user.entry(name).or_insert_with(|| allowed.clone().map(|()| Edits::new()));
        if let Ok(edits) = so_far
            && let Err(refusal) = add(edits, name, mechanism, new)
        {
            *so_far = Err(refusal);
        }
    }
    let names = Vec::from_iter(by_user.keys().copied());
    let checked = by_user.into_iter().map(|(name, edits)| Ok(AccessChange::User(name.to_string(), edits?)));
    let alter = async |valid| cx.controller.alter_access(valid, Mode::Commit).await;
    let outcomes = ask_about_valid(checked.collect(), alter).await;
    let changed = names.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
    cx.audit("changed the credentials of", changed.map(|(name, _)| format!("{:?}", name.as_str())));
    let results = names.into_iter().zip(outcomes).map(|(name, outcome)| {
        let (code, message) = status(&outcome);
        let result = AlterUserScramCredentialsResult::default().with_user(name.clone());
        result.with_error_code(code).with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn add(
    edits: &mut Edits,
    name: &str,
    mechanism: i8,
    new: Option<&ScramCredentialUpsertion>,
) -> Result<(), Refusal> {
    let unacceptable = |why: &str| Err(Refusal::new(UnacceptableCredential, why));
    if name.is_empty() {
        return unacceptable("Username must not be empty");
    }
    let hash = Hash::from_wire(mechanism)
        .ok_or_else(|| Refusal::new(UnsupportedSaslMechanism, "Unknown SCRAM mechanism"))?;
    let credential = match new {
        None => None,
        Some(it) if it.iterations < *ITERATIONS.start() => return unacceptable("Too few iterations"),
        Some(it) if it.iterations > *ITERATIONS.end() => return unacceptable("Too many iterations"),
        Some(it)
            if [name.len(), it.salt.len(), it.salted_password.len()]
                .iter()
                .any(|it| !(1..=MAX_BYTES).contains(it)) =>
        {
            return unacceptable(&format!(
                "A name, a salt and a salted password have 1 to {MAX_BYTES} bytes."
            ));
        }
        Some(it) => {
            Some(Credential::from_salted_password(hash, &it.salt, &it.salted_password, it.iterations))
        }
    };
    match edits.insert(hash, credential) {
        Some(_) => Err(Refusal::new(
            DuplicateResource,
            "A user credential cannot be altered twice in the same request",
        )),
        None => Ok(()),
    }
}
