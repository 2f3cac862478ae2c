//! A tokio runtime on a thread of its own.

use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::{Error, Result};

/// Dropping it drops its tasks before returning, so that a producer has reported what it gave up.
#[derive(Debug)]
pub(super) struct Runtime {
    handle: Handle,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Runtime {
    pub fn start() -> Result<Self> {
        let failed = |error| Error::Invalid(format!("cannot start the client's thread: {error}"));
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let run = move || {
            _ = runtime.block_on(stopped);
            // Does not wait for a name look-up that hangs.
            runtime.shutdown_background();
        };
        let thread = thread::Builder::new().name("shardlog-client".into()).spawn(run).map_err(failed)?;
        Ok(Self { handle, thread: Some((stop, thread)) })
    }

    /// Polls `future` on this thread. Its sockets, timers and tasks are served by the runtime's.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.handle.block_on(future)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
