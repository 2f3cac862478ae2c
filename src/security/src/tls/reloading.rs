//! A value made from stores on disk, and made again when they change.

use std::sync::{Arc, Mutex};

use super::stores::{KEYSTORE, TRUSTSTORE};
use crate::scram::Hash;
use crate::settings::{Settings, read_file};
use crate::{Properties, Result, SecurityError, lock};

pub(super) struct Reloading<T> {
    build: fn(Settings<'_>) -> Result<T>,
    /// Apart from `source`, so that a reader never waits for a disk.
    current: Mutex<Arc<T>>,
    source: Mutex<Source>,
}

struct Source {
    properties: Properties,
    loaded: Fingerprint,
    reported: Option<SecurityError>,
}

/// Of the contents: times and sizes miss a file swapped behind a link.
type Fingerprint = [Option<Vec<u8>>; 2];

fn fingerprint(properties: &Properties) -> Fingerprint {
    [KEYSTORE, TRUSTSTORE].map(|key| {
        let bytes = read_file(Settings::new(properties).get(key)?).ok()?;
        Some(Hash::Sha256.digest(&bytes))
    })
}

impl<T> Reloading<T> {
    pub fn load(properties: &Properties, build: fn(Settings<'_>) -> Result<T>) -> Result<Self> {
        // Taken first, so that a change while building is seen by the next reload.
        let source =
            Source { properties: properties.clone(), loaded: fingerprint(properties), reported: None };
        let current = Arc::new(build(Settings::new(properties))?);
        Ok(Self { build, current: Mutex::new(current), source: Mutex::new(source) })
    }

    pub fn current(&self) -> Arc<T> {
        lock(&self.current).clone()
    }

    pub fn reload(&self) -> Result<bool> {
        let mut source = lock(&self.source);
        let found = fingerprint(&source.properties);
        if found == source.loaded {
            source.reported = None;
            return Ok(false);
        }
        // Files that failed are tried every time: a certificate may only be early.
        match (self.build)(Settings::new(&source.properties)) {
            Ok(value) => {
                *lock(&self.current) = Arc::new(value);
                (source.loaded, source.reported) = (found, None);
                Ok(true)
            }
            Err(error) if source.reported.as_ref() == Some(&error) => Ok(false),
            Err(error) => Err(source.reported.insert(error).clone()),
        }
    }
}
