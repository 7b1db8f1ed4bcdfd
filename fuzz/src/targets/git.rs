//! A repository's index, configuration and attributes. Settings that are written back read the same.

use std::path::Path;

use threadkeep_sandbox::git::config::{parse, render};

use crate::borrowed::attributes::Attributes;
use crate::borrowed::index::Index;

const MAX_INDEX_BYTES: usize = 1 << 12;

pub fn run(input: &[u8]) {
    // The same bytes serve as the shared part of a split index.
    let index = Index::load(MAX_INDEX_BYTES, |_| Some((input.to_vec(), 0)));
    assert!(index.memory_bytes() < 2 * MAX_INDEX_BYTES);
    for folder in [&b""[..], b"d", b"d/e"] {
        let below = index.below(folder);
        assert!(below.end <= index.all().end);
        index.reaches(below, &[folder, b"/f"].concat());
    }

    if let Some(settings) = parse(input) {
        let harmless: Vec<_> = settings.iter().filter(|setting| setting.is_harmless()).cloned().collect();
        for kept in [harmless, settings] {
            assert_eq!(parse(&render(&kept)), Some(kept));
        }
    }

    Attributes::parse(Path::new("/w"), input).may_rewrite(Path::new("/w/d/f.bin"));
}
