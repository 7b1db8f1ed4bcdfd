//! The flags that clients of Codex pass before or after `app-server`.

use anyhow::{Result, ensure};

use crate::settings::Settings;

/// Defaults for the threads that a server's clients start.
#[derive(clap::Args)]
pub struct ServerFlags {
    /// Short for -c sandbox_mode=MODE
    #[arg(short, long, value_name = "MODE", value_parser = ["read-only", "workspace-write", "danger-full-access"])]
    sandbox: Option<String>,
    /// Short for -c approval_policy=POLICY
    #[arg(short, long, value_name = "POLICY", value_parser = ["untrusted", "on-failure", "on-request", "never"])]
    ask_for_approval: Option<String>,
    /// Refuse to start if config.toml or -c has a key that is no setting
    #[arg(long)]
    strict_config: bool,
}

impl ServerFlags {
    pub fn apply(self, mut settings: Settings) -> Result<Settings> {
        settings.overrides.extend(self.sandbox.map(|mode| format!("sandbox_mode={mode}")));
        settings.overrides.extend(self.ask_for_approval.map(|policy| format!("approval_policy={policy}")));
        if self.strict_config {
            let mut unknown = settings.config()?.warnings;
            unknown.retain(|warning| warning.contains("is not a setting"));
            ensure!(unknown.is_empty(), "--strict-config refuses these:\n{}", unknown.join("\n"));
        }
        Ok(settings)
    }
}
