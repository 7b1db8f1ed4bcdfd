//! Where git looks for programs to run.

pub mod config;
pub(crate) mod grant;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::files::{read_small, real, real_child, with_link_targets};

pub const CONFIG_FILES: [&str; 2] = ["config", "config.worktree"];
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_INCLUDES: usize = 32;

/// The top of the working tree that holds a real path.
pub fn repository_around(folder: &Path) -> Option<&Path> {
    // Git passes over a `.git` with no `HEAD`, such as the one that Codex's sandbox leaves in /tmp when it is killed.
    let is_top = |top: &&Path| top.join(".git/HEAD").symlink_metadata().is_ok() || top.join(".git").is_file();
    folder.ancestors().find(is_top)
}

/// The real git directories behind a `.git` folder, file or link: its own, and a worktree's shared one.
pub fn directories(dot_git: &Path) -> Vec<PathBuf> {
    let Ok(resolved) = dot_git.canonicalize() else { return Vec::new() };
    let follow = |file: &Path, base: &Path, prefix: &[u8]| {
        let text = read_small(file, MAX_FILE_BYTES)?;
        let mut target = text.strip_prefix(prefix)?;
        while let [rest @ .., b'\r' | b'\n'] = target {
            target = rest;
        }
        let target = target.split(|&byte| byte == 0).next()?;
        base.join(OsStr::from_bytes(target)).canonicalize().ok()
    };
    let own = dot_git.parent().and_then(|top| follow(&resolved, top, b"gitdir: ")).unwrap_or(resolved);
    // A pointer may lead anywhere, and `hooks` and `config` are common names.
    if !own.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
        && own.join("HEAD").symlink_metadata().is_err()
    {
        return Vec::new();
    }
    let shared = follow(&real_child(&own, "commondir"), &own, b"").filter(|dir| dir.join("objects").exists());
    [own].into_iter().chain(shared).collect()
}

/// The real paths that decide what a repository runs.
#[derive(Default)]
pub struct Sources {
    /// Folders of hooks, and files that are hooks by a link.
    pub hooks: Vec<PathBuf>,
    pub configs: Vec<PathBuf>,
}

/// Follows the links and settings of a git directory, whose working tree is `top`.
pub fn sources(dir: &Path, top: &Path) -> Sources {
    let mut hooks = with_link_targets(real_child(dir, "hooks"));
    let mut configs: Vec<PathBuf> = CONFIG_FILES.iter().map(|name| real_child(dir, name)).collect();
    for next in 0..MAX_INCLUDES {
        let Some(file) = configs.get(next).cloned() else { break };
        for setting in read_small(&file, MAX_FILE_BYTES).and_then(|it| config::parse(&it)).unwrap_or_default()
        {
            let Some(value) = setting.value.as_deref().filter(|it| !it.is_empty() && !it.starts_with(b"~"))
            else {
                continue;
            };
            let value = Path::new(OsStr::from_bytes(value));
            match setting.section_and_key() {
                (b"core", b"hookspath") => {
                    // Husky's folder holds stubs that run the hooks beside it.
                    let folder =
                        if value.ends_with(".husky/_") { value.parent().unwrap_or(value) } else { value };
                    hooks.extend(with_link_targets(real(&top.join(folder))));
                }
                (b"include" | b"includeif", b"path") => {
                    configs.push(real(&file.with_file_name("").join(value)))
                }
                _ => {}
            }
        }
    }
    hooks.retain(|path| !top.starts_with(path));
    Sources { hooks, configs }
}
