//! SCRAM credentials (RFC 5802), and the arithmetic that both sides of a login share.
//!
//! As in Kafka, names and passwords are taken as UTF-8, without SASLprep.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use crate::{Mechanism, random_bytes};

/// The iteration counts that a credential may have.
pub const ITERATIONS: RangeInclusive<i32> = 4096..=16384;
pub(crate) const SALT_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Hash {
    #[serde(rename = "SCRAM-SHA-256")]
    Sha256,
    #[serde(rename = "SCRAM-SHA-512")]
    Sha512,
}

impl Hash {
    /// From the number in the SCRAM credential APIs.
    pub fn from_wire(number: i8) -> Option<Self> {
        [Self::Sha256, Self::Sha512].into_iter().find(|hash| hash.to_wire() == number)
    }

    pub fn to_wire(self) -> i8 {
        match self {
            Self::Sha256 => 1,
            Self::Sha512 => 2,
        }
    }

    pub fn mechanism(self) -> Mechanism {
        match self {
            Self::Sha256 => Mechanism::ScramSha256,
            Self::Sha512 => Mechanism::ScramSha512,
        }
    }

    /// The length of a salted password, and of each key.
    pub fn output_len(self) -> usize {
        self.algorithm().digest_algorithm().output_len()
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    pub(crate) fn hmac(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithm(), key), message).as_ref().to_vec()
    }

    pub(crate) fn digest(self, message: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithm().digest_algorithm(), message).as_ref().to_vec()
    }

    pub(crate) fn client_key(self, salted: &[u8]) -> Vec<u8> {
        self.hmac(salted, b"Client Key")
    }
}

/// What a broker keeps of a password: enough to check a login, not to make one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    #[serde(with = "as_base64")]
    pub salt: Vec<u8>,
    #[serde(with = "as_base64")]
    pub stored_key: Vec<u8>,
    #[serde(with = "as_base64")]
    pub server_key: Vec<u8>,
    pub iterations: i32,
}

impl Credential {
    pub fn from_salted_password(hash: Hash, salt: &[u8], salted: &[u8], iterations: i32) -> Self {
        Self {
            salt: salt.to_vec(),
            stored_key: hash.digest(&hash.client_key(salted)),
            server_key: hash.hmac(salted, b"Server Key"),
            iterations,
        }
    }

    /// Draws a salt.
    pub fn from_password(hash: Hash, password: &str, iterations: i32) -> Self {
        let salt = random_bytes::<SALT_BYTES>();
        Self::from_salted_password(
            hash,
            &salt,
            &salted_password(hash, password, &salt, iterations),
            iterations,
        )
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("iterations", &self.iterations).finish_non_exhaustive()
    }
}

/// Takes a millisecond or more, by design. A count below 1 is taken as 1.
pub fn salted_password(hash: Hash, password: &str, salt: &[u8], iterations: i32) -> Vec<u8> {
    let algorithm = match hash {
        Hash::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
        Hash::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
    };
    let iterations = u32::try_from(iterations).ok().and_then(NonZeroU32::new).unwrap_or(NonZeroU32::MIN);
    let mut salted = vec![0; hash.output_len()];
    pbkdf2::derive(algorithm, iterations, salt, password.as_bytes(), &mut salted);
    salted
}

pub(crate) fn nonce() -> String {
    URL_SAFE_NO_PAD.encode(random_bytes::<24>())
}

pub(crate) fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

pub(crate) fn escape_name(name: &str) -> String {
    name.replace('=', "=3D").replace(',', "=2C")
}

pub(crate) fn unescape_name(escaped: &str) -> Option<String> {
    let name = escaped.replace("=2C", ",").replace("=3D", "=");
    (escape_name(&name) == escaped).then_some(name)
}

mod as_base64 {
    use serde::{Deserializer, Serializer, de};

    use super::{Deserialize, Engine, STANDARD};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(|_| de::Error::custom("not base64"))
    }
}
