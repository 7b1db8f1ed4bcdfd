//! Gives package managers a cache that they may write.
//!
//! Their own caches stay read-only: what lies there is later run outside the sandbox.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags};

use crate::policy::Access;
use crate::{Level, Policy, level};

/// Each tool's variable, and its folder in the stand-in.
const CACHES: [(&str, &str); 6] = [
    ("CCACHE_DIR", "ccache"),
    ("GOCACHE", "go"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("npm_config_cache", "npm"),
    ("npm_config_devdir", "node-gyp"),
];

pub(crate) fn redirect(policy: &Policy, env: &mut BTreeMap<OsString, OsString>) {
    let Some(temp) = policy.writable_roots().get(policy.workspace_roots().len()) else { return };
    let path = temp.join(format!("threadkeep-cache-{}", rustix::process::geteuid().as_raw()));
    let Some(folder) = own_folder(CWD, &path) else { return };
    let get = |env: &BTreeMap<OsString, OsString>, name: &str| env.get(OsStr::new(name)).map(PathBuf::from);
    let is_writable = |path: Option<PathBuf>| path.is_some_and(|path| policy.check_write(&path).is_ok());

    for (variable, name) in CACHES {
        if !is_writable(get(env, variable)) {
            env.insert(variable.into(), path.join(name).into());
        }
    }

    // Offline, Cargo builds from its read-only home. To download, it needs another with the same settings.
    let cargo_home = get(env, "CARGO_HOME").or_else(|| Some(get(env, "HOME")?.join(".cargo")));
    if policy.network()
        && !is_writable(cargo_home.clone())
        && let Some(cargo_home) = cargo_home.filter(|home| home.is_dir())
        && let Some(stand_in) = own_folder(&folder, Path::new("cargo"))
    {
        // After the first command the link is there.
        let _ = rustix::fs::symlinkat(cargo_home.join("config.toml"), stand_in, "config.toml");
        env.insert("CARGO_HOME".into(), path.join("cargo").into());
    }

    // Landlock cannot let a command read new files in a folder that holds a hidden one.
    if level() == Level::Landlock
        && policy.live_rules().iter().any(|rule| rule.access == Access::Hidden && rule.path.starts_with(temp))
    {
        env.insert("TMPDIR".into(), path.into());
    }
}

/// Makes and opens a folder, unless another user or a link has taken its name.
fn own_folder(parent: impl AsFd, path: &Path) -> Option<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || rustix::fs::openat(&parent, path, flags, Mode::empty());
    let folder = open().or_else(|_| {
        let _ = rustix::fs::mkdirat(&parent, path, Mode::RWXU);
        open()
    });
    folder
        .ok()
        .filter(|fd| rustix::fs::fstat(fd).is_ok_and(|it| it.st_uid == rustix::process::geteuid().as_raw()))
}
