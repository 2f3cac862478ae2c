//! Stores made by Java's `keytool`, with its defaults.

use std::process::Command;

use shardlog_harness::run;
use tempfile::TempDir;

pub struct Stores(TempDir);

impl Stores {
    pub const PASSWORD: &str = "store-secret";

    pub fn new() -> Self {
        Self(TempDir::with_prefix("keytool-").unwrap())
    }

    /// Makes an authority, and a store that trusts it.
    pub fn truststore(&self) -> String {
        self.keytool("ca.p12", "-genkeypair -alias ca -dname CN=ca -keyalg EC -ext bc:c");
        self.keytool("ca.p12", "-exportcert -alias ca -file ca.der");
        self.keytool("trusted.p12", "-importcert -alias ca -file ca.der -noprompt")
    }

    /// A key with a certificate from the authority of [`Self::truststore`].
    pub fn keystore(&self, name: &str, algorithm: &str) -> String {
        let file = format!("{name}.p12");
        // The signer must be in the same store.
        std::fs::copy(self.0.path().join("ca.p12"), self.0.path().join(&file)).unwrap();
        let subject = format!("-dname CN={name},OU=tests,O=shardlog -ext san=ip:127.0.0.1");
        self.keytool(&file, &format!("-genkeypair -alias {name} -keyalg {algorithm} {subject} -signer ca"));
        self.keytool(&file, "-delete -alias ca")
    }

    pub fn jks(&self) -> String {
        let key = format!("-alias broker -dname CN=broker -keyalg EC -keypass {}", Self::PASSWORD);
        self.keytool("broker.jks", &format!("-genkeypair -storetype JKS {key}"))
    }

    fn keytool(&self, store: &str, args: &str) -> String {
        let mut keytool = Command::new("keytool");
        keytool.current_dir(self.0.path()).args(["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"]);
        run(keytool.args(args.split(' ')).args(["-keystore", store, "-storepass", Self::PASSWORD]), "")
            .success();
        self.0.path().join(store).display().to_string()
    }
}
