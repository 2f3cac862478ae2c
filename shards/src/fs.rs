//! File operations that the standard library lacks. Each says whether a shard may call it.

use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, PosixFadviseAdvice, fcntl, posix_fadvise};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

/// What was written, or seen in the page cache, less long ago is taken to be there still.
pub const STAYS_CACHED: Duration = Duration::from_secs(1);
/// The kernel's limit on the parts of one vectored call.
const MAX_PARTS: usize = 1024;
static PAGE_BYTES: LazyLock<u64> = LazyLock::new(|| crate::host::page_bytes() as u64);

/// Has reads leave the file's access time alone, if this user owns it. Even under `relatime`, a read that follows a
/// write would update the inode, and may wait for the journal to do so.
pub fn without_access_times(file: File) -> File {
    _ = fcntl(&file, FcntlArg::F_GETFL)
        .and_then(|flags| fcntl(&file, FcntlArg::F_SETFL(OFlag::from_bits_retain(flags) | OFlag::O_NOATIME)));
    file
}

/// Writes all of `parts` to the page cache; none of it is durable on return. Shards call this: it
/// waits for the disk only when too much is dirty, which write-behind prevents.
pub fn write_all_at(file: &File, mut parts: &mut [IoSlice<'_>], mut position: u64) -> io::Result<()> {
    IoSlice::advance_slices(&mut parts, 0);
    while !parts.is_empty() {
        match nix::sys::uio::pwritev(file, &parts[..parts.len().min(MAX_PARTS)], position as i64) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => {
                position += written as u64;
                IoSlice::advance_slices(&mut parts, written);
            }
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

/// Fills `into` from the page cache, or fails with `WouldBlock`. Never waits for the disk.
pub fn read_cached_at(file: &File, into: &mut [u8], position: u64) -> io::Result<()> {
    let part = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    // SAFETY: `part` describes `into`, which is ours alone and writable for the whole call.
    let read = unsafe { libc::preadv2(file.as_raw_fd(), &part, 1, position as i64, libc::RWF_NOWAIT) };
    match Errno::result(read) {
        Ok(read) if read as usize == into.len() => Ok(()),
        Err(Errno::EOPNOTSUPP) if fstatfs(file)?.filesystem_type() == TMPFS_MAGIC => {
            file.read_exact_at(into, position)
        }
        Ok(_) | Err(Errno::EAGAIN | Errno::EINTR | Errno::EOPNOTSUPP) => {
            Err(io::ErrorKind::WouldBlock.into())
        }
        Err(errno) => Err(errno.into()),
    }
}

/// Whether a range can be sent without waiting for the disk. Never waits for it itself.
pub fn is_cached(file: &File, position: u64, len: usize) -> bool {
    const SAMPLE_EVERY: usize = 128 << 10;
    let readable = |at| read_cached_at(file, &mut [0], at).is_ok();
    let Some(last) = (len as u64).checked_sub(1).map(|span| position + span) else { return true };
    let pages = last / *PAGE_BYTES - position / *PAGE_BYTES + 1;
    let present = match count_pages(file, position, len) {
        Some(Pages { cached, .. }) => cached >= pages,
        None => (position..last).step_by(SAMPLE_EVERY).all(readable),
    };
    // A page that is still being read counts as present, and the last is the last to arrive.
    present && readable(last)
}

/// How much of a range at most is still to be handed to the disk. Never waits for that.
pub fn dirty_bytes(file: &File, position: u64, len: usize) -> usize {
    // A stacked file system shows no pages at all.
    let pages = count_pages(file, position, len).filter(|pages| pages.cached > 0);
    pages.map_or(len, |pages| len.min((pages.dirty * *PAGE_BYTES) as usize))
}

/// Whether one write to a file in `directory` can get several pages in one piece. Leaves no file behind. Blocks.
pub fn has_large_folios(directory: &Path) -> bool {
    const BYTES: usize = 64 << 10;
    let dirtied_by_one_byte = || {
        let file = File::options().read(true).write(true).custom_flags(libc::O_TMPFILE).open(directory)?;
        // Not zeros, which the allocator may leave untouched: a write from pages that are absent gets small folios.
        file.write_all_at(&vec![1; BYTES], 0)?;
        file.sync_data()?;
        file.write_all_at(&[2], 0)?;
        io::Result::Ok(count_pages(&file, 0, BYTES))
    };
    // Only a yes is certain: anyone's sync can clean the pages before they are counted, and memory may be in pieces.
    (0..8).any(|_| matches!(dirtied_by_one_byte(), Ok(Some(Pages { dirty: 2.., .. }))))
}

struct Pages {
    cached: u64,
    dirty: u64,
}

/// `cachestat(2)`; `None` before Linux 6.5.
fn count_pages(file: &File, position: u64, len: usize) -> Option<Pages> {
    const SYS_CACHESTAT: libc::c_long = 451;
    let (range, mut counts) = ([position, len as u64], [0u64; 5]);
    // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`, two and five 64-bit
    // fields, and outlive the call. Every architecture has this number but MIPS, where it names no call.
    let status =
        unsafe { libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0) };
    (status == 0).then_some(Pages { cached: counts[0], dirty: counts[1] })
}

/// Starts reading a range into the page cache. Blocks while that is started.
///
/// Finding memory for a megabyte can take a millisecond, which a kernel without preemption spends in one go, as it does
/// for its own read-ahead. `in_steps` offers the CPU after each small part. That is slow if a shard always takes it.
pub fn read_ahead(file: &File, position: u64, len: usize, in_steps: bool) {
    let step = if in_steps { 64 << 10 } else { len.max(1) };
    for done in (0..len).step_by(step) {
        let (at, len) = (position as i64 + done as i64, step.min(len - done) as i64);
        // The read that follows reports any error.
        _ = posix_fadvise(file, at, len, PosixFadviseAdvice::POSIX_FADV_WILLNEED);
        if in_steps {
            std::thread::yield_now();
        }
    }
}

/// Brings a range into the page cache without copying it. Blocks.
pub fn load(file: &File, position: u64, len: usize) -> io::Result<()> {
    static SINK: LazyLock<Option<File>> =
        LazyLock::new(|| File::options().write(true).open("/dev/null").ok());
    let sink = SINK.as_ref().ok_or_else(|| io::Error::other("cannot open /dev/null"))?;
    let (mut at, end) = (position as i64, (position + len as u64) as i64);
    while at < end {
        let left = (end - at) as usize;
        match nix::sys::sendfile::sendfile(sink, file, Some(&mut at), left) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

/// Drops a range's clean pages from the page cache. Blocks for as long as that takes.
pub fn evict(file: &File, position: u64, len: usize) -> io::Result<()> {
    Ok(posix_fadvise(file, position as i64, len as i64, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?)
}

/// Makes everything on the file system that holds `file` durable. Blocks.
pub fn sync_file_system(file: &File) -> io::Result<()> {
    Ok(nix::unistd::syncfs(file)?)
}

/// The total and the available bytes of the file system that holds `path`. Blocks.
pub fn space(path: &Path) -> io::Result<(u64, u64)> {
    let stats = nix::sys::statvfs::statvfs(path)?;
    Ok((stats.blocks() * stats.fragment_size(), stats.blocks_available() * stats.fragment_size()))
}

/// The start of a file, mapped read-only. Holds no descriptor.
#[derive(Debug)]
pub struct Mapping(memmap2::Mmap);

impl Mapping {
    /// Maps and reads in the first `len` bytes. Blocks.
    ///
    /// Those bytes must not be changed or cut off while the mapping lives: replace such a file by
    /// renaming another over it. If the disk fails to read back an evicted page, SIGBUS ends the process.
    pub fn new(file: &File, len: usize) -> io::Result<Self> {
        if file.metadata()?.len() < len as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // SAFETY: the file is long enough, and stays so: it lies in a directory that this process
        // has locked, and the process keeps to the rule above.
        unsafe { memmap2::MmapOptions::new().len(len).populate().map(file) }.map(Self)
    }

    /// Whether reading it now would not wait for the disk. Never waits for it itself.
    pub fn is_resident(&self) -> bool {
        let mut pages = [0u8; 1024];
        self.0.chunks(pages.len() * *PAGE_BYTES as usize).all(|chunk| {
            // SAFETY: `chunk` is mapped and starts on a page, and `pages` has a byte for each of its pages.
            let status =
                unsafe { libc::mincore(chunk.as_ptr().cast_mut().cast(), chunk.len(), pages.as_mut_ptr()) };
            status == 0
                && pages[..chunk.len().div_ceil(*PAGE_BYTES as usize)].iter().all(|page| page & 1 == 1)
        })
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_parts_than_one_call_takes_are_all_written_and_then_cached() {
        let file = tempfile::tempfile().unwrap();
        let bytes: Vec<u8> = (0..30_000).map(|i| i as u8).collect();
        write_all_at(&file, &mut bytes.chunks(10).map(IoSlice::new).collect::<Vec<_>>(), 5).unwrap();

        load(&file, 5, bytes.len()).unwrap();
        let mapping = Mapping::new(&file, 30_005).unwrap();
        assert!(mapping.is_resident() && mapping[5..] == bytes);
        assert!(!is_cached(&file, 5, bytes.len() + 1), "past the end");
        assert!(Mapping::new(&file, 30_006).is_err());
    }

    #[test]
    fn reading_ahead_brings_in_all_of_a_range_in_steps_or_at_once() {
        let file = tempfile::tempfile_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        file.write_all_at(&vec![1; 1 << 20], 0).unwrap();
        file.sync_data().unwrap();
        // Unlike `is_cached`, this reads nothing by itself.
        let mapping = Mapping::new(&file, 100_000).unwrap();
        for in_steps in [false, true] {
            evict(&file, 0, 1 << 20).unwrap();
            read_ahead(&file, 5, 99_995, in_steps);
            let arrives = |_| {
                std::thread::sleep(Duration::from_millis(1));
                mapping.is_resident()
            };
            assert!((0..60_000).any(arrives));
        }
    }

    #[test]
    fn a_file_system_that_shows_no_dirty_pages_counts_as_having_no_large_folios() {
        assert!(!has_large_folios(Path::new("/dev/shm")) && !has_large_folios(Path::new("/proc")));
    }

    #[test]
    fn syncs_of_the_file_system_do_not_hide_large_folios() {
        let directory = std::env::current_exe().unwrap().parent().unwrap().to_owned();
        let (alone, handle) = (has_large_folios(&directory), File::open(&directory).unwrap());
        std::thread::scope(|scope| {
            let probing = scope.spawn(|| (0..50).all(|_| has_large_folios(&directory) == alone));
            while !probing.is_finished() {
                sync_file_system(&handle).unwrap();
            }
            assert!(probing.join().unwrap());
        });
    }

    #[test]
    fn the_state_of_the_heap_does_not_hide_large_folios() {
        let directory = std::env::current_exe().unwrap().parent().unwrap().to_owned();
        // Each block ends the used part of the heap a little further into memory that was never touched.
        let probes: Vec<_> = (0..200).map(|_| (vec![1u8; 62 << 10], has_large_folios(&directory))).collect();
        assert!(probes.iter().all(|(_, found)| *found == probes[0].1));
    }

    #[test]
    fn what_has_been_synced_is_not_dirty_where_the_kernel_tells() {
        let file = tempfile::tempfile_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        file.write_all_at(&vec![1; 1 << 20], 0).unwrap();
        file.sync_data().unwrap();
        file.write_all_at(&vec![2; 1 << 20], 1 << 20).unwrap();
        let can_tell = count_pages(&file, 0, 1).is_some_and(|pages| pages.cached > 0);
        assert_eq!(dirty_bytes(&file, 0, 1 << 20), if can_tell { 0 } else { 1 << 20 });
    }
}
