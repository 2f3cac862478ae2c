//! What a request costs the built binary, in allocations and system calls. These are counts and not
//! timings, so they hold on a busy machine. `--nocapture` prints them.
//!
//! A preloaded library counts the allocations, and ptrace the system calls. Each burst is one write
//! to a broker that has gone to sleep, so that it gathers the same requests however slow it is. The
//! counts therefore include one waking and one going to sleep for each burst.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::{fs, thread};

use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use shardlog_harness::{Batch, Broker, Connection, Process, Topic, request, wait_until};

const PARTITIONS: i32 = 4;
const WINDOWS: usize = 8;
const BURSTS_PER_WINDOW: usize = 8;

/// For each request.
#[derive(Clone, Copy, Debug)]
struct Cost {
    allocations: f64,
    allocated_bytes: f64,
    system_calls: f64,
}

struct Counted {
    connection: Connection,
    topic: Topic,
    /// A thread stops on entering a system call, and on leaving it.
    stops: Arc<AtomicU64>,
    process: Process,
    broker: Broker,
}

impl Counted {
    fn start(shards: usize) -> Counted {
        Self::start_in("buffered", shards)
    }

    fn start_in(io_mode: &str, shards: usize) -> Counted {
        let mut broker = Broker::stopped();
        broker.set("shard.count", shards).set("log.io.mode", io_mode);
        fs::write(broker.dir().join("counts"), [0; 16]).unwrap();
        let process = broker.launch_preloaded(include_str!("hot_path.c"));
        let (mut connection, stops) = (broker.connect(), Arc::default());
        let topic = connection.create_topic("hot", PARTITIONS, &[]);
        // The main thread only waits for the others, and tracing it would hide its exit from `process`.
        let threads = process.threads("comm").filter(|(id, _)| id.as_raw() as u32 != process.id());
        threads.for_each(|(id, _)| trace(id, Arc::clone(&stops)));
        let counted = Counted { connection, topic, stops, process, broker };
        assert!(counted.totals()[0] > 1000.0, "the broker's allocations are not being counted");
        counted
    }

    fn totals(&self) -> [f64; 3] {
        let counts = fs::read(self.broker.dir().join("counts")).unwrap();
        let count = |at: usize| u64::from_ne_bytes(counts[at..at + 8].try_into().unwrap()) as f64;
        [count(0), count(8), self.stops.load(Ordering::Relaxed) as f64 / 2.0]
    }

    /// The least of several windows: the first grow buffers, and others meet the broker's timers.
    fn cost(&mut self, requests: usize, mut burst: impl FnMut(&mut Connection, &Topic)) -> Cost {
        let mut least = [f64::INFINITY; 3];
        for _ in 0..WINDOWS {
            let before = self.totals();
            for _ in 0..BURSTS_PER_WINDOW {
                burst(&mut self.connection, &self.topic);
                wait_until("the broker to sleep", || {
                    self.process.threads("status").all(|(_, status)| status.contains("State:\tS"))
                });
            }
            for ((least, before), after) in least.iter_mut().zip(before).zip(self.totals()) {
                *least = least.min((after - before) / (BURSTS_PER_WINDOW * requests) as f64);
            }
        }
        let [allocations, allocated_bytes, system_calls] = least;
        assert!(system_calls > 0.0, "the broker's system calls are not being counted");
        Cost { allocations, allocated_bytes, system_calls }
    }

    /// Bursts of `requests`, each with one record for the next partition.
    fn produce(&mut self, requests: usize, record_bytes: usize) -> Cost {
        let (batch, mut partitions) = (Batch::of([vec![7; record_bytes]]).encode(), (0..PARTITIONS).cycle());
        self.cost(requests, |connection, topic| {
            let frame =
                |partition| connection.frame(9, &request::produce(topic, [(partition, batch.clone())]));
            let (frames, replies): (Vec<_>, Vec<_>) = partitions.by_ref().take(requests).map(frame).unzip();
            connection.send_bytes(&frames.concat());
            for pending in replies {
                assert_eq!(connection.receive(pending).responses[0].partition_responses[0].error_code, 0);
            }
        })
    }
}

/// Counts a thread's stops from now until it ends.
fn trace(id: Pid, stops: Arc<AtomicU64>) {
    let (attached, wait) = mpsc::channel();
    thread::spawn(move || {
        let seized =
            ptrace::seize(id, ptrace::Options::PTRACE_O_TRACESYSGOOD).and_then(|()| ptrace::interrupt(id));
        attached.send(seized).unwrap();
        loop {
            let signal = match waitpid(id, Some(WaitPidFlag::__WALL)) {
                Ok(WaitStatus::PtraceSyscall(_)) => {
                    stops.fetch_add(1, Ordering::Relaxed);
                    None
                }
                Ok(WaitStatus::PtraceEvent(..)) => None,
                Ok(WaitStatus::Stopped(_, signal)) => Some(signal),
                _ => return,
            };
            // This fails if the thread has just been killed, which the next wait tells.
            let _ = ptrace::syscall(id, signal);
        }
    });
    match wait.recv().unwrap() {
        // A thread of the start-up, which has ended since it was listed.
        Ok(()) | Err(nix::Error::ESRCH) => {}
        Err(error) => panic!("cannot trace the broker ({error}); the tests must be allowed to use ptrace"),
    }
}

#[track_caller]
fn check(what: &str, cost: Cost, budget: Cost) {
    println!("{what}: {cost:.2?}");
    let within = cost.allocations <= budget.allocations
        && cost.allocated_bytes <= budget.allocated_bytes
        && cost.system_calls <= budget.system_calls;
    assert!(within, "{what} costs {cost:.2?}, and its budget is {budget:?}");
}

#[test]
fn pipelined_small_requests_share_allocations_and_system_calls() {
    let budget = Cost { allocations: 0.1, allocated_bytes: 400.0, system_calls: 0.2 };
    check("one of 64 small requests, on one shard", Counted::start(1).produce(64, 100), budget);
    // Half of them cross to the other shard.
    let budget = Cost { allocations: 0.6, allocated_bytes: 800.0, system_calls: 0.45 };
    check("one of 64 small requests, on two shards", Counted::start(2).produce(64, 100), budget);
}

#[test]
fn with_direct_io_they_share_their_writes_too() {
    let budget = Cost { allocations: 0.7, allocated_bytes: 1_600.0, system_calls: 0.35 };
    check(
        "one of 64 small requests, with direct I/O",
        Counted::start_in("direct", 1).produce(64, 100),
        budget,
    );
}

#[test]
fn a_lone_small_request_is_cheap() {
    let budget = Cost { allocations: 5.0, allocated_bytes: 1_000.0, system_calls: 7.0 };
    check("a lone small request", Counted::start(1).produce(1, 100), budget);
}

#[test]
fn a_large_batch_needs_no_memory_of_its_own() {
    let budget = Cost { allocations: 6.0, allocated_bytes: 2_000.0, system_calls: 14.0 };
    check("a request of 256 KiB", Counted::start(1).produce(1, 256 << 10), budget);
}

#[test]
fn a_large_fetch_needs_no_memory_for_its_records() {
    let (mut counted, batch) = (Counted::start(1), Batch::of([vec![7; 64 << 10]]));
    (0..PARTITIONS).for_each(|partition| _ = counted.connection.append(&counted.topic, partition, &batch));
    let cost = counted.cost(1, |connection, topic| {
        let reply = connection.call(&request::fetch(topic, (0..PARTITIONS).map(|partition| (partition, 0))));
        let sizes = reply.responses[0].partitions.iter().map(|data| data.records.as_ref().unwrap().len());
        assert!(sizes.sum::<usize>() > 256 << 10);
    });
    let budget = Cost { allocations: 40.0, allocated_bytes: 40_000.0, system_calls: 36.0 };
    check("a fetch of 64 KiB from each of 4 partitions", cost, budget);
}
