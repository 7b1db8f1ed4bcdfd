//! The environment that a thread's commands get, and the secrets that are kept out of what they print.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use threadkeep_agent::log::Outcome;
use threadkeep_protocol::SharedText;
use threadkeep_tools::secrets::{SecretFinder, Secrets};
use threadkeep_tools::shell::{LoginCapture, LoginShell};

use super::{ThreadResources, TurnContext};
use crate::pools;
use crate::settings::TurnConfig;

/// The secrets that a thread has come across.
#[derive(Default)]
pub struct ThreadSecrets {
    finder: Arc<tokio::sync::Mutex<SecretFinder>>,
    latest: Mutex<Secrets>,
}

impl ThreadResources {
    /// Starts the user's login shell, unless that has been done for this environment or is not wanted.
    fn capture_login_shell(&self, turn_config: &TurnConfig) -> Option<LoginCapture> {
        let config = &turn_config.config;
        if !config.allow_login_shell || turn_config.settings.has_no_workspace {
            return None;
        }
        Some(self.services.login_shells.capture(&config.env))
    }

    /// Starts it if need be, and does not wait for it.
    pub(super) fn login_shell_so_far(&self, turn_config: &TurnConfig) -> Arc<LoginShell> {
        self.capture_login_shell(turn_config).map(|capture| capture.so_far()).unwrap_or_default()
    }

    /// Looks for secrets anew. `script` is one that is about to run, with its folder.
    pub(super) async fn find_secrets(
        &self,
        turn_config: &Arc<TurnConfig>,
        script: Option<(&str, PathBuf)>,
    ) -> Secrets {
        let login = self.login_shell_so_far(turn_config);
        let mut finder = self.secrets.finder.clone().lock_owned().await;
        if let Some((script, folder)) = script {
            finder.expect_script(script, &folder);
        }
        let turn_config = turn_config.clone();
        let find = move || {
            let config = &turn_config.config;
            finder.refresh(config, &login.environment(&config.env), turn_config.policy())
        };
        let secrets = pools::TURNS.run(find).await;
        *self.secrets.latest.lock() = secrets.clone();
        secrets
    }

    /// The secrets as of the last look, which each call takes.
    pub(super) fn known_secrets(&self) -> Secrets {
        self.secrets.latest.lock().clone()
    }
}

impl TurnContext {
    /// Waits a few seconds at most, and only while the shell is still starting.
    pub(super) async fn login_shell(&self) -> Arc<LoginShell> {
        match self.resources.capture_login_shell(&self.turn_config) {
            Some(capture) => capture.wait().await,
            None => Arc::default(),
        }
    }

    pub(super) async fn secrets(&self) -> Secrets {
        self.resources.find_secrets(&self.turn_config, None).await
    }
}

/// Masks all the text of a call's result.
pub(super) fn mask_outcome(secrets: &Secrets, outcome: &mut Outcome) {
    let mask = |text: &mut SharedText| {
        if let std::borrow::Cow::Owned(masked) = secrets.mask(text) {
            *text = masked.into();
        }
    };
    secrets.mask_in_place(&mut outcome.note);
    mask(&mut outcome.output);
    if let Some(coloured) = &mut outcome.coloured_output {
        mask(coloured);
    }
    if let Some(result) = &mut outcome.mcp_result {
        for value in result.content.iter_mut().chain(&mut result.structured_content) {
            secrets.mask_json(value);
        }
    }
}
