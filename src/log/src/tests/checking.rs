use super::*;

impl Rig {
    pub(super) fn check_all(&self) -> Result<(), Error> {
        let mut from = self.log.start();
        while let Some(mut check) = self.log.check(from) {
            from = check.end();
            while let Some(rest) = check.step(500, || ())? {
                check = rest;
            }
        }
        Ok(())
    }
}

#[test]
fn a_check_finds_a_flipped_bit_anywhere_but_in_a_leader_epoch() {
    let mut rig = Rig::new(small_segments());
    rig.fill(5);
    let (path, size) = (rig.disk.paths(".log").remove(0), rig.log.size() as usize);
    for at in (0..size).filter(|at| !(12..16).contains(&(at % (size / 5)))) {
        rig.disk.tamper(&path, |bytes| bytes[at] ^= 1);
        assert!(matches!(rig.check_all(), Err(Error::Damaged { .. })), "byte {at}");
        rig.disk.tamper(&path, |bytes| bytes[at] ^= 1);
    }
    rig.check_all().unwrap();
}

#[test]
fn a_cut_under_a_check_is_no_damage() {
    let mut rig = Rig::new(small_segments());
    rig.fill(10);
    let check = rig.log.check(Offset(0)).unwrap();
    rig.truncate(5).unwrap();
    assert!(matches!(check.step(u64::MAX, || ()), Err(Error::Retired)));
}

#[test]
fn no_checkpoint_or_sync_succeeds_in_a_barred_directory() {
    let mut rig = Rig::new(small_segments());
    rig.fill(10);
    let planned = rig.log.checkpoint(false);
    rig.log.directory.storage.bar(Path::new("/data"));
    assert!(rig.save(planned).is_err() && rig.log.flush().run().is_err());
    assert_eq!((rig.log.synced(), rig.disk.paths(".checkpoint").len()), (Offset(0), 0));
}
