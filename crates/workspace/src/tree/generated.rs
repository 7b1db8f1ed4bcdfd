//! Tells the ignored folders that a tool can make again from those that may hold the only copy of something.

use std::ffi::OsStr;

const NAMES: &str = ".angular .build .bundle .dart_tool .direnv .gradle .hypothesis .idea .next .nox .nuxt \
    .stack-work .svelte-kit .terraform .tox .turbo .venv .yarn DerivedData Pods __pycache__ _build bin \
    bower_components build coverage deps dist dist-newstyle htmlcov node_modules obj site-packages target \
    vendor venv";

/// Whether an ignored folder of this name belongs to a build, a package manager or an editor.
pub(crate) fn is_generated(name: &OsStr) -> bool {
    let Some(name) = name.to_str() else { return false };
    NAMES.split(' ').any(|known| known == name)
        || name.starts_with("cmake-build")
        || name.ends_with("cache")
        || name.ends_with(".egg-info")
}
