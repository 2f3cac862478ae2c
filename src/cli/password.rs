//! Where a password comes from. Never the command line, which other users of the machine can read.

use std::env::{self, VarError};
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

const VARIABLE: &str = "SHARDLOG_PASSWORD";
const MAX_BYTES: u64 = 4096;

#[derive(Args)]
pub struct PasswordSource {
    /// Take the password from the first line of this file, or of the standard input if it is - [default:
    /// SHARDLOG_PASSWORD, or else a prompt or the standard input]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl PasswordSource {
    pub fn read(&self) -> Result<String> {
        let password = match (&self.password_file, env::var(VARIABLE)) {
            (Some(path), _) if path.as_os_str() != "-" => {
                let line = File::open(path).map_err(Into::into).and_then(first_line);
                line.with_context(|| format!("cannot read a password from {}", path.display()))?
            }
            (None, Ok(password)) if !password.is_empty() => password,
            (None, Err(VarError::NotUnicode(_))) => bail!("{VARIABLE} is not UTF-8"),
            _ if io::stdin().is_terminal() => prompt()?,
            _ => first_line(io::stdin()).context("cannot read a password from the standard input")?,
        };
        ensure!(
            !password.is_empty(),
            "the password is empty; give it on the standard input, in --password-file or in {VARIABLE}"
        );
        Ok(password)
    }
}

fn first_line(source: impl Read) -> Result<String> {
    let mut line = String::new();
    BufReader::new(source.take(MAX_BYTES)).read_line(&mut line)?;
    ensure!((line.len() as u64) < MAX_BYTES, "its first line has {MAX_BYTES} bytes or more");
    Ok(line.trim_end_matches(['\r', '\n']).to_owned())
}

fn prompt() -> Result<String> {
    let ask = |words| rpassword::prompt_password(words).context("cannot ask for a password");
    let password = ask("Password: ")?;
    ensure!(password.is_empty() || ask("Again: ")? == password, "the two passwords differ");
    Ok(password)
}
