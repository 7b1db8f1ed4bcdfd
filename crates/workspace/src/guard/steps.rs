//! What is left to do of a rebase or a cherry-pick, which the user's own `--continue` would carry out.

use std::path::Path;

use threadkeep_sandbox::git::config;

use super::record::Contents;

/// The files of a git directory that can name a program for that.
pub(super) const FILES: [&str; 3] = [TODO, STRATEGY, "sequencer/opts"];
const TODO: &str = "rebase-merge/git-rebase-todo";
const STRATEGY: &str = "rebase-merge/strategy";

/// Git takes any other strategy for part of a program's name.
const BUILT_IN_STRATEGIES: [&str; 6] = ["octopus", "ort", "ours", "recursive", "resolve", "subtree"];

/// One of [`FILES`] without the programs that it did not name before.
pub(super) fn without_new_programs(path: &Path, old: Option<&Contents>, now: &Contents) -> Option<Contents> {
    let Contents::File { mode, bytes } = now else { return old.cloned() };
    let text = bytes.as_slice();
    if path.ends_with(TODO) {
        let old = match old {
            Some(Contents::File { bytes, .. }) => bytes.as_slice(),
            _ => &[],
        };
        return Some(Contents::File { mode: *mode, bytes: without_new_commands(old, text).into() });
    }
    let is_harmless = if path.ends_with(STRATEGY) { is_built_in(text) } else { names_only_built_ins(text) };
    if is_harmless { Some(now.clone()) } else { old.cloned() }
}

/// Each new `exec` becomes a `break`, so that the rebase stops there and does not seem to have passed a test.
fn without_new_commands(old: &[u8], text: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let step = line.trim_ascii();
        let is_command = step.starts_with(b"x") || step.starts_with(b"exec");
        if is_command && !old.split(|&byte| byte == b'\n').any(|known| known.trim_ascii() == step) {
            kept.extend_from_slice(b"break\n");
        } else {
            kept.extend_from_slice(line);
        }
    }
    kept
}

fn is_built_in(strategy: &[u8]) -> bool {
    BUILT_IN_STRATEGIES.iter().any(|name| name.as_bytes() == strategy.trim_ascii_end())
}

fn names_only_built_ins(options: &[u8]) -> bool {
    let Some(settings) = config::parse(options) else { return false };
    let mut strategies = settings.iter().filter(|setting| setting.name == b"options.strategy");
    strategies.all(|setting| setting.value.as_deref().is_some_and(is_built_in))
}
