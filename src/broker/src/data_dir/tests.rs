use super::*;

struct Disk(tempfile::TempDir);

impl Disk {
    fn new() -> Disk {
        Disk(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// What a start does, with the cluster id as the store's whole content.
    fn start(&self, names: &[&str]) -> Result<PathBuf, Fault> {
        let paths: Vec<_> = names.iter().map(|name| self.path(name)).collect();
        let mut dirs =
            DataDirs::open(&paths, BrokerId(1), Metadata::Embedded).map_err(|error| error.fault)?;
        let stored = fs::read_to_string(dirs.store_path()).unwrap_or_default();
        dirs.check_cluster(&stored).map_err(|error| error.fault)?;
        let cluster_id = if stored.is_empty() { names[0].to_owned() } else { stored };
        fs::write(dirs.store_path(), &cluster_id)?;
        dirs.claim(&cluster_id, Metadata::Embedded).map_err(|error| error.fault)?;
        Ok(dirs.store_path())
    }
}

#[test]
fn directories_may_be_added_and_reordered_but_not_lost() {
    let disk = Disk::new();
    for names in [&["a"][..], &["deep/b", "a"], &["a", "deep/b"]] {
        assert_eq!(disk.start(names).unwrap(), disk.path("a/metadata.redb"));
    }
    assert!(matches!(disk.start(&["a", "unmounted"]), Err(Fault::DirectoryLost { had: 2, found: 1 })));
    assert!(matches!(disk.start(&["deep/b"]), Err(Fault::StoreLost)));

    let identity = disk.path("a/shardlog.properties");
    fs::write(&identity, fs::read_to_string(&identity).unwrap().replace("directories=2", "directories=1"))
        .unwrap();
    disk.start(&["a"]).unwrap();
}

#[test]
fn directories_of_two_clusters_do_not_mix() {
    let disk = Disk::new();
    disk.start(&["a"]).unwrap();
    disk.start(&["b", "c"]).unwrap();
    assert!(matches!(disk.start(&["a", "b"]), Err(Fault::SecondStore)));
    assert!(matches!(disk.start(&["a", "c"]), Err(Fault::OtherCluster { .. })));
}

#[test]
fn one_directory_cannot_be_listed_twice_or_inside_another() {
    for names in [["a", "a/../a"], ["a", "a/b"], ["a/b", "a"]] {
        assert!(matches!(Disk::new().start(&names), Err(Fault::Overlaps(_))), "{names:?}");
    }
}

#[test]
fn a_first_start_that_was_cut_short_begins_again() {
    let disk = Disk::new();
    fs::create_dir_all(disk.path("a/lost+found")).unwrap();
    fs::write(disk.path("a/metadata.redb"), "half").unwrap();
    fs::write(disk.path("a/shardlog.properties.tmp"), "format").unwrap();
    disk.start(&["a"]).unwrap();
    let identity = fs::read_to_string(disk.path("a/shardlog.properties")).unwrap();
    assert!(
        identity.starts_with("format.version=1\ncluster.id=a\nnode.id=1\nmetadata=embedded\n"),
        "{identity}"
    );
}

#[test]
fn a_stop_is_clean_once_and_only_if_every_directory_says_so() {
    let disk = Disk::new();
    let dirs = DataDirs::open(&[disk.path("a"), disk.path("b")], BrokerId(1), Metadata::Etcd).unwrap();
    let generation = shardlog_cluster::Generation::new(1, 2);
    dirs.mark_clean_stop(generation).unwrap();
    assert_eq!([(); 2].map(|()| dirs.take_clean_stop().unwrap()), [Some(generation), None]);

    dirs.mark_clean_stop(generation).unwrap();
    fs::remove_file(disk.path("b/shardlog.stopped")).unwrap();
    assert_eq!(dirs.take_clean_stop().unwrap(), None);
}

#[test]
fn a_clusters_broker_misses_any_of_its_directories_and_keeps_its_disk_id() {
    let disk = Disk::new();
    let start = |names: [&str; 2]| {
        let mut dirs = DataDirs::open(&names.map(|name| disk.path(name)), BrokerId(1), Metadata::Etcd)?;
        dirs.claim("c", Metadata::Etcd).map(|()| dirs.disk_id())
    };
    assert_eq!(start(["a", "b"]).unwrap(), start(["b", "a"]).unwrap());
    for names in [["a", "unmounted"], ["unmounted", "b"]] {
        assert!(matches!(start(names).unwrap_err().fault, Fault::DirectoryLost { had: 2, found: 1 }));
    }
}
