//! The terminal client: bare `threadkeep`, and `threadkeep resume`.
//!
//! `view` decides everything and does no I/O. `driver` connects it to the keyboard, the daemon and the
//! `screen`.

mod action;
mod calls;
mod cells;
mod composer;
mod console;
mod diff;
mod driver;
mod input;
mod line;
mod login;
mod markdown;
mod menu;
mod outside;
mod question;
mod screen;
mod style;
mod syntax;
mod transcript;
mod view;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use threadkeep_client::state::ThreadState;
use threadkeep_client::{Client, Connector, Events, commands, message};
use threadkeep_protocol::{GetAccountParams, ThreadStartParams, ThreadStartResponse};

use self::action::{Call, Target};
use self::calls::Joined;
use self::console::Console;
use self::driver::Driver;
use self::input::Inputs;
pub use self::login::{LoginMethod, sign_in, sign_in_to_mcp_server};
use self::menu::{Entry, Menu};
use self::screen::Screen;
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
        ensure!(
            console::has_terminal(),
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
        Console::open()?.pick(menu.context("there are no threads yet; `threadkeep` starts one")?).await
    }

    /// Starts a thread. If that fails because no model is set up, it offers the ways to get one, and gives `None`
    /// if the user takes none of them.
    pub async fn start_thread(&self, params: ThreadStartParams) -> Result<Option<ThreadStartResponse>> {
        self.offer_trust(params.overrides.cwd.as_deref().unwrap_or(Path::new("."))).await?;
        let failure = match self.client.call(params.clone()).await {
            Ok(session) => return Ok(Some(session)),
            Err(failure) => failure,
        };
        let account = self.client.call(GetAccountParams {}).await;
        if params.overrides.model_provider.is_some()
            || !account.is_ok_and(|account| account.model_provider.is_none())
        {
            return Err(failure.into());
        }
        writeln!(io::stdout(), "Threadkeep has no model to work with yet.")?;
        if sign_in(&self.connector, None).await?.is_none() {
            return Ok(None);
        }
        Ok(Some(self.client.call(params).await?))
    }

    /// Asks before the thread starts, since a project's sandbox and model count only from then.
    async fn offer_trust(&self, cwd: &Path) -> Result<()> {
        // Starting the thread reports whatever is wrong with the settings.
        let Ok(Some(proposal)) = commands::trust_proposal(&self.client, cwd).await else { return Ok(()) };
        let mut console = Console::open()?;
        console.say(&format!(
            "{}:\n  {}\n{}\n",
            proposal.title,
            proposal.lines.join("\n  "),
            proposal.question
        ))?;
        let entry =
            |label: &str, detail: &str, value| Entry { label: label.into(), detail: detail.into(), value };
        let step = proposal.choices.into_iter().next().map(|choice| choice.step);
        let entries = vec![entry("no", "Go on without them", None), entry("yes", "Until they change", step)];
        if let Some(step) = console.pick(Menu::new("Trust", entries, 0)).await?.flatten() {
            step.take(&self.client, &ThreadState::default()).await?;
        }
        Ok(())
    }

    /// Shows the thread of `session`, sends `prompt` to it, and runs until the user leaves. With no prompt,
    /// `images` wait in the draft.
    pub async fn converse(
        self,
        session: ThreadStartResponse,
        prompt: Option<String>,
        images: &[PathBuf],
    ) -> Result<()> {
        let Self { connector, client, events } = self;
        let target = Target::Existing(session.thread.id.clone(), Box::default());

        let mut view = View::new(std::env::home_dir(), screen::size()?.columns);
        if let Some(prompt) = prompt.filter(|prompt| !prompt.trim().is_empty()) {
            let words: Vec<_> =
                [prompt].into_iter().chain(images.iter().map(|path| message::mention(path))).collect();
            view.call(Call::Send(words.join(" ")));
        } else {
            images.iter().for_each(|path| view.attach(path));
        }
        let driver = Driver::new(connector, view, &target, Joined { client, events, session });
        driver.run(&mut Screen::open()?, &mut Inputs::new()?).await
    }
}
