//! `thread/import`: Codex's stored sessions as threads.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use threadkeep_agent::Settings;
use threadkeep_config::{Config, ProviderKind};
use threadkeep_import::{CodexHome, Session, SessionFile};
use threadkeep_protocol::{
    AskForApproval, ConfigWarningNotification, SandboxMode, SkippedSession, ThreadImportParams,
    ThreadImportProgressNotification, ThreadImportResponse, ThreadOverrides,
};
use threadkeep_store::ListQuery;

use super::models::configured_model;
use crate::connection::{Caller, Connection};
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::settings::{self, ClientContext, Overrides, SettingsPatch};
use crate::thread::Imported;
use crate::{now_ms, pools};

/// Two imports at once would both take a session for new.
static IMPORTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
/// File systems keep coarser times than the clock.
const CLOCK_MARGIN_MS: i64 = 2000;
const OPENAI: &str = "openai";

pub async fn import(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadImportParams,
) -> Result<ThreadImportResponse> {
    let context = &caller.connection.context;
    let config = context.config()?;
    let from = params.from.map(|folder| context.cwd.join(folder)).or(config.env.codex_home());
    let from =
        from.ok_or_else(|| Error::invalid("neither CODEX_HOME nor HOME is set; name Codex's folder"))?;
    if !from.is_dir() {
        return Err(Error::invalid(format!(
            "{} is not a folder; name the one that Codex uses",
            from.display()
        )));
    }
    let _alone = IMPORTING.lock().await;
    let (store, began) = (&daemon.services.store, now_ms());
    let key = format!("imported at/{}", from.display());
    let last_import =
        store.recall(&key)?.and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_le_bytes);
    let folder = from.clone();
    let mut import = Import {
        home: Arc::new(pools::LOGS.run(move || CodexHome::scan(&folder)).await),
        last_import: SystemTime::UNIX_EPOCH + Duration::from_millis(last_import),
        default_model: configured_model(&daemon, &config).await.ok(),
        defaults: HashMap::new(),
        daemon: &daemon,
        context,
        config,
    };
    let home = import.home.clone();
    let unreadable = home.unreadable.iter().cloned().map(|(path, reason)| SkippedSession { path, reason });
    let mut report = ThreadImportResponse { from, skipped: unreadable.collect(), ..Default::default() };
    let mut is_settled = true;
    for (done, file) in (1..).zip(&home.sessions) {
        if !caller.connection.is_open() {
            return Err(Error::cancelled());
        }
        match Box::pin(import.one(file)).await {
            Ok(Some(Imported::New)) => report.imported += 1,
            Ok(Some(Imported::Updated)) => report.updated += 1,
            Ok(Some(Imported::Unchanged)) => report.unchanged += 1,
            Ok(None) => report.left_out += 1,
            Err(error) => {
                is_settled &= store.summary(&file.thread.to_string())?.is_none();
                report.skipped.push(SkippedSession { path: file.path.clone(), reason: error.message });
            }
        }
        caller
            .connection
            .notify(ThreadImportProgressNotification { done, total: home.sessions.len() as u32 });
    }
    // A thread that is behind its file has to be looked at again next time.
    if is_settled {
        store.remember(&key, &(began - CLOCK_MARGIN_MS).to_le_bytes(), None).await?;
    }
    Ok(report)
}

/// One run of an import.
struct Import<'a> {
    daemon: &'a Daemon,
    context: &'a ClientContext,
    config: Config,
    home: Arc<CodexHome>,
    /// A file that is older is not read again, if its thread is here.
    last_import: SystemTime,
    /// The provider and the model of a new thread.
    default_model: Option<(String, String)>,
    /// The settings of a new thread, by its folder.
    defaults: HashMap<PathBuf, Settings>,
}

impl Import<'_> {
    async fn one(&mut self, file: &SessionFile) -> Result<Option<Imported>> {
        if file.modified < self.last_import
            && self.daemon.services.store.summary(&file.thread.to_string())?.is_some()
        {
            return Ok(Some(Imported::Unchanged));
        }
        let (home, file) = (self.home.clone(), file.clone());
        let Some(mut session) = pools::LOGS.run(move || home.read(&file)).await.map_err(Error::refused)?
        else {
            return Ok(None);
        };
        // Codex has one provider for a key and for a ChatGPT plan, and we have two.
        if let Some((provider, _)) = &self.default_model
            && session.provider == OPENAI
            && self.config.provider(provider)?.kind == ProviderKind::ChatGpt
        {
            session.rename_provider(provider);
        }
        let settings = self.settings_for(&session)?;
        self.daemon.threads.import(session, settings).await.map(Some)
    }

    /// A session may narrow what a new thread in its folder could do. What it was once allowed does not carry over.
    fn settings_for(&mut self, session: &Session) -> Result<Settings> {
        if !self.defaults.contains_key(&session.cwd) {
            // The folder may be gone. Its project's restrictions apply at each turn anyway.
            let defaults = self.defaults_in(&session.cwd).or_else(|_| self.defaults_in(Path::new("/")))?;
            self.defaults.insert(session.cwd.clone(), defaults);
        }
        let mut settings = self.defaults[&session.cwd].clone();
        settings.cwd = self.context.cwd.join(&session.cwd);
        (settings.provider, settings.model) = self.model_for(session);
        if session.is_read_only {
            settings.sandbox = SandboxMode::ReadOnly.into();
        }
        if session.is_untrusted {
            settings.approvals = AskForApproval::Untrusted;
        }
        Ok(settings)
    }

    fn defaults_in(&self, cwd: &Path) -> Result<Settings> {
        let overrides = ThreadOverrides { cwd: Some(cwd.to_owned()), ..Default::default() };
        let patch = SettingsPatch::of_thread(overrides, self.context);
        Ok(settings::resolve(self.context, &Overrides::new(), None, patch)?.settings)
    }

    /// The session's own model, if its provider can be reached from here.
    fn model_for(&self, session: &Session) -> (String, String) {
        let own = (session.provider.clone(), session.model.clone());
        let Some(default) = self.default_model.clone() else { return own };
        // `openai` is always defined, whether or not the user has an account there.
        let is_set_up = own.0 == default.0 || own.0 != OPENAI && self.config.providers.contains_key(&own.0);
        if is_set_up && !own.1.is_empty() { own } else { default }
    }
}

/// Tells a client of Codex's sessions, for as long as there is no thread here.
pub fn mention_sessions(daemon: &Daemon, connection: &Connection) {
    let Some(home) = connection.context.env.codex_home().filter(|home| CodexHome::has_sessions(home)) else {
        return;
    };
    let first = daemon.services.store.list(&ListQuery { limit: 1, ..ListQuery::default() });
    if first.is_ok_and(|page| page.items.is_empty()) {
        let summary = format!(
            "Codex has sessions in {}. `threadkeep import` brings them in as threads.",
            home.display()
        );
        connection.notify(ConfigWarningNotification { summary, ..Default::default() });
    }
}
