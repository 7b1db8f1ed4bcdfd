//! The terminal client: bare `threadkeep`, and `threadkeep resume`.
//!
//! [`view`] decides everything and does no I/O. [`driver`] connects it to the keyboard, the daemon and the
//! [`screen`].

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
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use threadkeep_client::{Client, Connector, Events};

use self::action::{Call, Target};
use self::calls::Joined;
use self::driver::Driver;
use self::input::{Input, Inputs};
use self::menu::Outcome;
use self::screen::{Frame, Screen};
use self::view::View;
use crate::settings::Settings;
use crate::thread_flags::{self, Named, ThreadFlags};
use crate::threads::find;

#[derive(clap::Args, Default, PartialEq)]
pub struct Args {
    /// With no command, open a conversation, and begin it with this message
    pub prompt: Option<String>,
    #[command(flatten)]
    thread: ThreadFlags,
}

#[derive(clap::Args)]
#[command(mut_args = ThreadFlags::make_global)]
pub struct ResumeArgs {
    /// The thread's id, or its start [default: pick from a list]
    id: Option<String>,
    /// The thread last used in this directory
    #[arg(long, conflicts_with = "id")]
    last: bool,
    #[command(flatten)]
    thread: ThreadFlags,
}

pub async fn start(args: Args, settings: Settings) -> Result<ExitCode> {
    Launch::new(settings).await?.converse(None, &args.thread, args.prompt).await
}

pub async fn resume(args: ResumeArgs, settings: Settings) -> Result<ExitCode> {
    let launch = Launch::new(settings).await?;
    let thread = match &args.id {
        Some(prefix) => Some(find::by_prefix(&launch.client, prefix).await?),
        None if args.last => Some(find::latest(&launch.client, Some(&args.thread.directory()?)).await?),
        None => launch.pick(&args.thread.directory()?).await?,
    };
    if thread.is_none() { Ok(ExitCode::SUCCESS) } else { launch.converse(thread, &args.thread, None).await }
}

/// The terminal and the daemon, before there is a thread.
struct Launch {
    settings: Settings,
    connector: Connector,
    client: Client,
    events: Events,
}

impl Launch {
    async fn new(settings: Settings) -> Result<Self> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        ensure!(
            io::stdin().is_terminal() && io::stdout().is_terminal() && !is_dumb,
            "a conversation needs a terminal; `threadkeep exec \"task\"` works without one"
        );
        let connector = settings.connector()?;
        let (client, events) = Client::connect(&connector, calls::CLIENT_NAME).await?;
        Ok(Self { settings, connector, client, events })
    }

    /// `None` if the user picks nothing.
    async fn pick(&self, cwd: &Path) -> Result<Option<String>> {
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

    async fn converse(
        self,
        thread: Option<String>,
        flags: &ThreadFlags,
        prompt: Option<String>,
    ) -> Result<ExitCode> {
        let Self { settings, connector, client, events } = self;
        let named = Named::read(&client, &settings, thread.is_some()).await?;
        let overrides = flags.overrides(&named, &settings).await?;
        let session = match thread {
            Some(id) => thread_flags::resume(&client, id, overrides, &named, true).await?,
            None => calls::open(&client, Target::New(overrides.into())).await?,
        };
        let target = Target::Existing(session.thread.id.clone(), Box::default());

        let mut view = View::new(std::env::home_dir(), screen::size()?.columns);
        if let Some(prompt) = prompt.filter(|prompt| !prompt.trim().is_empty()) {
            view.call(Call::Send(prompt));
        }
        let driver = Driver::new(connector, view, &target, Joined { client, events, session });
        driver.run(&mut Screen::open()?, &mut Inputs::new()?).await?;
        Ok(ExitCode::SUCCESS)
    }
}
