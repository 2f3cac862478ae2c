//! `shardlog man`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Command};
use clap_mangen::Man;

#[derive(Args)]
#[command(after_help = "\
Examples:
  shardlog man ~/.local/share/man/man1")]
pub struct ManPages {
    /// Where to write them. It is created if it is missing
    dir: PathBuf,
}

impl ManPages {
    pub fn run(self, program: Command) -> Result<()> {
        let mut program = program.disable_help_subcommand(true);
        program.build();
        let written = fs::create_dir_all(&self.dir).and_then(|()| write(&program, &self.dir));
        written.with_context(|| format!("cannot write man pages into {}", self.dir.display()))
    }
}

fn write(command: &Command, dir: &Path) -> std::io::Result<()> {
    // The generator would run the examples together, under the heading EXTRA.
    let examples = command.get_after_help().map(ToString::to_string);
    let examples = examples.as_deref().and_then(|text| text.strip_prefix("Examples:\n"));
    let shown = if examples.is_some() { command.clone().after_help(None::<&str>) } else { command.clone() };
    let man = Man::new(shown).source(concat!("shardlog ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    if let Some(examples) = examples {
        // Each line is indented, so none can be taken for a request.
        let literal =
            examples.replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq").replace('~', "\\(ti");
        page.extend(format!(".SH EXAMPLES\n.nf\n{literal}\n.fi\n").bytes());
    }
    fs::write(dir.join(man.get_filename()), page)?;
    command.get_subcommands().filter(|it| !it.is_hide_set()).try_for_each(|it| write(it, dir))
}
