//! Made-up `sys` and `proc` trees, laid out as the kernel's documents describe: `cputopology.rst`,
//! `cpufreq.rst`, `irq-affinity.rst`, `scaling.rst`, `sysfs-block`, `proc.rst` and the two on cgroups.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use shardlog_tuning::{CpuChoice, Host, Root, Row, check, cpu_list};
use tempfile::TempDir;

pub const NIC: &str = "sys/devices/pci0000:80/0000:80:01.0/0000:81:00.0";
pub const NVME: &str = "sys/devices/pci0000:00/0000:00:02.0/0000:03:00.0/nvme/nvme0/nvme0n1";
pub const CLOCK: &str = "sys/devices/system/clocksource/clocksource0";

pub struct Machine {
    dir: TempDir,
}

impl Machine {
    pub fn empty() -> Machine {
        Machine { dir: TempDir::new().unwrap() }
    }

    /// As installed: 2 sockets of 8 cores, where CPU `n + 16` is the sibling of `n`. The logs are on an
    /// NVMe disk on node 0. The card is on node 1, and its 4 queues all interrupt CPU 0.
    pub fn two_sockets() -> Machine {
        let machine = Machine::with_cpus(2, 8, 2);
        for cpu in 0..32 {
            let policy = format!("sys/devices/system/cpu/cpufreq/policy{}", cpu % 16);
            machine.set(format!("{policy}/scaling_governor"), "powersave");
            machine.set(format!("{policy}/scaling_available_governors"), "performance powersave");
            machine.link(format!("sys/devices/system/cpu/cpu{cpu}/cpufreq"), policy);
        }
        machine.set(format!("{NIC}/numa_node"), 1).nic("eth0", NIC, 4);
        machine.interrupt(NIC, 99, "mlx5_async0@pci:0000:81:00.0", "0-31", "15");
        for queue in 0..4 {
            machine.interrupt(NIC, 100 + queue, &format!("mlx5_comp{queue}@pci:0000:81:00.0"), "0-31", "0");
        }
        let unplugged = "sys/devices/pci0000:00/0000:00:1c.0";
        machine.set(format!("{unplugged}/numa_node"), 0).nic("eno1", unplugged, 1);
        machine.interrupt(unplugged, 50, "eno1", "0-31", "3").set("sys/class/net/eno1/operstate", "down");

        machine.set("sys/devices/pci0000:00/0000:00:02.0/0000:03:00.0/numa_node", 0);
        machine.disk(NVME, "259:0", 0, "none [mq-deadline] kyber");
        machine
            .set(format!("{NVME}/nvme0n1p1/partition"), 1)
            .link("sys/dev/block/259:1", format!("{NVME}/nvme0n1p1"));
        machine.mount("259:1 / /data rw,noatime shared:9 - xfs /dev/nvme0n1p1 rw,attr2,inode64");
        machine.set("proc/812/comm", "irqbalance").set("proc/sys/kernel/numa_balancing", 1);
        machine
    }

    /// 2 cores, virtio devices, no control of frequency, and a node that the firmware does not name.
    pub fn small_vm() -> Machine {
        let (machine, pci) = (Machine::with_cpus(1, 2, 1), "sys/devices/pci0000:00/0000:00:03.0");
        machine.set(format!("{pci}/numa_node"), -1).nic("eth0", &format!("{pci}/virtio2"), 1);
        for (number, name, cpu) in [(37, "config", "0"), (38, "input.0", "1"), (39, "output.0", "0")] {
            machine.interrupt(pci, number, &format!("virtio2-{name}"), "0-1", cpu);
        }
        machine.disk(
            "sys/devices/pci0000:00/0000:00:02.0/virtio1/block/vda",
            "254:0",
            1,
            "[none] mq-deadline",
        );
        machine.mount("254:0 / /data rw,relatime - ext4 /dev/vda rw,discard");
        machine
    }

    pub fn with_cpus(nodes: usize, cores_per_node: usize, threads: usize) -> Machine {
        let (machine, cores) = (Machine::empty(), nodes * cores_per_node);
        let those = |is: &dyn Fn(usize) -> bool| {
            cpu_list::format(&Vec::from_iter((0..cores * threads).filter(|&cpu| is(cpu))))
        };
        machine.set("sys/devices/system/cpu/online", those(&|_| true));
        for cpu in 0..cores * threads {
            let siblings = those(&|other| other % cores == cpu % cores);
            machine.set(format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"), siblings);
        }
        machine.set("sys/devices/system/node/online", cpu_list::format(&Vec::from_iter(0..nodes)));
        for node in 0..nodes {
            machine.set(
                format!("sys/devices/system/node/node{node}/cpulist"),
                those(&|cpu| cpu % cores / cores_per_node == node),
            );
        }
        for (file, content) in [
            ("proc/1/comm", "systemd"),
            ("proc/meminfo", "MemTotal:       65536000 kB\nMemFree:        60000000 kB"),
            (
                "proc/swaps",
                "Filename\t\tType\t\tSize\t\tUsed\t\tPriority\n/swap.img file\t\t8388604\t\t0\t\t-2",
            ),
            (
                "proc/self/status",
                "Name:\tshardlog\nCpus_allowed:\tffffffff,ffffffff\nCpus_allowed_list:\t0-63",
            ),
            ("proc/self/cgroup", "0::/system.slice/shardlog.service"),
            ("proc/self/mountinfo", "22 1 8:2 / / rw,relatime shared:1 - ext4 /dev/sda2 rw"),
            ("proc/sys/kernel/osrelease", "6.8.0-45-generic"),
            ("proc/sys/kernel/io_uring_disabled", "0"),
            ("proc/sys/net/core/rmem_max", "212992"),
            ("proc/sys/net/core/wmem_max", "212992"),
            ("proc/sys/net/core/somaxconn", "65535"),
            ("proc/sys/net/ipv4/tcp_rmem", "4096 131072 6291456"),
            ("proc/sys/net/ipv4/tcp_wmem", "4096 16384 4194304"),
            ("proc/sys/net/ipv4/tcp_max_syn_backlog", "2048"),
            ("proc/sys/net/ipv4/tcp_slow_start_after_idle", "1"),
            ("proc/sys/vm/dirty_background_bytes", "0"),
            ("proc/sys/vm/dirty_background_ratio", "10"),
            ("proc/sys/vm/dirty_bytes", "0"),
            ("proc/sys/vm/dirty_ratio", "20"),
            ("proc/sys/vm/swappiness", "60"),
            ("sys/devices/virtual/net/lo/operstate", "unknown"),
            ("sys/fs/cgroup/system.slice/shardlog.service/cpu.max", "max 100000"),
            ("sys/kernel/mm/transparent_hugepage/enabled", "[always] madvise never"),
        ] {
            machine.set(file, content);
        }
        machine.link("sys/class/net/lo", "sys/devices/virtual/net/lo").limits("524288", "67108864");
        machine
            .set(format!("{CLOCK}/current_clocksource"), "tsc")
            .set(format!("{CLOCK}/available_clocksource"), "tsc hpet acpi_pm ");
        machine.mount("0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate");
        machine
    }

    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.root().join(file)
    }

    pub fn root(&self) -> Root {
        Root::at(self.dir.path()).unwrap()
    }

    pub fn get(&self, file: impl AsRef<Path>) -> String {
        self.root().text(file).unwrap()
    }

    pub fn set(&self, file: impl AsRef<Path>, content: impl ToString) -> &Self {
        fs::create_dir_all(self.path(&file).parent().unwrap()).unwrap();
        fs::write(self.path(file), content.to_string() + "\n").unwrap();
        self
    }

    pub fn link(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> &Self {
        fs::create_dir_all(self.path(&from).parent().unwrap()).unwrap();
        symlink(self.path(to), self.path(from)).unwrap();
        self
    }

    pub fn mount(&self, line: &str) -> &Self {
        self.set("proc/self/mountinfo", format!("{}\n30 22 {line}", self.get("proc/self/mountinfo")))
    }

    pub fn limits(&self, open_files: &str, locked_bytes: &str) -> &Self {
        let table = format!(
            "Limit                     Soft Limit           Hard Limit           Units\n\
             Max open files            1024                 {open_files:20} files\n\
             Max locked memory         {locked_bytes:20} unlimited            bytes"
        );
        self.set("proc/self/limits", table)
    }

    pub fn nic(&self, name: &str, device: &str, queues: usize) -> &Self {
        let dir = format!("{device}/net/{name}");
        for queue in 0..queues {
            self.set(format!("{dir}/queues/rx-{queue}/rps_cpus"), "00000000");
            self.set(format!("{dir}/queues/tx-{queue}/xps_cpus"), "00000000");
        }
        self.set(format!("{dir}/operstate"), "up")
            .link(format!("{dir}/device"), device)
            .link(format!("sys/class/net/{name}"), dir)
    }

    pub fn interrupt(&self, pci: &str, number: u32, handler: &str, allowed: &str, effective: &str) -> &Self {
        fs::create_dir_all(self.path(format!("proc/irq/{number}/{handler}"))).unwrap();
        self.set(format!("{pci}/msi_irqs/{number}"), "msix")
            .set(format!("proc/irq/{number}/smp_affinity_list"), allowed);
        self.set(format!("proc/irq/{number}/effective_affinity_list"), effective)
    }

    pub fn disk(&self, dir: &str, number: &str, rotational: u8, scheduler: &str) -> &Self {
        self.set(format!("{dir}/queue/rotational"), rotational)
            .set(format!("{dir}/queue/scheduler"), scheduler);
        self.set(format!("{dir}/queue/read_ahead_kb"), 128).link(format!("sys/dev/block/{number}"), dir)
    }

    /// The rows for a broker with this `shard.cpus`, and its logs under `/data`.
    pub fn check(&self, cpus: &str) -> Vec<Row> {
        let choice = CpuChoice::parse(cpus).unwrap_or_default();
        check(&Host::new(self.root(), choice, None, 1, vec!["/data/shardlog".into()]).unwrap())
    }

    #[track_caller]
    pub fn row(&self, cpus: &str, name: &str) -> Row {
        self.check(cpus).into_iter().find(|row| row.name == name).expect(name)
    }

    /// Every file of `sys` and `proc` with its value, which is the chosen one where it offers several.
    pub fn values(&self) -> BTreeMap<PathBuf, String> {
        let (mut values, mut dirs) = (BTreeMap::new(), vec![self.path("sys"), self.path("proc")]);
        while let Some(dir) = dirs.pop() {
            for entry in fs::read_dir(dir).unwrap().flatten() {
                if entry.file_type().unwrap().is_dir() {
                    dirs.push(entry.path());
                } else if entry.file_type().unwrap().is_file() {
                    let text = fs::read_to_string(entry.path()).unwrap();
                    values.insert(
                        entry.path(),
                        text.split(['[', ']']).nth(1).unwrap_or(&text).trim().to_owned(),
                    );
                }
            }
        }
        values
    }
}
