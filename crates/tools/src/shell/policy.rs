//! From the settings and a thread's sandbox policy to the rules that are enforced.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;
use ignore::gitignore::GitignoreBuilder;
use threadkeep_config::Config;
use threadkeep_protocol::SandboxPolicy;
use threadkeep_sandbox::{Mode, Policy, PolicySpec};

/// Variables that move a credential store, with the store's path below the variable's.
const MOVED_CREDENTIALS: [(&str, &str); 13] = [
    ("AWS_SHARED_CREDENTIALS_FILE", ""),
    ("CARGO_HOME", "credentials.toml"),
    ("CLOUDSDK_CONFIG", ""),
    ("DOCKER_CONFIG", "config.json"),
    ("GH_CONFIG_DIR", ""),
    ("GNUPGHOME", ""),
    ("GOOGLE_APPLICATION_CREDENTIALS", ""),
    ("HF_HOME", "token"),
    ("KUBECONFIG", ""),
    ("NETRC", ""),
    ("PASSWORD_STORE_DIR", ""),
    ("XDG_CONFIG_HOME", "gh"),
    ("XDG_CONFIG_HOME", "git/credentials"),
];

/// Variables that move a folder of the home in which build tools keep their settings.
const MOVED_FOLDERS: [(&str, &str); 3] =
    [("CARGO_HOME", ".cargo"), ("GRADLE_USER_HOME", ".gradle"), ("XDG_CONFIG_HOME", ".config")];

/// The policy for commands and file tools in `cwd`. It resolves paths, so build it once a turn.
pub fn policy_for(config: &Config, sandbox: &SandboxPolicy, cwd: &Path) -> Policy {
    Policy::new(spec_for(config, sandbox, cwd))
}

/// The paths that `sandbox_paths.hide_matching` names now. The sandbox knows only paths, so a glob takes a walk.
fn matching(config: &Config, cwd: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut globs: BTreeMap<PathBuf, Vec<PathBuf>> = BTreeMap::new();
    for pattern in &config.sandbox_paths.hide_matching {
        let (start, pattern) = match (Path::new(pattern).strip_prefix("~"), &config.user_home) {
            (Ok(rest), Some(home)) => (home.as_path(), rest),
            _ => (cwd, Path::new(pattern)),
        };
        let is_plain = |part: &&OsStr| !part.to_string_lossy().contains(['*', '?', '[', '{']);
        let folder = start.join(pattern.iter().take_while(is_plain).collect::<PathBuf>());
        match pattern.iter().skip_while(is_plain).collect::<PathBuf>() {
            glob if glob.as_os_str().is_empty() => found.push(folder),
            glob => globs.entry(folder).or_default().push(glob),
        }
    }
    for (folder, globs) in globs {
        let mut matcher = GitignoreBuilder::new(&folder);
        let are_valid =
            globs.iter().all(|glob| matcher.add_line(None, &format!("/{}", glob.display())).is_ok());
        let Some(matcher) = matcher.build().ok().filter(|_| are_valid) else {
            // What was meant cannot be told, so all that it could mean is hidden.
            found.push(folder);
            continue;
        };
        let depth = |glob: &PathBuf| {
            if glob.iter().any(|part| part == "**") { usize::MAX } else { glob.iter().count() }
        };
        let mut walk = WalkBuilder::new(&folder);
        walk.standard_filters(false).max_depth(globs.iter().map(depth).max());
        for entry in walk.filter_entry(|entry| entry.file_name() != ".git").build().flatten().skip(1) {
            if matcher.matched(entry.path(), entry.file_type().is_some_and(|kind| kind.is_dir())).is_ignore()
            {
                found.push(entry.into_path());
            }
        }
    }
    found
}

/// What [`policy_for`] is made from, for a caller that has to adjust or store it.
pub fn spec_for(config: &Config, sandbox: &SandboxPolicy, cwd: &Path) -> PolicySpec {
    let paths = |name| {
        let value = config.env.get_os(name).unwrap_or_default();
        std::env::split_paths(value).filter(|path| path.is_absolute() && path != Path::new("/dev/null"))
    };
    let moved = MOVED_CREDENTIALS
        .iter()
        .flat_map(|(name, store)| paths(name).map(move |path| path.join(store).components().collect()));
    let mut spec = PolicySpec {
        cwd: cwd.into(),
        // A front without HOME still runs as a user who has credentials.
        user_home: config.user_home.clone().or_else(std::env::home_dir),
        agent_home: config.home.clone(),
        codex_home: config.codex_home.clone(),
        npm_settings: paths("npm_config_userconfig").chain(paths("NPM_CONFIG_USERCONFIG")).next(),
        moved_folders: MOVED_FOLDERS
            .iter()
            .filter_map(|(name, folder)| Some((*folder, paths(name).next()?)))
            .collect(),
        hide: config.sandbox_paths.hide.iter().cloned().chain(moved).chain(matching(config, cwd)).collect(),
        reveal: config.sandbox_paths.reveal.clone(),
        protect: config.hook_scripts(cwd),
        ..PolicySpec::default()
    };
    match sandbox {
        SandboxPolicy::DangerFullAccess | SandboxPolicy::ExternalSandbox { .. } => {
            spec.mode = Mode::FullAccess
        }
        SandboxPolicy::ReadOnly { network_access, .. } => {
            spec.mode = Mode::ReadOnly;
            spec.network = *network_access;
        }
        SandboxPolicy::WorkspaceWrite {
            writable_roots,
            network_access,
            exclude_tmpdir_env_var,
            exclude_slash_tmp,
            ..
        } => {
            spec.mode = Mode::WorkspaceWrite;
            spec.network = *network_access;
            spec.writable_roots = writable_roots.iter().map(|root| cwd.join(root)).collect();
            if !exclude_tmpdir_env_var {
                spec.temp_dirs.extend(paths("TMPDIR"));
            }
            if !exclude_slash_tmp {
                spec.temp_dirs.push(PathBuf::from("/tmp"));
            }
        }
    }
    spec
}
