//! Starting and interrupting turns, for a client or for none.

use std::sync::Arc;

use threadkeep_agent::machine::{Input, TurnRequest};
use threadkeep_protocol::{ApprovalsReviewer, Turn, TurnItemsView};

use super::Thread;
use crate::connection::Caller;
use crate::error::{Error, Result};
use crate::new_id;
use crate::settings::TurnConfig;

/// All that a turn is started with.
pub struct TurnStart<'a> {
    pub request: TurnRequest,
    /// The client that asks. With none, the turn runs in the context that the thread last worked in.
    pub caller: Option<&'a Caller>,
    /// The reviewer that the caller named, which says whether it can be asked.
    pub named_reviewer: Option<ApprovalsReviewer>,
    /// New settings that come with the turn.
    pub turn_config: Option<Arc<TurnConfig>>,
}

impl TurnStart<'_> {
    /// With no client and no change of settings.
    pub fn new(request: TurnRequest) -> Self {
        Self { request, caller: None, named_reviewer: None, turn_config: None }
    }
}

impl Thread {
    /// During a turn, a message or a command joins that turn, which is then the one returned.
    pub async fn start_turn(&mut self, start: TurnStart<'_>) -> Result<Turn> {
        let TurnStart { request, caller, named_reviewer, mut turn_config } = start;
        self.machine.admits(&request)?;
        let client = caller.map(|caller| &caller.connection);
        if let Some(caller) = caller {
            self.subscribe(caller, named_reviewer);
        }
        let is_new = self.state().active.is_none();
        if is_new {
            self.work_for(client);
            if turn_config.is_none() {
                // The project may have narrowed the thread's settings. If they do not load, the turn fails with that.
                turn_config = self.resolve_anew().ok().map(Arc::new);
            }
            self.turn_config.clone_from(&turn_config);
            Box::pin(self.restore_worktree()).await?;
        } else if let Some(client) = client
            && self.state().quota_wait().is_some()
        {
            // This client may have the key that has quota left.
            self.work_for(Some(client));
        }
        let before = self.state().settings.clone();
        let mut inputs = Vec::new();
        if let Some(turn_config) = &turn_config {
            inputs.push(self.prepare_change(client, turn_config.settings.clone()).await);
        }
        inputs.push(Input::Start { turn: new_id(), request });
        self.feed(caller, inputs).await?;
        if is_new {
            self.announce_neighbour();
        }
        if let Some(turn_config) = &turn_config {
            self.announce_if_changed(&before, &turn_config.config);
        }
        let turn = self.state().turns.last().ok_or_else(|| Error::internal("the turn did not start"))?;
        Ok(turn.view(TurnItemsView::NotLoaded))
    }

    /// Interrupts the turn, if there is one. [`super::Handle::wait_for_end`] waits until it has ended.
    pub async fn interrupt(&mut self) {
        if let Some(turn) = self.state().active_turn().map(|record| record.turn.id.clone()) {
            let _ = self.feed(None, [Input::Interrupt { turn }]).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use threadkeep_agent::log::{Message, Origin};
    use threadkeep_protocol::{Hello, Home, ThreadOverrides, TurnStatus, UserInput};
    use threadkeep_scripted::Scripted;
    use threadkeep_store::Store;

    use super::*;
    use crate::services::Services;
    use crate::settings::{self, ClientContext, Overrides, SettingsPatch};
    use crate::thread::{Handle, Threads};

    #[tokio::test]
    async fn a_turn_runs_with_no_client() {
        let folder = tempfile::tempdir().unwrap();
        let model = Scripted::start();
        let home = Home::at(folder.path());
        std::fs::write(home.config(), model.config()).unwrap();
        let hello = Hello { cwd: folder.path().into(), env: Vec::new(), ..Hello::current(Vec::new(), None) };
        let context = Arc::new(ClientContext::new(hello, &home));
        let patch = SettingsPatch::of_thread(ThreadOverrides::default(), &context);
        let turn_config = settings::resolve(&context, &Overrides::new(), None, patch).unwrap();
        let services = Services::new(home, Store::in_memory().unwrap(), turn_config.config.clone());
        let threads = Threads::new(Arc::new(services), context);

        let origin = Origin { id: new_id(), ..Origin::default() };
        let mut thread = threads.create(origin.clone(), &turn_config, false, None).await.unwrap();
        let message = Message { id: new_id(), input: vec![UserInput::text("wake up")], ..Message::default() };
        thread.start_turn(TurnStart::new(TurnRequest::Message(message))).await.unwrap();
        Handle::wait_for_end(thread).await;

        let thread = threads.open(&origin.id).await.unwrap();
        assert_eq!(thread.state().turns[0].turn.status, TurnStatus::Completed);
        assert!(model.last_request().contains("wake up"));
    }
}
