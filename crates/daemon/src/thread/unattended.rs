//! The one way that a thread goes on by itself: when its log says that something is due.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;
use threadkeep_agent::machine::{Input, TurnRequest};
use threadkeep_agent::state::Due;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Thread, Threads, TurnStart};
use crate::connection::Caller;
use crate::error::{Error, Result};
use crate::now_ms;
use crate::settings::{ClientContext, SettingsPatch, TurnConfig};

/// Timers stand still while a laptop sleeps, so a long wait looks at the clock this often.
const MAX_SLEEP: Duration = Duration::from_secs(60);

/// The task that will have the thread proceed. Dropping it calls that off.
pub struct Alarm {
    due: Due,
    _task: DropGuard,
}

impl Thread {
    /// Follows every change of state. The turn starts from a task of its own, so none starts under whoever
    /// holds the thread's lock.
    pub(super) fn set_alarm(&mut self) {
        let due = if self.stale { None } else { self.machine.due() };
        if due == self.alarm.as_ref().map(|alarm| alarm.due) {
            return;
        }
        self.alarm = None;
        let Some(due) = due else { return };
        let called_off = CancellationToken::new();
        self.alarm = Some(Alarm { due, _task: called_off.clone().drop_guard() });
        let handle = self.handle.clone();
        tokio::spawn(async move {
            let ring = async {
                if let Due::Retry(until) = due {
                    sleep_until(until).await;
                }
                handle.lock().await
            };
            if let Some(Some(mut thread)) = called_off.run_until_cancelled(ring).await {
                thread.proceed().await;
            }
        });
    }

    async fn proceed(&mut self) {
        self.alarm = None;
        if self.handle.threads.is_stopping.load(Ordering::Relaxed) || self.handle.gone.load(Ordering::Relaxed)
        {
            return;
        }
        let started = match self.find_context() {
            Ok(()) => self.start_turn(TurnStart::new(TurnRequest::Due)).await.map(drop),
            Err(why) => Err(why),
        };
        if let Err(why) = started {
            let _ = self.feed(None, [Input::Stall(Some(why.message))]).await;
        }
    }

    /// A restart loses the context that a thread worked in, with its keys. A subscriber's takes its place, or
    /// else the daemon's own if that would do the same.
    fn find_context(&mut self) -> Result<()> {
        self.adopt_a_subscriber();
        if self.handle.context.lock().is_some() {
            return Ok(());
        }
        let own = self.resolve_with_key(&self.handle.threads.default_context);
        let why = match own {
            Ok(own) if Some(setup_of(&own)) == self.state().setup => return Ok(()),
            Ok(_) => "Its endpoint or restrictions were not those of config.toml as it is now.".to_owned(),
            Err(error) => error.message,
        };
        let id = self.id();
        Err(Error::refused(format!(
            "The daemon has restarted, and this thread waits for a client: `threadkeep resume {id}`. {why}"
        )))
    }

    fn adopt_a_subscriber(&mut self) {
        if self.handle.context.lock().is_some() {
            return;
        }
        let subscribers = self.handle.subscribers.clone();
        let mut connections = subscribers.connections().into_iter();
        if let Some(able) = connections.find(|it| self.resolve_with_key(&subscribers.context_of(it)).is_ok())
        {
            self.work_for(Some(&able));
        }
    }

    fn resolve_with_key(&self, context: &ClientContext) -> Result<TurnConfig> {
        let resolved = self.resolve(context, SettingsPatch::default())?;
        let provider = resolved.config.provider(&resolved.settings.provider)?;
        threadkeep_model::check_credentials(provider, &resolved.config.env)?;
        Ok(resolved)
    }

    /// What the log must learn for work to go on after a restart as it would have without one.
    pub(super) fn new_setup(&mut self) -> Option<Input> {
        if !self.state().has_unattended_work() || self.handle.context.lock().is_none() {
            return None;
        }
        let setup = setup_of(&*self.turn_config().ok()?);
        (self.state().setup.as_ref() != Some(&setup)).then_some(Input::Setup(setup))
    }

    /// A client has come, or the user has signed in, so what could not start may now.
    pub async fn look_again(&mut self) {
        if self.state().has_unattended_work() {
            self.adopt_a_subscriber();
        }
        if self.machine.is_stalled() {
            let _ = self.feed(None, [Input::Stall(None)]).await;
        }
    }

    /// Feeds an input that leads to turns. They run in the caller's context, unless the thread is in the midst
    /// of a turn in another's.
    pub async fn leave_work(&mut self, caller: &Caller, input: Input) -> Result<()> {
        self.subscribe(caller, None);
        if self.state().active.is_none() {
            self.work_for(Some(&caller.connection));
        } else {
            self.work_for_if_orphaned(&caller.connection);
        }
        self.feed(Some(caller), [input, Input::Stall(None)]).await
    }

    /// A job that a restart has ended counts as exited, or the model would wait for it for ever.
    pub(super) fn watch_job(&self, id: String) {
        let exit = self.resources.jobs.exit_of(id.parse().unwrap_or_default());
        let reporter = self.reporter();
        tokio::spawn(async move {
            let was_stopped = exit.await;
            if let Some(mut thread) = reporter.thread().await {
                let _ = thread.feed(None, [Input::JobExited { id, wakes: !was_stopped }]).await;
            }
        });
    }
}

impl Threads {
    /// Loads the threads that have work to go on with, which is all that it takes for them to try.
    pub async fn resume_unattended(self: Arc<Self>) {
        for id in self.services.query(|store| store.unattended()).await.unwrap_or_default() {
            match self.open(&id).await {
                Ok(mut thread) => thread.look_again().await,
                Err(error) => tracing::warn!(thread = id, %error, "cannot go on"),
            }
        }
    }
}

/// A client's flags and variables may have sent the thread to another server, or confined it further. It is
/// a digest because an address can hold a secret.
fn setup_of(TurnConfig { config, settings, .. }: &TurnConfig) -> String {
    let address = config.provider(&settings.provider).ok().map(|provider| &provider.base_url);
    blake3::hash(json!([address, config.restrictions()]).to_string().as_bytes()).to_string()
}

async fn sleep_until(time: i64) {
    while let Ok(left @ 1..) = u64::try_from(time - now_ms()) {
        tokio::time::sleep(Duration::from_millis(left).min(MAX_SLEEP)).await;
    }
}
