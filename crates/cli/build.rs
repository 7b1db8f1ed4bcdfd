//! Has the linker put the functions that every turn runs side by side.
//!
//! The kernel maps code in blocks of 64 KiB or more. Left scattered, that quarter of the code makes nearly all
//! of it resident. A name in `hot-code.ld` that no function has any more does no harm.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=hot-code.ld");
    let var = |name| env::var(name).unwrap_or_default();
    // The default linkers, lld and GNU's, read the script. Others that a user may choose, such as mold, do not.
    let flags = var("CARGO_ENCODED_RUSTFLAGS");
    let has_own_linker = !var("RUSTC_LINKER").is_empty() || flags.contains("link");
    if var("PROFILE") == "release" && var("TARGET") == "x86_64-unknown-linux-gnu" && !has_own_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/hot-code.ld", var("CARGO_MANIFEST_DIR"));
    }
}
