//! `threadkeep scripted`: a model endpoint that answers from a file.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use threadkeep_scripted::{Script, Scripted};

/// The arguments of `threadkeep scripted`.
#[derive(clap::Args)]
pub struct Args {
    /// A JSON file of steps, such as {"steps": [{"reply": [{"text": "Hello"}]}]}
    file: PathBuf,
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let file = args.file.display();
    let text = std::fs::read_to_string(&args.file).with_context(|| format!("cannot read {file}"))?;
    let script = Script::parse(&text).with_context(|| format!("{file} is not a valid script"))?;
    let model = Scripted::listen(args.port.unwrap_or(0), script)
        .context("cannot listen on that port; leave out --port to get a free one")?;
    model.forget_bodies();
    io::stdout().write_all(model.config().as_bytes())?;
    crate::report("scripted", format_args!("serving {file} at {} until interrupted", model.base_url()));
    loop {
        std::thread::park();
    }
}
