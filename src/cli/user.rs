//! `shardlog user`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand, value_parser};
use serde_json::{Value, json};
use shardlog_client::admin::{ScramCredential, ScramHash};
use shardlog_client::blocking::Admin;

use super::args::Connection;
use super::output::Format;
use super::password::PasswordSource;

const EXAMPLES: &str = "\
Examples:
  shardlog user create alice                                  # asks for the password
  shardlog user create billing --mechanism SCRAM-SHA-256 --password-file billing.txt
  shardlog user alter alice < new-password.txt
  shardlog user list --command-config admin.properties
  shardlog user delete alice";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct User {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// Add a user who logs in with SCRAM
    #[command(after_help = EXAMPLES)]
    Create(Credentials),
    /// Change a user's password, or add a mechanism
    #[command(after_help = EXAMPLES)]
    Alter(Credentials),
    /// List the users, with their mechanisms
    #[command(after_help = EXAMPLES)]
    List,
    /// Delete a user's passwords. Its ACLs and quotas stay
    #[command(after_help = EXAMPLES)]
    Delete(Named),
}

#[derive(Args)]
struct Named {
    /// The user's name, without User:
    name: String,
    /// SCRAM-SHA-256 or SCRAM-SHA-512 [default: all that the user has, or both for a new one]
    #[arg(long, value_name = "NAME", value_parser = hash)]
    mechanism: Option<ScramHash>,
}

#[derive(Args)]
struct Credentials {
    #[command(flatten)]
    user: Named,
    /// How often the password is hashed [default: as before, or 4096]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(4096..=16384))]
    iterations: Option<i32>,
    #[command(flatten)]
    password: PasswordSource,
}

const HASHES: [ScramHash; 2] = [ScramHash::Sha256, ScramHash::Sha512];

fn hash(text: &str) -> Result<ScramHash, &'static str> {
    let found = HASHES.into_iter().find(|hash| hash.mechanism().name().eq_ignore_ascii_case(text));
    found.ok_or("expected SCRAM-SHA-256 or SCRAM-SHA-512")
}

impl User {
    pub fn run(self) -> Result<()> {
        let (admin, format) = (self.connection.admin()?, self.format);
        let all = admin.list_scram_credentials()?;
        let (verb, name, changed) = match self.action {
            Action::List => {
                return Ok(format.list(&["user", "mechanism", "iterations"], &rows(&all))?);
            }
            Action::Create(new) => {
                let name = &new.user.name;
                ensure!(
                    all.iter().all(|it| it.user != *name),
                    "user {name:?} exists; change its password with `shardlog user alter`"
                );
                let both = HASHES.map(|hash| ScramCredential::new(name, hash)).into();
                ("Created", name.clone(), new.set(&admin, both)?)
            }
            Action::Alter(new) => ("Altered", new.user.name.clone(), new.set(&admin, new.user.among(all)?)?),
            Action::Delete(user) => {
                let mut held = user.among(all)?;
                held.retain(|it| user.mechanism.is_none_or(|hash| hash == it.hash));
                ensure!(!held.is_empty(), "user {:?} has no password for that mechanism", user.name);
                held.iter().try_for_each(|it| admin.delete_scram_credential(&it.user, it.hash))?;
                ("Deleted", user.name, held)
            }
        };
        let mechanisms = Vec::from_iter(changed.iter().map(|it| it.hash.mechanism().name()));
        let sentence = format!("{verb} user {name} for {}.", mechanisms.join(" and "));
        Ok(format.done(sentence, &json!(rows(&changed)))?)
    }
}

impl Named {
    fn among(&self, mut all: Vec<ScramCredential>) -> Result<Vec<ScramCredential>> {
        all.retain(|it| it.user == self.name);
        ensure!(!all.is_empty(), "there is no user {:?}; `shardlog user list` shows them", self.name);
        Ok(all)
    }
}

impl Credentials {
    /// Sets the password of the mechanism that was named, or else of all `credentials`.
    fn set(&self, admin: &Admin, mut credentials: Vec<ScramCredential>) -> Result<Vec<ScramCredential>> {
        if let Some(hash) = self.user.mechanism {
            let held = credentials.into_iter().find(|it| it.hash == hash);
            credentials = vec![held.unwrap_or_else(|| ScramCredential::new(&self.user.name, hash))];
        }
        let password = self.password.read()?;
        for credential in &mut credentials {
            credential.iterations = self.iterations.unwrap_or(credential.iterations);
            admin.set_scram_credential(credential, &password)?;
        }
        Ok(credentials)
    }
}

fn rows(credentials: &[ScramCredential]) -> Vec<Value> {
    let row = |it: &ScramCredential| json!({"user": it.user, "mechanism": it.hash.mechanism().name(), "iterations": it.iterations});
    credentials.iter().map(row).collect()
}
