//! One libFuzzer binary for every parser of outside input. `FUZZ_TARGET` picks which; `fuzz/run` sets it.
#![no_main]

mod borrowed;
mod scratch;
mod targets;

use std::sync::LazyLock;

// The borrowed files look for these at the root of their crates.
use borrowed::{connection, diff, disk, error, line, style, syntax};
use targets::Target;
use threadkeep_agent::{conversation, tools};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    targets::named(&name)
        .unwrap_or_else(|| panic!("FUZZ_TARGET is {name:?}, which is no folder of fuzz/seeds"))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
