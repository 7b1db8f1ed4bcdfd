//! The scripts that hooks and MCP servers name. They run outside the sandbox, so no confined command may change one.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::{Config, McpLaunch};

/// Of the files that an interpreter runs, which need not be executable.
const EXTENSIONS: [&str; 12] =
    ["bash", "cjs", "fish", "js", "mjs", "mts", "php", "pl", "py", "rb", "sh", "ts"];

impl Config {
    /// The scripts that the hooks which run, `notify` and the MCP servers name for a thread in `cwd`.
    pub fn hook_scripts(&self, cwd: &Path) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for server in self.mcp_servers.values().filter(|server| server.enabled) {
            if let Ok(McpLaunch::Stdio { program, args, cwd: folder, .. }) = server.launch(&self.env, cwd) {
                paths.push(folder.join(program));
                paths.extend(args.iter().flat_map(|argument| words(argument)).map(|word| folder.join(word)));
            }
        }
        let running = self.hooks.all.iter().filter(|hook| hook.runs());
        let commands = running.map(|hook| &hook.about.command).chain(&self.notify);
        let words: Vec<_> = commands.flat_map(|command| words(command)).collect();
        if words.is_empty() && paths.is_empty() {
            return Vec::new();
        }
        let root = self.project_root(cwd);
        for word in words {
            paths.push(cwd.join(word));
            // Only the shell knows what `$(git rev-parse --show-toplevel)` or a variable gives. It is mostly one of these.
            let rest = match word.split_once('/') {
                Some((_, rest)) if word.starts_with(['$', '~', '/']) => rest,
                _ => word,
            };
            paths.extend([&root].into_iter().chain(&self.user_home).map(|folder| folder.join(rest)));
        }
        paths.sort();
        paths.dedup();
        paths.retain(|path| is_script(path));
        paths
    }
}

/// A quoted part is one word, or else a script of its own, so it is taken both whole and apart.
fn words(command: &str) -> impl Iterator<Item = &str> {
    let parts = command.split(['"', '\'', '`', '(', ')', ';', '&', '|', '<', '>', '=']);
    parts.flat_map(|part| part.split_whitespace().chain([part]))
}

fn is_script(path: &Path) -> bool {
    let has_extension = path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known));
    path.metadata()
        .is_ok_and(|about| about.is_file() && (has_extension || about.permissions().mode() & 0o111 != 0))
}
