//! Whose context a thread works in, and changing its settings.

use std::sync::Arc;

use threadkeep_agent::Settings;
use threadkeep_agent::machine::Input;
use threadkeep_config::Config;
use threadkeep_protocol::{ThreadSettings, ThreadSettingsUpdatedNotification};

use super::Thread;
use crate::connection::{Caller, Connection};
use crate::error::{Error, Result};
use crate::settings::{
    self, ClientContext, Overrides, SettingsPatch, TurnConfig, brings_servers, profiles, restrictions,
};

/// How a client's settings fared when it joined a thread.
pub struct Joined {
    pub turn_config: TurnConfig,
    /// The client's context in this thread.
    pub context: Arc<ClientContext>,
    /// The thread is in use, so some of what the client named was left alone.
    pub is_overruled: bool,
}

impl Thread {
    /// What the thread would run with for this client, after `patch`. It changes nothing.
    pub fn resolve_for(&self, connection: &Connection, patch: SettingsPatch) -> Result<TurnConfig> {
        self.resolve(&self.handle.subscribers.context_of(connection), patch)
    }

    pub(super) fn resolve(&self, context: &ClientContext, patch: SettingsPatch) -> Result<TurnConfig> {
        let overrides = self.handle.overrides.lock().clone();
        settings::resolve(context, &overrides, Some(&self.state().settings), patch)
    }

    /// What the turn runs with now.
    pub fn turn_config(&mut self) -> Result<Arc<TurnConfig>> {
        if let Some(known) = &self.turn_config
            && known.settings == self.state().settings
        {
            return Ok(known.clone());
        }
        let resolved = Arc::new(self.resolve_anew()?.with_settings(self.state().settings.clone()));
        self.turn_config = Some(resolved.clone());
        Ok(resolved)
    }

    /// What a new turn would run with, in the context that the thread works in.
    pub(super) fn resolve_anew(&self) -> Result<TurnConfig> {
        self.resolve(&self.context(), SettingsPatch::default())
    }

    /// The context that the thread works in.
    pub(super) fn context(&self) -> Arc<ClientContext> {
        let adopted = self.handle.context.lock().clone();
        adopted.unwrap_or_else(|| self.handle.threads.default_context.clone())
    }

    /// From now on the thread works in this client's context. With no client it keeps the one that it has.
    pub(super) fn work_for(&mut self, connection: Option<&Arc<Connection>>) {
        self.turn_config = None;
        let Some(connection) = connection else { return };
        *self.resources.turn_client.lock() = Arc::downgrade(connection);
        let context = self.handle.subscribers.context_of(connection);
        if brings_servers(&context.joined_with, &self.context().joined_with) {
            self.handle.note_tools_changed();
        }
        *self.handle.context.lock() = Some(context);
    }

    /// A turn that has waited through a restart goes on in the context of the client that moves it.
    pub(super) fn work_for_if_orphaned(&mut self, connection: &Arc<Connection>) {
        if self.state().active.is_some() && self.handle.context.lock().is_none() {
            self.work_for(Some(connection));
        }
    }

    /// The input that gives the thread these settings.
    pub(super) async fn prepare_change(
        &mut self,
        client: Option<&Arc<Connection>>,
        settings: Settings,
    ) -> Input {
        self.stop_jobs_beyond(&settings).await;
        if let Some(connection) = client
            && !self.state().settings.judges_like(&settings)
        {
            self.work_for_if_orphaned(connection);
        }
        Input::Configure(settings)
    }

    /// Jobs keep the sandbox that they started in, so they end when it narrows.
    pub(super) async fn stop_jobs_beyond(&mut self, settings: &Settings) {
        if !restrictions::is_within(&self.state().settings.sandbox_in_force(), &settings.sandbox_in_force()) {
            self.resources.jobs.stop_all().await;
        }
    }

    /// Changes the settings, in mid-turn too, and tells every subscriber what they now are.
    pub async fn update_settings(&mut self, caller: &Caller, patch: SettingsPatch) -> Result<()> {
        self.machine.takes_direct_input()?;
        let connection = &caller.connection;
        let reviewer = patch.reviewer;
        let TurnConfig { config, settings, .. } = self.resolve_for(connection, patch)?;
        let subscribers = self.handle.subscribers.clone();
        // A client that takes review back must be there to be asked.
        let takes_review = reviewer == Some(threadkeep_protocol::ApprovalsReviewer::User);
        if takes_review || subscribers.has(connection) {
            self.subscribe(caller, reviewer);
        }
        let change = self.prepare_change(Some(connection), settings).await;
        self.feed(Some(caller), [change]).await?;
        self.announce_settings(&config);
        self.resources.warn_of_new(&config.thread_warnings);
        Ok(())
    }

    /// Applies the settings of a client that is about to join. If others are using the thread, it takes only
    /// those that restrict it.
    pub async fn configure_for_joiner(
        &mut self,
        connection: &Arc<Connection>,
        patch: SettingsPatch,
    ) -> Result<Joined> {
        if self.state().lineage().is_some() {
            // A client only watches a sub-agent, whose settings are its parent's.
            let turn_config = self.resolve_for(connection, SettingsPatch::default())?;
            let turn_config = turn_config.with_settings(self.state().settings.clone());
            return Ok(Joined { turn_config, context: connection.context.clone(), is_overruled: false });
        }
        let others = self.handle.subscribers.connections();
        let is_shared = self.state().active.is_some() || others.iter().any(|other| other.id != connection.id);
        let brought = patch.config.clone();
        let before = self.state().settings.clone();
        let mut turn_config = self.resolve_for(connection, patch)?;
        let mut is_overruled = false;
        if is_shared {
            if self.replaces_restriction(&turn_config.settings.stored_restrictions) {
                return Err(Error::refused(
                    "the thread is in use, so joining it cannot replace a restriction of its config; resume it without that key",
                ));
            }
            turn_config.settings.hooks.clone_from(&before.hooks);
            let allowed = restrictions::only_restrictions(&before, &turn_config.settings);
            is_overruled = allowed != turn_config.settings;
            turn_config = turn_config.with_settings(allowed);
        }
        let change = self.prepare_change(Some(connection), turn_config.settings.clone()).await;
        self.feed(None, [change]).await?;
        self.announce_if_changed(&before, &turn_config.config);

        if is_shared {
            let mut context = ClientContext::clone(&self.handle.subscribers.context_of(connection));
            context.joined_with.extend(brought);
            return Ok(Joined { turn_config, context: Arc::new(context), is_overruled });
        }
        let mut overrides = self.handle.overrides.lock();
        if brings_servers(&turn_config.overrides, &overrides) {
            self.handle.note_tools_changed();
        }
        overrides.clone_from(&turn_config.overrides);
        Ok(Joined { turn_config, context: connection.context.clone(), is_overruled })
    }

    /// Whether storing `new` would take the place of a restriction that holds for somebody in the thread,
    /// whichever layer of their settings it comes from.
    fn replaces_restriction(&self, new: &Overrides) -> bool {
        let stored = &self.state().settings.stored_restrictions;
        if new == stored {
            return false;
        }
        if !restrictions::includes(new, stored) {
            return true;
        }
        let subscribers = &self.handle.subscribers;
        let mut contexts: Vec<_> =
            subscribers.connections().iter().map(|other| subscribers.context_of(other)).collect();
        contexts.push(self.context());
        let mut resolved =
            contexts.iter().filter_map(|context| self.resolve(context, SettingsPatch::default()).ok());
        resolved.any(|theirs| restrictions::conflicts(new, &theirs.config.restrictions()))
    }

    /// For the requests that may change settings on their way.
    pub(super) fn announce_if_changed(&self, before: &Settings, config: &Config) {
        if view(before, config) != view(&self.state().settings, config) {
            self.announce_settings(config);
        }
    }

    fn announce_settings(&self, config: &Config) {
        let thread_settings = view(&self.state().settings, config);
        let updated = ThreadSettingsUpdatedNotification { thread_id: self.id().to_owned(), thread_settings };
        self.handle.subscribers.notify(&updated.into());
    }
}

fn view(settings: &Settings, config: &Config) -> ThreadSettings {
    ThreadSettings {
        active_permission_profile: profiles::profile_of(&settings.sandbox, config),
        collaboration_mode: settings.collaboration_mode(),
        cwd: settings.cwd.clone(),
        approval_policy: settings.approvals,
        approvals_reviewer: settings.reviewer,
        sandbox_policy: settings.sandbox.clone(),
        model: settings.model.clone(),
        model_provider: settings.provider.clone(),
        effort: settings.effort.clone(),
        summary: settings.summary,
    }
}
