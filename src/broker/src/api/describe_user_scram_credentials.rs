//! DescribeUserScramCredentials: mechanisms and iterations, never keys. No names means all users.

use indexmap::IndexSet;
use shardlog_cluster::access::{Operation, User};
use shardlog_cluster::repeated;
use shardlog_wire::ErrorCode;
use shardlog_wire::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult as Described,
};
use shardlog_wire::messages::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse};

use super::Context;
use super::reply::{status, text};
use crate::security::On;

pub async fn handle(
    cx: &Context,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let allowed = cx.rights.require(Operation::Describe, On::Cluster);
    let (code, message) = status(&allowed);
    let (image, asked) = (cx.image(), request.users.unwrap_or_default());
    let repeats = repeated(asked.iter().map(|user| &user.name));
    let named = IndexSet::<_>::from_iter(asked.iter().map(|user| &user.name)).into_iter().map(|name| {
        let failed = |code: ErrorCode, why| {
            Described::default()
                .with_user(name.clone())
                .with_error_code(code.code())
                .with_error_message(Some(text(why)))
        };
        match (&allowed, image.user(name)) {
            (Err(refusal), _) => failed(refusal.code, refusal.message.as_str()),
            _ if repeats.contains(name) => failed(ErrorCode::DuplicateResource, "The user is named twice."),
            (_, None) => failed(
                ErrorCode::ResourceNotFound,
                "Attempt to describe a user credential that does not exist",
            ),
            (_, Some(user)) => describe(user),
        }
    });
    let all =
        image.users().take(if asked.is_empty() && allowed.is_ok() { usize::MAX } else { 0 }).map(describe);
    DescribeUserScramCredentialsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(named.chain(all).collect())
}

fn describe(user: &User) -> Described {
    let infos = user.credentials.iter().map(|(hash, credential)| {
        CredentialInfo::default().with_mechanism(hash.to_wire()).with_iterations(credential.iterations)
    });
    Described::default()
        .with_user(text(&user.name))
        .with_error_message(None)
        .with_credential_infos(infos.collect())
}
