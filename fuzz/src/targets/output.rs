//! The lines of a `.env` file around a secret, and what a command prints, with `@` for that secret. The model sees
//! neither the secret nor an escape sequence, however the output is cut into pieces.

use std::sync::LazyLock;

use futures_util::FutureExt;
use threadkeep_config::{Config, Env};
use threadkeep_tools::secrets::{SecretFinder, Secrets};
use threadkeep_tools::shell::{Collector, Output, OutputOptions};

use super::SECRET;
use crate::scratch::{self, POLICY};

/// Past this a line is passed on unfinished, at a place that depends on the pieces.
const MAX_OPEN_LINE_BYTES: usize = 16 << 10;

static CONFIG: LazyLock<Config> = LazyLock::new(Config::default);

pub fn run(input: &[u8]) {
    if super::spells_secret(input) {
        return;
    }
    let [above, below, printed] = super::texts(input);
    scratch::write(".env", format!("A=1\n{above}\nAPI_KEY={SECRET}\n{below}"));
    let secrets = SecretFinder::default().refresh(&CONFIG, &Env::default(), &POLICY);

    // A colour in the middle, as from `grep`, must not hide it from the mask.
    let coloured = format!("{}\x1b[31m{}", &SECRET[..5], &SECRET[5..]);
    let printed = printed.replacen('@', &coloured, 1).replace('@', SECRET);
    let whole = collect([printed.as_str()], 1 << 30, &secrets);
    assert!(!whole.text.contains(SECRET) && !whole.text.contains(['\x1b', '\r', '\x08']), "{whole:?}");
    assert!(!whole.coloured.is_some_and(|text| text.contains(SECRET)));
    if secrets.mask(&printed).len() < MAX_OPEN_LINE_BYTES {
        assert_eq!(collect(printed.split_inclusive(|_| true), 1 << 30, &secrets).text, whole.text);
    }
    assert!(!collect([printed.as_str()], input.len() / 2, &secrets).text.contains(SECRET));
}

fn collect<'a>(pieces: impl IntoIterator<Item = &'a str>, budget: usize, secrets: &Secrets) -> Output {
    let mut collector = Collector::new(OutputOptions { budget, file: None, secrets: secrets.clone() });
    // With no file to write, nothing waits.
    for piece in pieces {
        collector.push(piece, false).now_or_never().unwrap();
    }
    collector.push("", true).now_or_never().unwrap();
    collector.take()
}
