//! The loop that feeds the view from the keyboard and the daemon, and carries out its actions. Nothing in it
//! waits for the daemon, so keys always work.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::{FutureExt, LocalBoxFuture, OptionFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tempfile::TempPath;
use threadkeep_client::{Client, Connector, Error, Events, browser, commands};
use threadkeep_protocol::RpcError;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::action::{Action, Call, Reply, Target};
use crate::calls::{self, Joined};
use crate::input::{Input, Inputs};
use crate::outside;
use crate::screen::{Frame, Screen};
use crate::view::{ConnectionState, View};

/// The daemon's events are drawn at most this often.
const FRAME: Duration = Duration::from_millis(16);
/// Frames that are costly, such as those of a huge table, come less often, down to this.
const SLOWEST_FRAME: Duration = Duration::from_millis(200);
/// Leaves a service manager the time to restart the daemon its own way.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(8);
/// How long leaving waits for requests that are on their way.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Owns the view and the connection, and carries messages between them.
pub struct Driver {
    connector: Connector,
    view: View,
    connection: Option<(Client, Events)>,
    joining: Option<LocalBoxFuture<'static, Attempt>>,
    calls: FuturesUnordered<LocalBoxFuture<'static, (Call, Result<Reply>)>>,
    retry: Duration,
    /// Images from the clipboard, which last until the client ends.
    pasted: Vec<TempPath>,
    /// Unix milliseconds at an instant, so that setting the system's clock disturbs nothing.
    epoch: (i64, Instant),
}

enum Attempt {
    Joined(Target, Box<Joined>),
    Failed(Error),
    /// The daemon was stopped, and nobody has started another.
    Stopped,
}

impl Driver {
    pub fn new(connector: Connector, view: View, target: &Target, joined: Joined) -> Self {
        let epoch = (jiff::Timestamp::now().as_millisecond(), Instant::now());
        let calls = FuturesUnordered::new();
        let mut driver = Self {
            connector,
            view,
            connection: None,
            joining: None,
            calls,
            retry: FIRST_RETRY,
            pasted: Vec::new(),
            epoch,
        };
        driver.adopt(target, joined);
        driver
    }

    fn now(&self) -> i64 {
        self.epoch.0 + self.epoch.1.elapsed().as_millis() as i64
    }

    pub async fn run(mut self, screen: &mut Screen, inputs: &mut Inputs) -> Result<()> {
        let (mut earliest, mut due) = (Instant::now(), Some(Instant::now()));
        loop {
            while let Some(action) = self.view.next_action() {
                if action == Action::Quit {
                    return self.leave(screen).await;
                }
                self.perform(action, screen, inputs).await?;
            }
            if due.is_some_and(|due| due <= Instant::now()) {
                let (began, now) = (Instant::now(), self.now());
                screen.draw(|size| self.view.frame(size, now))?;
                earliest = Instant::now() + (began.elapsed() * 4).clamp(FRAME, SLOWEST_FRAME);
                due = self
                    .view
                    .changes_in(now)
                    .map(|ms| earliest.max(began + Duration::from_millis(ms.unsigned_abs())));
            }
            let event = OptionFuture::from(self.connection.as_mut().map(|(_, events)| events.next()));
            tokio::select! {
                // A key pressed before an approval arrived is handled before it too.
                biased;
                input = inputs.next() => match input? {
                    Input::Key(key) => self.view.key(key, self.now()),
                    Input::Paste(text) => match outside::dropped_images(&text) {
                        Some(paths) => paths.iter().for_each(|path| self.view.attach(path)),
                        None => self.view.paste(&text, self.now()),
                    },
                    Input::Resize => {}
                    Input::End => return self.leave(screen).await,
                },
                Some(attempt) = OptionFuture::from(self.joining.as_mut()) => self.attempted(attempt),
                Some((call, reply)) = self.calls.next() => match reply {
                    Ok(reply) => self.view.replied(reply, self.now()),
                    Err(error) => self.view.failed(call, &format!("{error:#}")),
                },
                Some(event) = event => match event {
                    Ok(event) => self.view.event(event, self.now()),
                    Err(error) => self.lost(&error),
                },
                Some(()) = OptionFuture::from(due.map(sleep_until)) => continue,
            }
            due = Some(earliest);
        }
    }

    async fn perform(&mut self, action: Action, screen: &mut Screen, inputs: &mut Inputs) -> Result<()> {
        let mut outcome = Ok(());
        match action {
            Action::Quit => {}
            Action::Suspend => screen.suspend()?,
            Action::ClearScreen => screen.clear()?,
            Action::Join(target) => self.join(target),
            Action::Call(call) => self.call(call),
            Action::Answer(id, answer) => {
                // If the connection is lost, the next one is asked again.
                if let Some(client) = self.client() {
                    let _ = client.respond(id, answer).await;
                }
            }
            Action::Withdraw(id) => {
                let error =
                    RpcError::new(RpcError::METHOD_NOT_FOUND, "the terminal client cannot answer this");
                if let Some(client) = self.client() {
                    let _ = client.respond_error(id, error).await;
                }
            }
            Action::OpenBrowser(url) => {
                self.view.show_link(if browser::open(&url) { "Opened:" } else { "Open:" }, &url)
            }
            Action::Edit(draft) => {
                outcome = step_aside(screen, inputs, outside::edit(&draft))
                    .await?
                    .map(|text| self.view.edited(&text));
            }
            Action::Page(lines) => {
                let text = screen.paint(lines);
                outcome = step_aside(screen, inputs, outside::page(&text)).await?;
            }
            Action::SignIn => {
                let method =
                    step_aside(screen, inputs, Box::pin(crate::sign_in(&self.connector, None))).await?;
                outcome = method.map(|method| method.iter().for_each(|_| self.view.note("Signed in.")));
            }
            Action::Copy(text) => {
                screen.copy(&text)?;
                outside::copy(&text).await;
            }
            Action::PasteImage => {
                outcome = outside::paste_image().await.map(|image| {
                    self.view.attach(&image);
                    self.pasted.push(image);
                });
            }
        }
        if let Err(error) = outcome {
            self.view.complain(&format!("{error:#}"));
        }
        Ok(())
    }

    fn client(&self) -> Option<&Client> {
        self.connection.as_ref().map(|(client, _)| client)
    }

    fn call(&mut self, call: Call) {
        let Some(client) = self.client().cloned() else {
            return self.view.failed(call, "there is no connection to the daemon");
        };
        let state = self.view.state().clone();
        self.calls
            .push(async move { (call.clone(), calls::perform(&client, &state, call).await) }.boxed_local());
    }

    fn join(&mut self, target: Target) {
        let connector = self.connector.clone();
        self.joining = Some(async move { attempt(&connector, target).await }.boxed_local());
    }

    fn adopt(&mut self, target: &Target, Joined { client, events, session }: Joined) {
        self.connection = Some((client, events));
        self.retry = FIRST_RETRY;
        self.view.joined(session, target, self.now());
    }

    fn attempted(&mut self, attempt: Attempt) {
        self.joining = None;
        match attempt {
            Attempt::Joined(target, joined) => self.adopt(&target, *joined),
            Attempt::Stopped => {
                self.view.set_connection(ConnectionState::Stopped);
                self.reconnect();
            }
            Attempt::Failed(error) if self.connection.is_some() => {
                self.view.complain(&error.to_string());
                self.view.stayed();
            }
            Attempt::Failed(error) => self.lost(&error),
        }
    }

    fn lost(&mut self, error: &Error) {
        self.connection = None;
        if !matches!(error, Error::Disconnected { reason: None }) {
            self.view.warn_once(&error.to_string());
        }
        if matches!(error, Error::Rpc(_) | Error::Message(_) | Error::Refused(_)) {
            return self.view.set_connection(ConnectionState::Gone);
        }
        self.view.set_connection(ConnectionState::Reconnecting);
        if self.joining.is_none() {
            self.reconnect();
        }
    }

    fn reconnect(&mut self) {
        let (connector, wait) = (self.connector.clone(), self.retry);
        let target = Target::Existing(self.view.thread_id().to_owned(), Box::default());
        self.retry = (wait * 2).min(SLOWEST_RETRY);
        let rejoin = async move {
            sleep(wait).await;
            // A daemon that stops takes its socket away. One that dies leaves it behind.
            if connector.home.socket().exists() {
                attempt(&connector, target).await
            } else {
                Attempt::Stopped
            }
        };
        self.joining = Some(rejoin.boxed_local());
    }

    async fn leave(mut self, screen: &mut Screen) -> Result<()> {
        // A message sent just before leaving must arrive, or the user must hear that it did not.
        while let Ok(Some((call, reply))) = timeout(LEAVE_TIMEOUT, self.calls.next()).await {
            if let (Call::Send(text) | Call::Queue(text), Err(error)) = (call, reply) {
                self.view.complain(&format!("This message was not sent: {error:#}\n{text}"));
            }
        }
        // An answer has no response, so this request behind it also shows that it has arrived.
        let mut at_work = Vec::new();
        if let Some(client) = self.client()
            && let Ok(Ok(rows)) =
                timeout(LEAVE_TIMEOUT, commands::at_work(client, self.view.thread_id())).await
        {
            at_work = rows;
        }
        Ok(screen.draw(|_| Frame { finished: self.view.leave(at_work), ..Frame::default() })?)
    }
}

/// Leaves the terminal to another program. The daemon holds the thread's events meanwhile.
async fn step_aside<T>(
    screen: &mut Screen,
    inputs: &mut Inputs,
    program: impl Future<Output = T>,
) -> Result<T> {
    screen.give_back()?;
    let outcome = inputs.lend(program).await?;
    Screen::take()?;
    Ok(outcome)
}

async fn attempt(connector: &Connector, target: Target) -> Attempt {
    match calls::join(connector, target.clone()).await {
        Ok(joined) => Attempt::Joined(target, joined.into()),
        Err(error) => Attempt::Failed(error),
    }
}
