//! What real programs need in order to work confined: a temporary folder, caches, and their settings.

mod caches;
mod secrets;
mod seed;
pub(crate) mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::files::remove_tree;
use crate::platform::{CacheLayers, Shared};
use crate::{Command, Policy};

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// What the commands of one session share.
#[derive(Default)]
pub(crate) struct Toolchains {
    private_temp: OnceLock<PrivateTemp>,
    /// The stand-ins that have been brought up to date with the user's caches.
    seeded: Mutex<BTreeSet<PathBuf>>,
}

/// What mounts show a command in place of the real files.
#[derive(Default)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct Substitutes {
    pub caches: CacheLayers,
    /// Hidden files, each with its copy that has no secrets.
    pub settings: Vec<(PathBuf, PathBuf)>,
}

impl Toolchains {
    /// Sets a command's variables, and adds to its policy the paths that they name.
    pub fn prepare(
        &self,
        platform: &Shared,
        policy: &mut Policy,
        command: &mut Command,
    ) -> io::Result<Substitutes> {
        if policy.is_based_on_read_only() {
            let temp = self.private_temp(&command.env)?;
            policy.add_temp(temp);
            command.env.insert("TMPDIR".into(), temp.into());
        }
        let settings = settings::show(policy, &mut command.env);
        let caches = platform.layer_caches(policy, &caches::folders(policy, &command.env));
        caches::redirect(policy, command, &caches, &self.seeded);
        Ok(Substitutes { caches, settings })
    }

    fn private_temp(&self, env: &Variables) -> io::Result<&Path> {
        if let Some(temp) = self.private_temp.get() {
            return Ok(&temp.0);
        }
        let make = |parent: &Path| {
            let mode = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            tempfile::Builder::new()
                .prefix("threadkeep-")
                .permissions(mode)
                .tempdir_in(parent.canonicalize()?)
        };
        let made =
            path_in(env, "TMPDIR").and_then(|dir| make(&dir).ok()).map_or_else(|| make("/tmp".as_ref()), Ok);
        let made =
            made.map_err(|error| io::Error::other(format!("cannot make a temporary folder: {error}")))?;
        let made = PrivateTemp(made.keep());
        Ok(&self.private_temp.get_or_init(|| made).0)
    }
}

/// A folder that is removed with its session.
struct PrivateTemp(PathBuf);

impl Drop for PrivateTemp {
    fn drop(&mut self) {
        remove_tree(&self.0);
    }
}

/// The absolute path that a variable holds.
fn path_in(env: &Variables, name: &str) -> Option<PathBuf> {
    env.get(OsStr::new(name)).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Adds options after the user's, so that they win.
pub(crate) fn append_options(env: &mut Variables, name: &str, options: impl AsRef<OsStr>) {
    let value = env.entry(name.into()).or_default();
    if !value.is_empty() {
        value.push(" ");
    }
    value.push(options);
}
