//! A real etcd, on ports and in a directory of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use shardlog_kafka::Port;
use tempfile::TempDir;

use crate::pki::Authority;
use crate::{Process, http, wait_for, wait_until};

/// An etcd cluster. Dropping it kills the members and deletes their data.
pub struct Etcd {
    pub members: Vec<EtcdMember>,
}

pub struct EtcdMember {
    /// First, so that the process ends before its directory and ports are given up.
    process: Option<Process>,
    frozen: bool,
    /// The value of `--initial-cluster`.
    peers: String,
    dir: TempDir,
    port: Port,
    peer_port: Port,
    /// For brokers. The harness goes on using `port`.
    tls_port: Option<Port>,
    flags: Vec<String>,
    has_logins: bool,
}

impl Etcd {
    /// One running member.
    #[track_caller]
    pub fn start() -> Self {
        Self::start_members(1)
    }

    #[track_caller]
    pub fn start_members(count: usize) -> Self {
        let mut etcd = Self::stopped(count);
        etcd.launch();
        etcd
    }

    /// Members whose addresses are known, and at which nothing listens until [`launch`](Self::launch).
    pub fn stopped(count: usize) -> Self {
        let mut members: Vec<_> = (0..count).map(|_| EtcdMember::new()).collect();
        let peers: Vec<_> = members.iter().map(|m| format!("{}=http://{}", m.name(), m.peer_port)).collect();
        members.iter_mut().for_each(|member| member.peers = peers.join(","));
        Self { members }
    }

    /// One running member, whose [`endpoints`](Self::endpoints) is HTTPS. With `--client-cert-auth` among
    /// `flags`, it wants a certificate from `authority`.
    #[track_caller]
    pub fn start_with_tls(authority: &Authority, flags: &[&str]) -> Self {
        let (mut etcd, own) = (Self::stopped(1), authority.issue("etcd"));
        let member = &mut etcd.members[0];
        member.tls_port = Some(Port::reserve().unwrap());
        member.flags = vec![format!("--cert-file={}", own.certificate), format!("--key-file={}", own.key)];
        if flags.contains(&"--client-cert-auth") {
            member.flags.push(format!("--trusted-ca-file={}", authority.truststore()));
        }
        member.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        etcd.launch();
        etcd
    }

    /// Adds a user, with the password `NAME-secret`, who may read and write under `prefix/` alone.
    #[track_caller]
    pub fn add_user(&self, name: &str, prefix: &str) {
        let (key, range_end) = (encode(&format!("{prefix}/")), encode(&format!("{prefix}0")));
        let permission = json!({ "permType": "READWRITE", "key": key, "range_end": range_end });
        self.call("auth/user/add", &json!({ "name": name, "password": format!("{name}-secret") }));
        self.call("auth/role/add", &json!({ "name": name }));
        self.call("auth/role/grant", &json!({ "name": name, "perm": permission }));
        self.call("auth/user/grant", &json!({ "user": name, "role": name }));
    }

    /// From now on only users get in, and the harness is `root`.
    #[track_caller]
    pub fn require_logins(&mut self) {
        self.add_user("root", "/root");
        self.call("auth/enable", &json!({}));
        self.members.iter_mut().for_each(|member| member.has_logins = true);
    }

    /// The one on the `PATH`, or else the one that `tests/install` unpacked.
    #[track_caller]
    pub fn program() -> PathBuf {
        let unpacked = shardlog_kafka::cache_dir().unwrap().join("tests/etcd/usr/bin");
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut places = std::env::split_paths(&path).chain([unpacked]).map(|dir| dir.join("etcd"));
        places.find(|program| program.exists()).expect("etcd is missing: run tests/install")
    }

    /// Starts the members that are not running, and waits until all serve.
    #[track_caller]
    pub fn launch(&mut self) {
        self.members.iter_mut().filter(|member| member.process.is_none()).for_each(EtcdMember::spawn);
        for member in &mut self.members {
            wait_until("etcd to serve", || {
                assert_eq!(member.process().exit_status(), None, "etcd exited while starting");
                member.call("kv/range", &json!({ "key": encode("any") })).is_some()
            });
        }
    }

    /// `kill -9` of every member that runs.
    #[track_caller]
    pub fn kill(&mut self) {
        self.members.iter_mut().filter(|member| member.process.is_some()).for_each(EtcdMember::kill);
    }

    /// Kills every member, and deletes all that they stored.
    #[track_caller]
    pub fn wipe(&mut self) {
        self.kill();
        self.members.iter().for_each(|member| std::fs::remove_dir_all(member.data_dir()).unwrap());
    }

    /// The value for `etcd.endpoints`.
    pub fn endpoints(&self) -> String {
        let endpoint = |m: &EtcdMember| m.tls_url().unwrap_or_else(|| m.address());
        self.members.iter().map(endpoint).collect::<Vec<_>>().join(",")
    }

    /// The index of the member that leads the others.
    #[track_caller]
    pub fn leader(&self) -> usize {
        let leads = |member: &EtcdMember| {
            let status = member.call("maintenance/status", &json!({}));
            status.is_some_and(|status| status["leader"] == status["header"]["member_id"])
        };
        wait_for("etcd to have a leader", || self.members.iter().position(leads))
    }

    /// A call of etcd's JSON API, such as `kv/range`. It is repeated until a member answers it with success.
    #[track_caller]
    pub fn call(&self, method: &str, request: &Value) -> Value {
        wait_for(&format!("etcd to answer {method}"), || {
            self.members.iter().find_map(|member| member.call(method, request))
        })
    }

    /// Every key, with its value.
    #[track_caller]
    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let reply = self.call("kv/range", &json!({ "key": encode("\0"), "range_end": encode("\0") }));
        let decode = |field: &Value| BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).unwrap();
        let pairs = reply["kvs"].as_array().into_iter().flatten();
        pairs.map(|pair| (String::from_utf8(decode(&pair["key"])).unwrap(), decode(&pair["value"]))).collect()
    }

    #[track_caller]
    pub fn put(&self, key: &str, value: &str) {
        self.call("kv/put", &json!({ "key": encode(key), "value": encode(value) }));
    }

    #[track_caller]
    pub fn revision(&self) -> i64 {
        let reply = self.call("kv/range", &json!({ "key": encode("any") }));
        reply["header"]["revision"].as_str().unwrap().parse().unwrap()
    }

    /// Whether the first member, which must be serving, can still be read at a revision.
    pub fn has_revision(&self, revision: i64) -> bool {
        self.members[0].call("kv/range", &json!({ "key": encode("any"), "revision": revision })).is_some()
    }

    /// Drops all history, which ends the watches that lag.
    #[track_caller]
    pub fn compact(&self) {
        self.call("kv/compaction", &json!({ "revision": self.revision() }));
    }
}

impl EtcdMember {
    fn new() -> Self {
        Self {
            process: None,
            frozen: false,
            peers: String::new(),
            dir: TempDir::with_prefix("etcd-").unwrap(),
            port: Port::reserve().unwrap(),
            peer_port: Port::reserve().unwrap(),
            tls_port: None,
            flags: Vec::new(),
            has_logins: false,
        }
    }

    /// `127.0.0.1:port`, for clients.
    pub fn address(&self) -> String {
        self.port.to_string()
    }

    /// While the member is down, a copy of this is a backup.
    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    #[track_caller]
    pub fn kill(&mut self) {
        assert!(self.process.take().is_some(), "{} is not running", self.name());
        self.frozen = false;
    }

    #[track_caller]
    pub fn freeze(&mut self) {
        self.process().freeze();
        self.frozen = true;
    }

    #[track_caller]
    pub fn thaw(&mut self) {
        self.process().thaw();
        self.frozen = false;
    }

    fn tls_url(&self) -> Option<String> {
        self.tls_port.as_ref().map(|port| format!("https://{port}"))
    }

    fn name(&self) -> String {
        format!("etcd-{}", self.port.number())
    }

    #[track_caller]
    fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("etcd is running")
    }

    fn spawn(&mut self) {
        let (clients, peers) = (format!("http://{}", self.port), format!("http://{}", self.peer_port));
        let clients = clients + &self.tls_url().map(|url| format!(",{url}")).unwrap_or_default();
        let mut etcd = Command::new(Etcd::program());
        etcd.args(&self.flags);
        etcd.args(["--name", &self.name(), "--initial-cluster", &self.peers]);
        etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
        etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
        etcd.args(["--logger", "zap", "--log-level", "error", "--data-dir"]).arg(self.data_dir());
        self.process = Some(Process::spawn(&etcd, "").named(self.name()));
    }

    fn call(&self, method: &str, request: &Value) -> Option<Value> {
        if self.frozen {
            return None;
        }
        if !self.has_logins {
            return self.post(method, &[], request);
        }
        let login =
            self.post("auth/authenticate", &[], &json!({ "name": "root", "password": "root-secret" }))?;
        self.post(method, &[&format!("Authorization: {}", login["token"].as_str()?)], request)
    }

    fn post(&self, method: &str, headers: &[&str], request: &Value) -> Option<Value> {
        let path = format!("/v3/{method}");
        let reply = http::exchange_with(&self.address(), "POST", &path, headers, &request.to_string());
        serde_json::from_str(&reply.ok().filter(|reply| reply.status == 200)?.body).ok()
    }
}

fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}
