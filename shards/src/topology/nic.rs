//! The network cards that are in use, and where their interrupts go.

use std::path::PathBuf;

use super::{Root, Unreadable};

/// What drivers put in the name of an interrupt that carries no packets.
const MANAGEMENT: [&str; 6] = ["async", "config", "ctrl", "mbx", "mgmnt", "misc"];

#[derive(Clone, Debug)]
pub struct Nic {
    pub name: String,
    /// Its directory under `sys/devices`.
    pub device: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Interrupt {
    pub number: u32,
    /// The CPUs that take it.
    pub cpus: Vec<usize>,
}

impl Nic {
    /// Those with hardware behind them, and not down. A bond or bridge counts through its members.
    pub fn all(root: &Root) -> Result<Vec<Nic>, Unreadable> {
        let in_use = |name: String| {
            let device = root.resolve(format!("sys/class/net/{name}/device")).ok()?;
            let state = root.text(format!("sys/class/net/{name}/operstate"));
            (!state.is_ok_and(|state| state == "down")).then_some(Nic { name, device })
        };
        Ok(root.names("sys/class/net")?.into_iter().filter_map(in_use).collect())
    }

    /// The interrupts of its queues.
    pub fn interrupts(&self, root: &Root) -> Result<Vec<Interrupt>, Unreadable> {
        let numbers: Vec<u32> = match root.inherited(&self.device, "msi_irqs") {
            Ok(dir) => root.names(dir)?.iter().flat_map(|name| name.parse()).collect(),
            Err(_) => vec![root.number(root.inherited(&self.device, "irq")?)?],
        };
        root.names("proc/irq")?;
        let carries_packets = |number: &u32| {
            // Each handler has a directory there. A vector that no queue uses has none.
            let dir = format!("proc/irq/{number}");
            let mut handlers = root.names(&dir).unwrap_or_default().into_iter();
            handlers.any(|name| {
                root.join(&dir).join(&name).is_dir() && !MANAGEMENT.iter().any(|word| name.contains(word))
            })
        };
        numbers.into_iter().filter(carries_packets).map(|number| Interrupt::read(root, number)).collect()
    }
}

impl Interrupt {
    fn read(root: &Root, number: u32) -> Result<Interrupt, Unreadable> {
        let allowed = root.cpus(Self::affinity_file(number))?;
        // The kernel may use just one of the allowed CPUs, and follows a change only at the next interrupt.
        let effective = root.cpus(format!("proc/irq/{number}/effective_affinity_list")).ok();
        let cpus = effective.filter(|cpus| cpus.iter().all(|cpu| allowed.contains(cpu))).unwrap_or(allowed);
        Ok(Interrupt { number, cpus })
    }

    pub fn affinity_file(number: u32) -> String {
        format!("proc/irq/{number}/smp_affinity_list")
    }
}
