//! The client's steps of SCRAM (RFC 5802).

use std::ops::RangeInclusive;
use std::sync::Mutex;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use crate::scram::{Credential, Hash, ITERATIONS, escape_name, nonce, salted_password, xor};
use crate::{Result, error, lock};

/// Fewer would make the proof easy to crack; many more would let a server hold the thread.
const ACCEPTED_ITERATIONS: RangeInclusive<i32> = *ITERATIONS.start()..=100_000;

pub(super) struct ScramLogin {
    pub hash: Hash,
    user: String,
    password: String,
    /// The last salted password: making one takes milliseconds, and every connection needs the same.
    salted: Mutex<Option<Salted>>,
}

struct Salted {
    salt: Vec<u8>,
    iterations: i32,
    password: Vec<u8>,
}

/// The first message has been sent.
pub(super) struct Opened {
    nonce: String,
    bare: String,
}

/// The proof has been sent, and the server owes this signature.
pub(super) struct Proved(Vec<u8>);

impl ScramLogin {
    pub fn new(hash: Hash, user: String, password: String) -> Self {
        Self { hash, user, password, salted: Mutex::new(None) }
    }

    pub fn open(&self) -> (Opened, String) {
        self.open_with(nonce())
    }

    fn open_with(&self, nonce: String) -> (Opened, String) {
        let bare = format!("n={},r={nonce}", escape_name(&self.user));
        let first = format!("n,,{bare}");
        (Opened { nonce, bare }, first)
    }

    pub fn prove(&self, opened: Opened, challenge: &str) -> Result<(Proved, String)> {
        let hash = self.hash;
        let (nonce, salt, iterations) = parse_challenge(challenge)
            .filter(|(nonce, ..)| nonce.strip_prefix(&opened.nonce).is_some_and(|added| !added.is_empty()))
            .ok_or_else(|| error!("the broker's {} challenge is malformed", hash.mechanism()))?;
        if !ACCEPTED_ITERATIONS.contains(&iterations) {
            return Err(error!(
                "the broker asks for {iterations} SCRAM iterations, outside {ACCEPTED_ITERATIONS:?}; set the \
                 user's password again"
            ));
        }
        let salted = self.salted(&salt, iterations);
        let credential = Credential::from_salted_password(hash, &salt, &salted, iterations);
        let unproved = format!("c=biws,r={nonce}");
        let signed = format!("{},{challenge},{unproved}", opened.bare);
        let proof = xor(&hash.client_key(&salted), &hash.hmac(&credential.stored_key, signed.as_bytes()));
        let owed = hash.hmac(&credential.server_key, signed.as_bytes());
        Ok((Proved(owed), format!("{unproved},p={}", STANDARD.encode(proof))))
    }

    fn salted(&self, salt: &[u8], iterations: i32) -> Vec<u8> {
        if let Some(last) = &*lock(&self.salted)
            && last.salt == salt
            && last.iterations == iterations
        {
            return last.password.clone();
        }
        let password = salted_password(self.hash, &self.password, salt, iterations);
        *lock(&self.salted) = Some(Salted { salt: salt.to_vec(), iterations, password: password.clone() });
        password
    }
}

fn parse_challenge(challenge: &str) -> Option<(&str, Vec<u8>, i32)> {
    let mut fields = challenge.split(',');
    let mut field = |name| fields.next()?.strip_prefix(name);
    Some((field("r=")?, STANDARD.decode(field("s=")?).ok()?, field("i=")?.parse().ok()?))
}

impl Proved {
    pub fn check(self, last: &str) -> Result<()> {
        if last.starts_with("e=") {
            return Err(error!("the broker refused the SCRAM login; check the user name and password"));
        }
        let signature =
            last.split(',').next().and_then(|field| STANDARD.decode(field.strip_prefix("v=")?).ok());
        if !signature.is_some_and(|signature| signature.ct_eq(&self.0).into()) {
            return Err(error!(
                "the broker did not prove that it knows the SCRAM credential; check its address"
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_7677_comes_out() {
        let login = ScramLogin::new(Hash::Sha256, "user".into(), "pencil".into());
        let (opened, first) = login.open_with("rOprNGfwEbeRWgbNEkqO".into());
        assert_eq!(first, "n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        let nonce = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let (proved, last) =
            login.prove(opened, &format!("{nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096")).unwrap();
        assert_eq!(last, format!("c=biws,{nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert!(Proved(proved.0.clone()).check("v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").is_err());
        proved.check("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").unwrap();
    }

    #[test]
    fn a_weak_costly_or_foreign_challenge_gets_no_proof() {
        let login = ScramLogin::new(Hash::Sha256, "user".into(), "pencil".into());
        for challenge in
            ["r=ab,s=AA==,i=1", "r=ab,s=AA==,i=2000000000", "r=xb,s=AA==,i=4096", "r=a,s=AA==,i=4096", ""]
        {
            assert!(login.prove(login.open_with("a".into()).0, challenge).is_err(), "{challenge}");
        }
    }
}
