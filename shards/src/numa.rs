//! Keeps a thread's memory on the NUMA node of its CPU.

use std::ptr::{null, null_mut};

/// The node of the CPU that the calling thread is on; 0 on a machine that has no others.
pub fn current_node() -> usize {
    let mut node: libc::c_uint = 0;
    // SAFETY: the kernel writes one integer to `node`, and nothing for the null pointers.
    unsafe { libc::syscall(libc::SYS_getcpu, null_mut::<libc::c_uint>(), &raw mut node, null_mut::<u8>()) };
    node as usize
}

/// The calling thread's memory policy, if the kernel has such and lets us ask.
fn policy() -> Option<libc::c_int> {
    let mut mode: libc::c_int = 0;
    // SAFETY: the kernel writes one integer to `mode`; there is no mask and no address.
    let status = unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, null_mut::<u8>(), 0usize, 0usize, 0usize)
    };
    (status == 0).then_some(mode)
}

/// Has the calling thread allocate on its own node, and on others only when that is full.
///
/// The default policy begins the same way, but lets automatic NUMA balancing unmap the pages again and
/// again to see who uses them. A policy that the operator chose, as with `numactl`, stays.
pub(crate) fn allocate_locally() {
    if policy() == Some(libc::MPOL_DEFAULT) {
        // SAFETY: this mode takes no mask, so the kernel reads no memory.
        unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_LOCAL, null::<u8>(), 0usize) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::allowed_cpus;
    use crate::mailbox::tests::on_shard;
    use crate::topology::{Root, Topology};

    #[test]
    fn a_shard_allocates_on_the_node_of_its_cpu() {
        let local = policy().map(|mode| if mode == libc::MPOL_DEFAULT { libc::MPOL_LOCAL } else { mode });
        let node = Topology::read(&Root::this_machine()).node_of(allowed_cpus().unwrap()[0]);
        assert_eq!(on_shard(|| async { (policy(), current_node()) }), (local, node));
    }
}
