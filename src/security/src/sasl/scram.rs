//! The server's two steps of SCRAM (RFC 5802).
//!
//! An unknown user gets a made-up salt, and fails where a wrong password would.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use super::{LoginError, Step, split_gs2};
use crate::scram::{Credential, Hash, ITERATIONS, SALT_BYTES, nonce, unescape_name, xor};
use crate::{quoted, random_bytes};

type Find<'a> = &'a dyn Fn(&str, Hash) -> Option<Credential>;

/// A login whose client has been sent the salt.
pub(super) struct Challenged {
    hash: Hash,
    user: String,
    gs2_header: String,
    nonce: String,
    /// The two messages so far, as the proofs cover them.
    transcript: String,
}

impl Challenged {
    pub fn start(hash: Hash, message: &str, find: Find<'_>) -> Result<(Self, String), LoginError> {
        // The login holds on to the message, and a stranger sent it.
        const LONGEST: usize = 4096;
        let malformed = || LoginError::malformed(hash.mechanism());
        let (acting_as, bare) =
            split_gs2(message).filter(|_| message.len() <= LONGEST).ok_or_else(malformed)?;
        let mut fields = bare.split(',');
        let mut field = |name| fields.next()?.strip_prefix(name).filter(|value| !value.is_empty());
        let user = field("n=").and_then(unescape_name).ok_or_else(malformed)?;
        let client_nonce = field("r=").ok_or_else(malformed)?;
        if fields.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
            return Err(LoginError::open("delegation tokens are not supported"));
        }
        if acting_as.is_some_and(|id| id != user) {
            return Err(LoginError::impersonation());
        }
        let Credential { salt, iterations, .. } = find(&user, hash).unwrap_or(decoy(&user, hash));
        let nonce = format!("{client_nonce}{}", nonce());
        let challenge = format!("r={nonce},s={},i={iterations}", STANDARD.encode(salt));
        let gs2_header = message[..message.len() - bare.len()].to_owned();
        Ok((Self { hash, user, gs2_header, nonce, transcript: format!("{bare},{challenge}") }, challenge))
    }

    pub fn finish(self, message: &str, find: Find<'_>) -> Result<Step, LoginError> {
        let Self { hash, user, .. } = &self;
        let malformed = || LoginError::malformed(hash.mechanism());
        let (unproved, proof) = message.rsplit_once(",p=").ok_or_else(malformed)?;
        let proof = STANDARD.decode(proof).ok().filter(|proof| proof.len() == hash.output_len());
        let proof = proof.ok_or_else(malformed)?;
        let mut fields = unproved.split(',');
        let mut field = |name| fields.next().and_then(|field| field.strip_prefix(name)).ok_or_else(malformed);
        let (binding, nonce) = (field("c=")?, field("r=")?);
        // Some clients give the header `n,,` whatever they sent, and Kafka does not look.
        if binding != STANDARD.encode(&self.gs2_header) && binding != "biws" {
            return Err(malformed());
        }
        // librdkafka before 2.6.1 repeats its own nonce in front.
        if !nonce.ends_with(&self.nonce) {
            return Err(LoginError::open("the client's nonce is not the one it was sent"));
        }

        // Looked up again, so that a password changed or deleted since the challenge no longer counts.
        let known = find(user, *hash);
        let is_known = known.is_some();
        let credential = known.unwrap_or(decoy(user, *hash));
        let signed = format!("{},{unproved}", self.transcript);
        let client_key = xor(&proof, &hash.hmac(&credential.stored_key, signed.as_bytes()));
        let cause = match (is_known, bool::from(hash.digest(&client_key).ct_eq(&credential.stored_key))) {
            (true, true) => {
                let signature = STANDARD.encode(hash.hmac(&credential.server_key, signed.as_bytes()));
                return Ok(Step::Done {
                    reply: format!("v={signature}").into(),
                    user: self.user,
                    expires_ms: None,
                });
            }
            (true, false) => "gave a wrong password".to_owned(),
            (false, _) => format!("has no {} credential", hash.mechanism()),
        };
        Err(LoginError::credentials(hash.mechanism(), format!("user {} {cause}", quoted(user))))
    }
}

/// The same for a name every time, as a real one is. It is made for known users too, to take the same time.
fn decoy(user: &str, hash: Hash) -> Credential {
    static SECRET: LazyLock<[u8; 32]> = LazyLock::new(random_bytes);
    let mut salt = hash.hmac(&*SECRET, user.as_bytes());
    salt.truncate(SALT_BYTES);
    let key = vec![0; hash.output_len()];
    Credential { salt, stored_key: key.clone(), server_key: key, iterations: *ITERATIONS.start() }
}
