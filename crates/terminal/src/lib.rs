//! The terminal client: bare `threadkeep`, and `threadkeep resume`.
//!
//! `view` decides everything and does no I/O. `driver` connects it to the keyboard, the daemon and the
//! `screen`.

mod action;
mod calls;
mod cells;
mod composer;
mod diff;
mod driver;
mod input;
mod line;
mod markdown;
mod menu;
mod question;
mod screen;
mod transcript;
mod view;

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use threadkeep_client::{Client, Connector, Events};
use threadkeep_protocol::ThreadStartResponse;

use self::action::{Call, Target};
use self::calls::Joined;
use self::driver::Driver;
use self::input::{Input, Inputs};
use self::menu::Outcome;
use self::screen::{Frame, Screen};
use self::view::View;

/// A user's terminal and its connection to the daemon, before there is a thread.
pub struct Terminal {
    connector: Connector,
    client: Client,
    events: Events,
}

impl Terminal {
    /// Fails unless standard input and output are a terminal.
    pub async fn connect(connector: Connector) -> Result<Self> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        ensure!(
            io::stdin().is_terminal() && io::stdout().is_terminal() && !is_dumb,
            "a conversation needs a terminal; `threadkeep exec \"task\"` works without one"
        );
        let (client, events) = Client::connect(&connector, calls::CLIENT_NAME).await?;
        Ok(Self { connector, client, events })
    }

    /// The connection on which to start or resume the thread for [`Terminal::converse`].
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Lets the user pick a recent thread, and returns its id unless they pick none.
    pub async fn pick_thread(&self, cwd: &Path) -> Result<Option<String>> {
        let (threads, now) =
            (calls::recent_threads(&self.client).await?, jiff::Timestamp::now().as_millisecond());
        let menu = view::thread_menu(threads, cwd, now, |id| id);
        let mut menu = menu.context("there are no threads yet; `threadkeep` starts one")?;
        let (mut screen, mut inputs) = (Screen::open()?, Inputs::new()?);
        loop {
            screen.draw(|size| {
                let live = menu.rows(size.columns, size.rows - 1);
                Frame { finished: Vec::new(), cursor: Some((0, live[0].width())), live }
            })?;
            match inputs.next().await? {
                Input::Key(key) => match menu.key(key) {
                    Outcome::Open => {}
                    Outcome::Dismissed => return Ok(None),
                    Outcome::Picked(id) => return Ok(Some(id)),
                },
                Input::Paste(text) => menu.narrow(&text),
                Input::Resize => {}
                Input::End => return Ok(None),
            }
        }
    }

    /// Shows the thread of `session`, sends `prompt` to it, and runs until the user leaves.
    pub async fn converse(self, session: ThreadStartResponse, prompt: Option<String>) -> Result<()> {
        let Self { connector, client, events } = self;
        let target = Target::Existing(session.thread.id.clone(), Box::default());

        let mut view = View::new(std::env::home_dir(), screen::size()?.columns);
        if let Some(prompt) = prompt.filter(|prompt| !prompt.trim().is_empty()) {
            view.call(Call::Send(prompt));
        }
        let driver = Driver::new(connector, view, &target, Joined { client, events, session });
        driver.run(&mut Screen::open()?, &mut Inputs::new()?).await
    }
}
