//! A Kafka node, broker and KRaft controller in one, on loopback and in a temporary directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tempfile::TempDir;

use crate::{Jvm, Port, Process, tool};

const CLUSTER_ID: &str = "c2hhcmRsb2ctcmVmZXJlbg";
const START_TIMEOUT: Duration = Duration::from_secs(180);

/// How to set up a [`Kafka`].
#[derive(Clone, Debug, Default)]
pub struct Builder {
    jvm: Jvm,
    cpus: Vec<usize>,
    properties: BTreeMap<String, String>,
    /// Each after a comma.
    listeners: String,
}

impl Builder {
    pub fn jvm(mut self, jvm: Jvm) -> Self {
        self.jvm = jvm;
        self
    }

    /// Confines the node to these CPUs.
    pub fn cpus(mut self, cpus: &[usize]) -> Self {
        self.cpus = cpus.to_vec();
        self
    }

    /// Adds a line to `server.properties`, or replaces one.
    pub fn property(mut self, key: &str, value: impl ToString) -> Self {
        self.properties.insert(key.to_owned(), value.to_string());
        self
    }

    /// Adds a listener, such as `SSL://127.0.0.1:9093`, to a cluster of one.
    pub fn listener(mut self, listener: &str) -> Self {
        self.listeners += &format!(",{listener}");
        // With a secured listener, Kafka no longer assumes that the controller's is not.
        let map = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL";
        self.property("listener.security.protocol.map", map)
    }

    /// Starts node 1 of a cluster of one, and waits until it serves clients.
    pub fn start(&self) -> Result<Kafka> {
        Ok(self.start_cluster(1)?.remove(0))
    }

    /// Starts nodes 1 to `size`, and waits until each knows all the others.
    pub fn start_cluster(&self, size: usize) -> Result<Vec<Kafka>> {
        let mut nodes = self.format_cluster(size)?;
        nodes.iter_mut().try_for_each(Kafka::launch)?;
        nodes.iter_mut().try_for_each(Kafka::wait_until_ready)?;
        Ok(nodes)
    }

    /// Prepares a cluster of one for [`Kafka::launch`], so that its start can be timed alone.
    pub fn format(&self) -> Result<Kafka> {
        Ok(self.format_cluster(1)?.remove(0))
    }

    /// Prepares nodes 1 to `cluster_size` for [`Kafka::launch`].
    pub fn format_cluster(&self, cluster_size: usize) -> Result<Vec<Kafka>> {
        let mut nodes = Vec::new();
        for _ in 0..cluster_size {
            nodes.push(Kafka {
                process: None,
                dir: TempDir::with_prefix("kafka-")?,
                port: Port::reserve()?,
                controller_port: Port::reserve()?,
                cluster_size,
                setup: self.clone(),
            });
        }
        let voters: Vec<_> =
            (1..).zip(&nodes).map(|(id, node)| format!("{id}@{}", node.controller_port)).collect();
        (1..).zip(&nodes).try_for_each(|(id, node)| node.format(id, &voters.join(",")))?;
        Ok(nodes)
    }
}

/// A node of Apache Kafka. Dropping it kills the process and deletes its data.
#[derive(Debug)]
pub struct Kafka {
    // First, so that it ends before its directory goes.
    process: Option<Process>,
    dir: TempDir,
    port: Port,
    controller_port: Port,
    cluster_size: usize,
    setup: Builder,
}

impl Kafka {
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// `127.0.0.1:port`, for clients.
    pub fn address(&self) -> String {
        self.port.to_string()
    }

    /// Its `log.dirs`.
    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// The id of the JVM's process, once launched.
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|process| process.id())
    }

    /// The JVM's process, once launched.
    pub fn process(&mut self) -> Option<&mut Process> {
        self.process.as_mut()
    }

    /// The warnings and errors that it has printed.
    pub fn output(&self) -> String {
        fs::read_to_string(self.dir.path().join("output")).unwrap_or_default()
    }

    /// Starts the process without waiting for it. One that is already running is killed first.
    pub fn launch(&mut self) -> Result<()> {
        self.process = None;
        let output = File::options().create(true).append(true).open(self.dir.path().join("output"))?;
        let mut java = self.setup.jvm.command("kafka.Kafka", &self.setup.cpus)?;
        java.arg(self.properties_file()).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        self.process = Some(Process::spawn(java)?);
        Ok(())
    }

    /// Waits until the node's metadata lists every broker of its cluster.
    pub fn wait_until_ready(&mut self) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        while self.brokers_listed().ok() != Some(self.cluster_size) {
            let Some(process) = &mut self.process else { bail!("Kafka has not been launched") };
            if let Some(status) = process.try_wait()? {
                bail!("Kafka ended while starting ({status}):\n{}", self.output());
            }
            ensure!(Instant::now() < deadline, "Kafka is not up after {START_TIMEOUT:?}:\n{}", self.output());
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Asks by hand, so that the reference depends on none of the code that it is compared with.
    fn brokers_listed(&self) -> io::Result<usize> {
        // Length, Metadata v1, correlation id 0, no client id, no topics.
        const REQUEST: [u8; 18] = [0, 0, 0, 14, 0, 3, 0, 1, 0, 0, 0, 0, 0xff, 0xff, 0, 0, 0, 0];
        let mut socket = TcpStream::connect(self.address())?;
        socket.set_read_timeout(Some(Duration::from_secs(5)))?;
        socket.write_all(&REQUEST)?;
        let mut reply = [[0; 4]; 3];
        socket.read_exact(reply.as_flattened_mut())?;
        let [_length, _correlation_id, brokers] = reply;
        Ok(u32::from_be_bytes(brokers) as usize)
    }

    fn properties_file(&self) -> PathBuf {
        self.dir.path().join("server.properties")
    }

    fn format(&self, id: u32, voters: &str) -> Result<()> {
        let (port, controller, replicas) = (&self.port, &self.controller_port, self.cluster_size.min(3));
        let (data, more) = (self.data_dir(), &self.setup.listeners);
        // A broker's session is long, because a loaded machine must not get it fenced.
        let mut text = format!(
            "node.id={id}\n\
             process.roles=broker,controller\n\
             log.dirs={}\n\
             listeners=PLAINTEXT://{port}{more},CONTROLLER://{controller}\n\
             advertised.listeners=PLAINTEXT://{port}{more}\n\
             controller.listener.names=CONTROLLER\n\
             controller.quorum.voters={voters}\n\
             broker.session.timeout.ms=60000\n\
             offsets.topic.replication.factor={replicas}\n\
             transaction.state.log.replication.factor={replicas}\n\
             transaction.state.log.min.isr=1\n",
            data.display()
        );
        // In a properties file, the last line for a key wins.
        text.extend(self.setup.properties.iter().map(|(key, value)| format!("{key}={value}\n")));
        fs::write(self.properties_file(), text)?;

        let storage = tool("kafka.tools.StorageTool")?
            .args(["format", "--cluster-id", CLUSTER_ID, "--config"])
            .arg(self.properties_file())
            .output()?;
        ensure!(
            storage.status.success(),
            "cannot format Kafka's data directory:\n{}{}",
            String::from_utf8_lossy(&storage.stdout),
            String::from_utf8_lossy(&storage.stderr)
        );
        Ok(())
    }
}
