//! An input is a broker's properties file. What is wrong with it is said in one line.
#![no_main]

use shardlog_broker::config::{Config, ConfigError, properties};

/// Keys with these have the broker open a file or ask another host.
const OUTSIDE: [&str; 3] = ["location", "url", "ip.overrides"];

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(mut settings) = properties::parse(file) else { return };
    settings.retain(|key, _| !OUTSIDE.iter().any(|part| key.contains(part)));
    match Config::new(settings) {
        Ok(config) => _ = config.ignored_keys(),
        Err(error) => assert!(!ConfigError::Invalid(error).to_string().contains('\n')),
    }
});
