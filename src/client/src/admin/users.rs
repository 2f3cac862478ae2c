//! The users that log in with SCRAM.

pub use shardlog_security::scram::Hash as ScramHash;
use shardlog_security::{random_bytes, scram};
use shardlog_wire::Malformed;
use shardlog_wire::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use shardlog_wire::messages::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};

use super::Admin;
use crate::config::require;
use crate::error::{check, omitted};
use crate::{Result, text};

const SALT_BYTES: usize = 32;

/// What is known in public of a user's password. A user has at most one for each hash.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct ScramCredential {
    pub user: String,
    pub hash: ScramHash,
    /// From 4,096 to 16,384.
    pub iterations: i32,
}

impl ScramCredential {
    /// With the fewest iterations, as Kafka's tools have it.
    pub fn new(user: impl Into<String>, hash: ScramHash) -> Self {
        Self { user: user.into(), hash, iterations: *scram::ITERATIONS.start() }
    }
}

impl Admin {
    /// Those of all users, in order.
    pub async fn list_scram_credentials(&self) -> Result<Vec<ScramCredential>> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        let asked = self.ask_controller("listing users", &request, 0, |response| {
            check(response.error_code, response.error_message.as_ref(), "the users").map(|()| response)
        });
        let mut credentials = Vec::new();
        for result in asked.await?.results {
            let user = result.user.as_str();
            check(result.error_code, result.error_message.as_ref(), format_args!("user {user:?}"))?;
            for info in &result.credential_infos {
                let unknown = || Malformed::new(format!("the SCRAM mechanism {} is unknown", info.mechanism));
                let hash = ScramHash::from_wire(info.mechanism).ok_or_else(unknown)?;
                credentials.push(ScramCredential {
                    user: user.to_owned(),
                    hash,
                    iterations: info.iterations,
                });
            }
        }
        credentials.sort();
        Ok(credentials)
    }

    /// Gives a user a password, or another one. The broker gets it salted and hashed, which takes some milliseconds.
    pub async fn set_scram_credential(&self, credential: &ScramCredential, password: &str) -> Result<()> {
        let &ScramCredential { ref user, hash, iterations } = credential;
        let (least, most) = scram::ITERATIONS.into_inner();
        require(
            scram::ITERATIONS.contains(&iterations),
            format_args!("iterations must be from {least} to {most}"),
        )?;
        require(!password.is_empty(), "a password cannot be empty")?;
        let salt = random_bytes::<SALT_BYTES>();
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(text(user))
            .with_mechanism(hash.to_wire())
            .with_iterations(iterations)
            .with_salt(salt.to_vec().into())
            .with_salted_password(scram::salted_password(hash, password, &salt, iterations).into());
        self.alter_user(user, AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]))
            .await
    }

    /// Connections that have logged in with it stay open until they must log in again.
    pub async fn delete_scram_credential(&self, user: &str, hash: ScramHash) -> Result<()> {
        let deletion =
            ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(hash.to_wire());
        self.alter_user(user, AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]))
            .await
    }

    async fn alter_user(&self, user: &str, request: AlterUserScramCredentialsRequest) -> Result<()> {
        let subject = format!("user {user:?}");
        self.ask_controller("changing a user", &request, 0, |response| {
            let result = response.results.first().ok_or_else(|| omitted(&subject))?;
            check(result.error_code, result.error_message.as_ref(), &subject)
        })
        .await
    }
}
