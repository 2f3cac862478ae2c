//! What `packaging/build` makes of the binary. `tests/deployment` installs it, under a real systemd.

use std::fs;
use std::path::Path;
use std::process::Command;

use shardlog_harness::{run, shardlog};

#[track_caller]
fn sh(dir: &Path, script: &str) -> String {
    run(Command::new("sh").current_dir(dir).args(["-ec", script]), "").success()
}

#[test]
fn both_packages_hold_a_working_binary_its_manual_and_valid_units() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/build"));
    build.args(["--level", "1", "--binary"]).arg(shardlog().get_program()).arg("--out").arg(dir);
    run(&build, "").success();
    sh(
        dir,
        "dpkg-deb --raw-extract *.deb deb; mkdir -p tar/usr/local; tar -xf *.gz -C tar/usr/local --strip-components=1",
    );

    let control = sh(dir, "cat deb/DEBIAN/control");
    assert!(control.contains(concat!("Version: ", env!("CARGO_PKG_VERSION"))), "{control}");
    assert!(control.contains("Depends: libc6 (>= "), "{control}");
    assert_eq!(sh(dir, "cat deb/DEBIAN/conffiles"), "/etc/shardlog/server.properties\n");
    assert!(!dir.join("deb/var").exists(), "dpkg removes what a package holds");

    for (root, prefix, units, zsh) in
        [("deb", "usr", "lib", "vendor-completions"), ("tar", "usr/local", "usr/local/lib", "site-functions")]
    {
        let (root, bin) = (dir.join(root), format!("/{prefix}/bin/"));
        let in_share = |script: &str| sh(&root.join(prefix).join("share"), script);
        in_share("../bin/shardlog config check --strict doc/shardlog/server.properties");
        in_share(
            r"sed 's/^#\([a-z]\)/\1/' doc/shardlog/server.properties | ../bin/shardlog config check --strict /dev/stdin",
        );
        in_share(&format!(
            "for file in bash-completion/completions/shardlog fish/*/shardlog.fish zsh/{zsh}/_shardlog \
             doc/shardlog/docs/operations.md; do grep -q safe-to-stop $file; done"
        ));
        in_share("cd doc/shardlog/monitoring; test -s alerts.yml; test -s dashboard.json");
        let page = in_share("gzip -dc man/man1/shardlog-cluster-maintenance.1.gz");
        assert!(page.contains(".SH EXAMPLES") && page.contains(r"\-\-bootstrap\-server"), "{page}");

        for name in ["shardlog.service", "shardlog-tune.service"] {
            let unit = fs::read_to_string(root.join(units).join("systemd/system").join(name)).unwrap();
            assert!(unit.contains(&format!("ExecStart={bin}shardlog ")), "{unit}");
            // The check wants the program to exist.
            fs::write(dir.join(name), unit.replace(&bin, &format!("{}{bin}", root.display()))).unwrap();
        }
        // It only warns of a misspelt setting.
        let complaints = sh(dir, "systemd-analyze verify --man=no ./*.service 2>&1");
        assert!(!complaints.contains("shardlog"), "{complaints}");
    }
}
