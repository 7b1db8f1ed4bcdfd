//! A policy as a profile for Seatbelt, the sandbox of macOS. Of two rules that match, the later one decides.

pub mod probe;

use std::ffi::OsString;
use std::path::Path;

use crate::Policy;
use crate::files::within;
use crate::policy::Access;

/// Never looked up in `PATH`, which a repository could lead to a program of its own.
pub const LAUNCHER: &str = "/usr/bin/sandbox-exec";

/// The files that git would obey and that may not exist yet. The disk usually ignores letter case.
const NEW_GIT_FILES: [&str; 3] = ["commondir", "config.worktree", "hooks"];

/// The arguments of [`LAUNCHER`] that come before the command.
pub fn arguments(policy: &Policy, proxy_port: Option<u16>) -> Vec<OsString> {
    let mut profile = Profile { text: include_str!("base.sbpl").to_owned(), parameters: Vec::new() };
    let rules = file_rules(policy);
    for &(path, access) in &rules {
        match access {
            Access::Hidden => profile.add("deny file-read* file-write*", "subpath", path),
            Access::Write => profile.add("allow file-read* file-write*", "subpath", path),
            Access::Read | Access::Protected => {
                profile.add("allow file-read*", "subpath", path);
                profile.add("deny file-write*", "subpath", path);
            }
        }
    }

    let access =
        |path: &Path| rules.iter().rfind(|rule| within(path, rule.0)).map_or(Access::Read, |rule| rule.1);
    let mut folders: Vec<&Path> = rules.iter().flat_map(|rule| rule.0.ancestors()).collect();
    folders.sort();
    folders.dedup();
    for folder in folders {
        let leads_to_something_shown =
            || rules.iter().any(|rule| rule.1 != Access::Hidden && within(rule.0, folder));
        match access(folder) {
            // Renaming it would take a path from under its rule.
            Access::Write => profile.add("deny file-write-unlink", "literal", folder),
            Access::Hidden if leads_to_something_shown() => {
                profile.add("allow file-read-metadata", "literal", folder)
            }
            _ => {}
        }
    }

    for root in policy.missing_roots() {
        for folder in root.ancestors().skip(1).take_while(|folder| !folder.exists()) {
            let folder = profile.parameter(folder);
            profile.text += &format!(
                "(allow file-write-create (require-all (literal {folder}) (vnode-type DIRECTORY)))\n"
            );
        }
    }

    for dir in policy.granted_git_dirs() {
        let dir = profile.parameter(dir);
        let names = NEW_GIT_FILES.map(in_any_case).join("|");
        profile.text += &format!(
            "(deny file-write* (require-all (subpath {dir}) (regex #\"/({names})(/|$)\")))\n\
             (deny file-write-create (require-all (subpath {dir}) (vnode-type SYMLINK)))\n"
        );
    }

    if policy.network() {
        profile.text += include_str!("network.sbpl");
    }
    for port in proxy_port.iter().chain(policy.host_ports()) {
        profile.text += &format!("(allow network-outbound (remote ip \"localhost:{port}\"))\n");
    }
    ["-p".into(), profile.text.into()].into_iter().chain(profile.parameters).chain(["--".into()]).collect()
}

/// Outermost first. Unlike a mount, a rule here can hide or open a path that does not exist yet.
fn file_rules(policy: &Policy) -> Vec<(&Path, Access)> {
    let mut rules: Vec<_> = policy.live_rules().iter().map(|rule| (rule.path, rule.access)).collect();
    rules.extend(policy.missing_roots().into_iter().map(|path| (path, Access::Write)));
    let git = policy.git().rules().filter(|rule| policy.access(rule.0) != Access::Hidden);
    rules
        .extend(git.map(|(path, writable)| (path, if writable { Access::Write } else { Access::Protected })));
    rules.extend(policy.hidden_paths().map(|path| (path, Access::Hidden)));
    rules.sort_by_key(|rule| rule.0);
    rules.dedup();
    rules
}

fn in_any_case(name: &str) -> String {
    name.chars().map(|letter| format!("[{letter}{}]", letter.to_ascii_uppercase())).collect()
}

/// Paths go in as parameters, so that no name can be taken for part of the profile.
struct Profile {
    text: String,
    parameters: Vec<OsString>,
}

impl Profile {
    fn add(&mut self, action: &str, filter: &str, path: &Path) {
        let path = self.parameter(path);
        self.text += &format!("({action} ({filter} {path}))\n");
    }

    fn parameter(&mut self, path: &Path) -> String {
        let name = format!("P{}", self.parameters.len());
        let mut definition = OsString::from(format!("-D{name}="));
        definition.push(path);
        self.parameters.push(definition);
        format!("(param \"{name}\")")
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{Grant, PolicySpec};

    #[test]
    fn deeper_rules_come_later_and_paths_stay_out_of_the_profile() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let work = root.join("a \")(allow default");
        fs::create_dir_all(work.join(".git")).unwrap();
        fs::create_dir_all(root.join("agent/skills")).unwrap();
        let spec = PolicySpec { cwd: work.clone(), agent_home: root.join("agent"), ..PolicySpec::default() };
        let grant = Grant {
            write: vec![work.join(".git"), root.join("new/deep")],
            host_ports: vec![5432],
            ..Grant::default()
        };
        let arguments = arguments(&Policy::new(spec).with(&grant).unwrap(), Some(61000));

        let mut text = arguments[1].to_str().unwrap().to_owned();
        assert!(!text.contains("allow default") && !text.contains("\"*:*\""));
        assert_eq!(text.matches('(').count(), text.matches(')').count());
        for definition in &arguments[2..arguments.len() - 1] {
            let (name, path) = definition.to_str().unwrap()[2..].split_once('=').unwrap();
            let path = path.replace(work.to_str().unwrap(), "WORK").replace(root.to_str().unwrap(), "ROOT");
            text = text.replace(&format!("(param \"{name}\")"), &path);
        }
        let mut rest = text.as_str();
        for rule in [
            "(deny default)",
            "(allow file-read* file-write* (subpath WORK))",
            "(deny file-write* (subpath WORK/.git))",
            "(allow file-read* file-write* (subpath WORK/.git))",
            "(deny file-write* (subpath WORK/.git/config))",
            "(deny file-write* (subpath WORK/.git/hooks))",
            "(deny file-read* file-write* (subpath ROOT/agent))",
            "(allow file-read* (subpath ROOT/agent/skills))",
            "(deny file-write-unlink (literal WORK/.git))",
            "(allow file-read-metadata (literal ROOT/agent))",
            "(allow file-write-create (require-all (literal ROOT/new) (vnode-type DIRECTORY)))",
            "\"localhost:61000\"",
            "\"localhost:5432\"",
        ] {
            rest = rest.split_once(rule).unwrap_or_else(|| panic!("{rule} is out of place in {text}")).1;
        }
    }
}
