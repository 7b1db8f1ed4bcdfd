//! The daemon's log: one capped file and its predecessor.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const MAX_BYTES: u64 = 2 << 20;

pub fn start(path: PathBuf, to_stderr: bool) {
    let levels = std::env::var("RUST_LOG").ok().and_then(|text| text.parse::<Targets>().ok());
    let levels = levels.unwrap_or_else(|| Targets::new().with_default(LevelFilter::INFO));
    // Libraries trace the requests and messages that they carry, so no level lets them into the log.
    let ours = filter_fn(|event| event.target().starts_with("threadkeep"));
    let output =
        tracing_subscriber::fmt::layer().with_writer(Mutex::new(CappedFile { path, open: None, to_stderr }));
    let _ = tracing_subscriber::registry()
        .with(output.with_span_events(FmtSpan::CLOSE).log_internal_errors(false))
        .with(levels)
        .with(ours)
        .try_init();
    // A panic's message may quote a prompt, so only its place is kept.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(at = panic.location().map(ToString::to_string), "panic")
    }));
}

struct CappedFile {
    path: PathBuf,
    open: Option<(File, u64)>,
    to_stderr: bool,
}

impl Write for CappedFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.to_stderr {
            let _ = io::stderr().write_all(line);
        }
        let (mut file, size) = match self.open.take() {
            Some(open) => open,
            None => {
                let file = File::options().append(true).create(true).mode(0o600).open(&self.path)?;
                let size = file.metadata()?.len();
                (file, size)
            }
        };
        file.write_all(line)?;
        match size + line.len() as u64 {
            MAX_BYTES.. => fs::rename(&self.path, self.path.with_extension("log.old"))?,
            size => self.open = Some((file, size)),
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_never_outgrows_two_files() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = CappedFile { path: folder.path().join("daemon.log"), open: None, to_stderr: false };
        (0..7_000).for_each(|_| log.write_all(&[b'x'; 1024]).unwrap());
        let sizes: Vec<_> =
            fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).collect();
        assert_eq!((sizes.len(), sizes.iter().max()), (2, Some(&MAX_BYTES)));
    }
}
