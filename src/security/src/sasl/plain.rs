//! PLAIN (RFC 4616), against the `user_NAME="password"` options of the login module.

use std::collections::HashMap;

use subtle::ConstantTimeEq;

use super::{LoginError, Step};
use crate::scram::Hash;
use crate::{Mechanism, Properties, Result, error, quoted};

/// Digests, so that a comparison takes the same time whatever a password's length.
#[derive(Default)]
pub(super) struct Passwords(HashMap<String, Vec<u8>>);

impl Passwords {
    pub fn read(options: Option<Properties>) -> Result<Self> {
        let options = options.ok_or_else(|| {
            error!(
                "PLAIN is enabled without users; set listener.name.NAME.plain.sasl.jaas.config={} required \
                 user_alice=\"her password\";",
                Mechanism::Plain.login_module()
            )
        })?;
        let users = options.iter().filter_map(|(option, password)| {
            Some((option.strip_prefix("user_")?.to_owned(), Hash::Sha256.digest(password.as_bytes())))
        });
        Ok(Self(users.collect()))
    }

    pub fn check(&self, message: &str) -> Result<Step, LoginError> {
        let [acting_as, user, password] = message.splitn(4, '\0').collect::<Vec<_>>()[..] else {
            return Err(LoginError::malformed(Mechanism::Plain));
        };
        if user.is_empty() || password.is_empty() {
            return Err(LoginError::open("the user name or the password is empty"));
        }
        if !acting_as.is_empty() && acting_as != user {
            return Err(LoginError::impersonation());
        }
        let known = self.0.get(user);
        let expected = known.map_or(&[0; 32][..], Vec::as_slice);
        let matches = bool::from(Hash::Sha256.digest(password.as_bytes()).ct_eq(expected));
        let cause = match (known, matches) {
            (Some(_), true) => {
                return Ok(Step::Done { reply: Vec::new(), user: user.to_owned(), expires_ms: None });
            }
            (Some(_), false) => "gave a wrong password",
            (None, _) => "is not in the listener's sasl.jaas.config",
        };
        Err(LoginError::credentials(Mechanism::Plain, format!("user {} {cause}", quoted(user))))
    }
}
