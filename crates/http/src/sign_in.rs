//! Sign-ins that wait for a browser to come back, or for its address to be pasted.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::callback::{CallbackAddress, CallbackServer, Redirect};

/// The sign-ins under way: at most one for each account. Errors are sentences for the user.
#[derive(Default)]
pub struct SignIns {
    waiting: Mutex<HashMap<String, Waiting>>,
}

/// The handle of a [`SignIn`]. Dropping it cancels that.
struct Waiting {
    id: String,
    pasted: mpsc::Sender<Redirect>,
    _cancel: oneshot::Sender<()>,
}

/// A port that a browser can come back to. [`SignIn::wait`] has to run for it to be served.
pub struct SignIn {
    pub id: String,
    server: CallbackServer,
    redirect_sender: mpsc::Sender<Redirect>,
    redirects: mpsc::Receiver<Redirect>,
    cancelled: oneshot::Receiver<()>,
}

impl SignIns {
    pub const TIME_ALLOWED: Duration = Duration::from_secs(15 * 60);

    /// Begins a sign-in for `account`, and cancels the one that was waiting for it.
    pub async fn begin(&self, account: &str, address: CallbackAddress) -> Result<SignIn, String> {
        let earlier = self.waiting.lock().remove(account).map(|earlier| earlier.pasted);
        if let Some(earlier) = earlier
            && address.port() != 0
        {
            // It holds the port until it has ended.
            earlier.closed().await;
        }
        let server = CallbackServer::bind(address).await.map_err(cannot_listen)?;
        let (pasted, redirects) = mpsc::channel(1);
        let (cancel, cancelled) = oneshot::channel();
        let id = uuid::Uuid::now_v7().to_string();
        let waiting = Waiting { id: id.clone(), pasted: pasted.clone(), _cancel: cancel };
        self.waiting.lock().insert(account.to_owned(), waiting);
        Ok(SignIn { id, server, redirect_sender: pasted, redirects, cancelled })
    }

    /// Says whether this sign-in was still waiting.
    pub fn cancel(&self, id: &str) -> bool {
        let cancelled = self.waiting.lock().extract_if(|_, waiting| waiting.id == id).next();
        cancelled.is_some_and(|(_, waiting)| !waiting.pasted.is_closed())
    }

    pub fn cancel_for(&self, account: &str) {
        self.waiting.lock().remove(account);
    }

    /// Finishes a sign-in with the address that a browser on another machine was sent to. After an address that
    /// is not this sign-in's, it goes on waiting.
    pub async fn paste(&self, id: &str, address: &str) -> Result<(), String> {
        const OVER: &str = "That sign-in is over. Start another.";
        let pasted = self.waiting.lock().values().find(|one| one.id == id).map(|one| one.pasted.clone());
        Redirect::deliver(address, &pasted.ok_or(OVER)?).await.ok_or(OVER)?
    }
}

impl SignIn {
    pub fn redirect_uri(&self) -> String {
        self.server.address.to_string()
    }

    /// The first redirect that has this `state`. Any program or page can reach the port, so one with another
    /// neither ends the sign-in nor counts for it. Afterwards it is too late to cancel.
    pub async fn wait(mut self, state: &str, time_allowed: Duration) -> Result<Redirect, String> {
        let address = self.redirect_uri();
        let matching = async {
            loop {
                let redirect = self.redirects.recv().await?;
                if redirect.get("state") == Some(state) {
                    return Some(redirect);
                }
                redirect.answer(Err(format!(
                    "That is not the address of this sign-in. Copy the whole of the one that starts with {address}."
                )));
            }
        };
        tokio::select! {
            Some(redirect) = matching => Ok(redirect),
            error = self.server.serve(&self.redirect_sender) => Err(cannot_listen(error)),
            _ = &mut self.cancelled => Err("The sign-in was cancelled.".to_owned()),
            () = tokio::time::sleep(time_allowed) => Err(match time_allowed.as_secs() {
                seconds @ ..120 => format!("The sign-in was not finished within {seconds} s."),
                seconds => format!("The sign-in was not finished within {} minutes.", seconds / 60),
            }),
        }
    }
}

fn cannot_listen(error: std::io::Error) -> String {
    format!("Cannot listen on 127.0.0.1 for the browser: {error}.")
}
