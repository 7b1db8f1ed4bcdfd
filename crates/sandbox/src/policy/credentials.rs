//! Where programs keep their secrets.

use std::fs;
use std::path::{Path, PathBuf};

use crate::files::real_child;

/// The usual credential stores, relative to the user's home.
const CREDENTIALS: &[&str] = &[
    ".aws",
    ".azure",
    ".bash_history",
    ".cache/huggingface/stored_tokens",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".composer/auth.json",
    ".config/chromium",
    ".config/composer/auth.json",
    ".config/containers/auth.json",
    ".config/doctl",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/github-copilot",
    ".config/glab-cli",
    ".config/google-chrome",
    ".config/hub",
    ".config/op",
    ".config/pnpm/auth.ini",
    ".config/rclone",
    ".config/sops/age",
    ".databrickscfg",
    ".docker/config.json",
    ".fly/config.yml",
    ".gem/credentials",
    ".gemini/oauth_creds.json",
    ".git-credentials",
    ".gnupg",
    ".kaggle",
    ".kube",
    ".local/share/fish/fish_history",
    ".local/share/keyrings",
    ".local/share/opencode/auth.json",
    ".local/share/uv/credentials",
    ".m2/settings-security.xml",
    ".mozilla",
    ".my.cnf",
    ".mysql_history",
    ".netrc",
    ".npmrc",
    ".oci",
    ".password-store",
    ".pgpass",
    ".psql_history",
    ".pulumi/credentials.json",
    ".pypirc",
    ".s3cfg",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".threadkeep",
    ".vault-token",
    ".zsh_history",
];

/// Files in Codex's home that hold keys.
const CODEX_CREDENTIALS: [&str; 3] = ["auth.json", ".credentials.json", SETTINGS];
/// It holds the keys of providers and MCP servers, and so may a profile's `NAME.config.toml`.
const SETTINGS: &str = "config.toml";

/// The real paths of the credential stores in these resolved homes.
pub fn stores(user_home: Option<&Path>, codex_home: Option<&Path>, agent_home: &Path) -> Vec<PathBuf> {
    let mut stores = Vec::new();
    if let Some(home) = user_home {
        stores.extend(CREDENTIALS.iter().map(|name| real_child(home, name)));
    }
    if let Some(home) = codex_home {
        stores.extend(CODEX_CREDENTIALS.iter().map(|name| real_child(home, name)));
    }
    stores.extend(codex_home.into_iter().chain([agent_home]).flat_map(settings_files));
    stores
}

/// The real paths of the settings in a home, which are often links into a repository of dotfiles.
fn settings_files(home: &Path) -> impl Iterator<Item = PathBuf> {
    let names = fs::read_dir(home).into_iter().flatten().flatten();
    let names = names.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| name.ends_with(SETTINGS)).map(|name| real_child(home, &name))
}
