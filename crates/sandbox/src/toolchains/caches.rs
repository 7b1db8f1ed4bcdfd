//! Gives package managers a cache that they may write.
//!
//! Their own caches stay unchanged, because what lies there is later run outside the sandbox. A private
//! layer over a cache is best. Where there is none, a variable sends the tool to a stand-in.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::CWD;

use super::seed::{own_folder, seed};
use super::{Variables, append_options, path_in};
use crate::files::{read_small, real, within};
use crate::platform::CacheLayers;
use crate::policy::Access;
use crate::{Command, Level, Policy, level};

/// A folder that a tool must be able to write.
struct Cache {
    /// Of the stand-in.
    name: &'static str,
    /// What moves it. Maven has a property instead.
    variable: &'static str,
    base: Base,
    below_base: &'static str,
    /// What a stand-in gets of the user's folder, before a command that mentions one of `programs`.
    seeds: &'static [&'static str],
    programs: &'static [&'static str],
    /// The tool writes there even when it downloads nothing, so the user's own folder never serves.
    is_always_written: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Base {
    Home,
    /// `~/.cache`, which gets one layer for all that it holds.
    Caches,
    Pnpm,
}

const fn cache(name: &'static str, variable: &'static str, base: Base, below_base: &'static str) -> Cache {
    Cache { name, variable, base, below_base, seeds: &[], programs: &[], is_always_written: false }
}

const MAVEN: &str = "-Dmaven.repo.local";
const PNPM_STORE: &str = "pnpm_config_store_dir";

const CACHES: [Cache; 15] = [
    cache("bun", "BUN_INSTALL_CACHE_DIR", Base::Home, ".bun/install/cache"),
    Cache {
        seeds: &["config", "config.toml", "git/db", "registry/cache", "registry/index"],
        programs: &["cargo"],
        ..cache("cargo", "CARGO_HOME", Base::Home, ".cargo")
    },
    cache("ccache", "CCACHE_DIR", Base::Caches, "ccache"),
    cache("go-build", "GOCACHE", Base::Caches, "go-build"),
    Cache {
        seeds: &["pkg/mod/cache/download", "pkg/sumdb"],
        programs: &["go"],
        ..cache("go", "GOPATH", Base::Home, "go")
    },
    Cache { seeds: &["cache/download"], programs: &["go"], ..cache("go-mod", "GOMODCACHE", Base::Home, "") },
    Cache {
        seeds: &["gradle.properties", "init.d", "init.gradle", "init.gradle.kts", "wrapper"],
        programs: &["gradle", "gradlew"],
        ..cache("gradle", "GRADLE_USER_HOME", Base::Home, ".gradle")
    },
    Cache { seeds: &["repository"], programs: &["mvn", "mvnw"], ..cache("maven", MAVEN, Base::Home, ".m2") },
    // npm 11 warns of `npm_config_devdir`, as of every setting that it does not know.
    cache("node-gyp", "npm_package_config_node_gyp_devdir", Base::Caches, "node-gyp"),
    Cache {
        seeds: &["_cacache"],
        programs: &["npm", "npx"],
        is_always_written: true,
        ..cache("npm", "npm_config_cache", Base::Home, ".npm")
    },
    Cache {
        seeds: &["http", "http-v2", "wheels"],
        programs: &["pip", "pip3"],
        is_always_written: true,
        ..cache("pip", "PIP_CACHE_DIR", Base::Caches, "pip")
    },
    // pnpm and uv keep packages unpacked, so a seed would copy most of their caches.
    cache("pnpm", "pnpm_config_cache_dir", Base::Caches, "pnpm"),
    cache("pnpm-store", PNPM_STORE, Base::Pnpm, "store"),
    cache("uv", "UV_CACHE_DIR", Base::Caches, "uv"),
    Cache {
        seeds: &["cache", "metadata"],
        programs: &["yarn"],
        is_always_written: true,
        ..cache("yarn", "YARN_GLOBAL_FOLDER", Base::Home, ".yarn/berry")
    },
];

impl Base {
    fn path(self, env: &Variables) -> Option<PathBuf> {
        let in_home = |linux, macos| {
            Some(path_in(env, "HOME")?.join(if cfg!(target_os = "macos") { macos } else { linux }))
        };
        match self {
            Self::Home => path_in(env, "HOME"),
            Self::Caches => path_in(env, "XDG_CACHE_HOME").or_else(|| in_home(".cache", "Library/Caches")),
            Self::Pnpm => path_in(env, "PNPM_HOME")
                .or_else(|| Some(path_in(env, "XDG_DATA_HOME")?.join("pnpm")))
                .or_else(|| in_home(".local/share/pnpm", "Library/pnpm")),
        }
    }
}

impl Cache {
    /// Where the user's variables put it.
    fn moved_to(&self, env: &Variables) -> Option<PathBuf> {
        let path =
            path_in(env, self.variable).or_else(|| path_in(env, &self.variable.to_ascii_uppercase()))?;
        // GOPATH is a list, of which Go writes to the first.
        std::env::split_paths(&path).next()
    }

    /// A cache with no default place lies in another one, unless it is moved.
    fn location(&self, env: &Variables) -> Option<PathBuf> {
        match self.moved_to(env) {
            None if !self.below_base.is_empty() => Some(self.base.path(env)?.join(self.below_base)),
            moved => moved,
        }
    }

    fn is_mentioned_in(&self, argv: &[OsString]) -> bool {
        let is_separator = |byte: &u8| !byte.is_ascii_alphanumeric();
        let mut words = argv.iter().flat_map(|argument| argument.as_encoded_bytes().split(is_separator));
        !self.programs.is_empty()
            && words.any(|word| self.programs.iter().any(|program| program.as_bytes() == word))
    }

    fn point_at(&self, path: &Path, env: &mut Variables) {
        if self.variable == MAVEN {
            let mut option = OsString::from(format!("{MAVEN}="));
            option.push(path.join("repository"));
            return append_options(env, "MAVEN_OPTS", option);
        }
        env.remove(OsStr::new(&self.variable.to_ascii_uppercase()));
        env.insert(self.variable.into(), path.into());
    }
}

/// The real paths of the caches that exist and that would be better for a layer, outermost first.
pub fn folders(policy: &Policy, env: &Variables) -> Vec<PathBuf> {
    if level() != Level::Namespaces {
        return Vec::new();
    }
    let places = CACHES.iter().filter_map(|cache| match cache.base {
        Base::Caches => cache.moved_to(env),
        _ => cache.location(env),
    });
    let places = places.chain(Base::Caches.path(env)).filter(|path| path.is_dir());
    // A write beside the workspace must fail, and not vanish into a layer.
    let holds_ours = |path: &PathBuf| {
        let mut ours = [policy.cwd(), policy.agent_home()].into_iter().chain(policy.missing_roots());
        ours.any(|ours| within(ours, path))
    };
    let mut folders: Vec<PathBuf> = places.map(|path| real(&path)).collect();
    folders.retain(|path| policy.access(path) == Access::Read && !holds_ours(path));
    folders.sort();
    folders.dedup_by(|inner, outer| within(inner, outer));
    folders
}

/// Points each tool whose cache can be written neither itself nor through a layer at a stand-in.
pub fn redirect(
    policy: &Policy,
    command: &mut Command,
    layers: &CacheLayers,
    seeded: &Mutex<BTreeSet<PathBuf>>,
) {
    let Command { env, argv, cwd, .. } = command;
    let Some(temp) = policy.writable_roots().get(policy.workspace_roots().len()) else { return };
    let stand_ins = temp.join(format!("threadkeep-cache-{}", rustix::process::geteuid().as_raw()));
    let Some(folder) = own_folder(CWD, &stand_ins) else { return };
    let is_usable = |path: &Path| {
        let covers = |path: &Path| {
            policy.access(path) == Access::Write || layers.paths().any(|layer| within(path, layer))
        };
        covers(path) || path.exists() && covers(&real(path))
    };

    for cache in &CACHES {
        let location = cache.location(env);
        match &location {
            None if cache.below_base.is_empty() => continue,
            // pnpm leaves a store to which it cannot make hard links, unless it is told to stay.
            Some(path) if cache.variable == PNPM_STORE && is_usable(path) => cache.point_at(path, env),
            Some(path) if is_usable(path) => {}
            _ => {
                let stand_in = stand_ins.join(cache.name);
                if let Some(theirs) = location.filter(|path| !cache.seeds.is_empty() && path.is_dir()) {
                    let mut seeded = seeded.lock();
                    if cache.is_mentioned_in(argv) && seeded.insert(stand_in.clone()) {
                        seed(policy, &real(&theirs), cache.seeds, &folder, cache.name);
                    } else if !cache.is_always_written && !stand_in.exists() {
                        // The user's own holds their settings, and serves a build that downloads nothing.
                        continue;
                    }
                    if cache.name == "gradle" && theirs.join("caches/modules-2").is_dir() {
                        env.entry("GRADLE_RO_DEP_CACHE".into()).or_insert(theirs.join("caches").into());
                    }
                }
                cache.point_at(&stand_in, env);
            }
        }
    }
    // Otherwise uv warns that it cannot link files from one mount to another.
    env.entry("UV_LINK_MODE".into()).or_insert("copy".into());
    if let Some(store) = env.get(OsStr::new(PNPM_STORE)).cloned()
        && may_use_old_pnpm(cwd)
    {
        env.insert("npm_config_store_dir".into(), store);
    }

    // Landlock cannot let a command read new files in a folder that holds a hidden one.
    if level() == Level::Landlock && policy.hidden_paths().any(|path| within(path, temp)) {
        env.insert("TMPDIR".into(), stand_ins.into());
    }
}

/// Before version 11, pnpm reads only npm's variables, and npm warns of those that are not its own.
fn may_use_old_pnpm(cwd: &Path) -> bool {
    let Some(top) = cwd.ancestors().find(|top| top.join("pnpm-lock.yaml").exists()) else { return false };
    let major_version = || {
        let text = String::from_utf8(read_small(&top.join("node_modules/.modules.yaml"), 1 << 22)?).ok()?;
        let line = text.lines().find(|line| line.contains("packageManager"))?;
        line.split_once("pnpm@")?.1.split('.').next()?.parse::<u32>().ok()
    };
    major_version().is_none_or(|major| major < 11)
}
