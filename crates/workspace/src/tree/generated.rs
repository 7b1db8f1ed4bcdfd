//! Tells what git ignores and a tool can make again from what may hold the only copy of something.

use std::ffi::OsStr;
use std::path::Path;

const NAMES: &str = ".angular .build .bundle .dart_tool .direnv .docusaurus .gradle .hypothesis .idea .next \
    .nox .nuxt .nyc_output .output .stack-work .svelte-kit .terraform .tox .turbo .venv .yarn DerivedData Pods \
    __pycache__ _build _site bin bower_components build coverage deps dist dist-newstyle htmlcov node_modules \
    obj playwright-report site-packages storybook-static target test-results vendor venv";
const FILE_ENDINGS: &str = ".class .coverage .o .pid .pyc .tsbuildinfo";

/// Whether an ignored folder of this name belongs to a build, a package manager or an editor.
pub(crate) fn is_generated(name: &OsStr) -> bool {
    let Some(name) = name.to_str() else { return false };
    NAMES.split(' ').any(|known| known == name)
        || name.starts_with("cmake-build")
        || name.ends_with("cache")
        || name.ends_with(".egg-info")
}

/// Whether an ignored path from the root is a tool's file, or lies in a tool's folder that is not ignored as a
/// whole. A folder with a plain name, such as `build` or `cache`, may then hold the project's source.
pub(crate) fn is_tools_output(relative: &Path) -> bool {
    let is_tools_alone =
        |name: &OsStr| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..] | b"venv") && is_generated(name);
    let path = relative.as_os_str().as_encoded_bytes();
    FILE_ENDINGS.split(' ').any(|end| path.ends_with(end.as_bytes()))
        || relative.parent().is_some_and(|folder| folder.iter().any(is_tools_alone))
}
