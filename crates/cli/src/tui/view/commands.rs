//! Slash commands.

use std::collections::BTreeMap;

use threadkeep_protocol::{AskForApproval, SandboxMode, SandboxPolicy, ThreadOverrides};

use super::super::action::{Action, Call, Target};
use super::super::line::Line;
use super::super::menu::{self, Entry, Menu};
use super::{Link, View};

pub struct Command {
    pub name: &'static str,
    pub help: &'static str,
    run: Run,
}

enum Run {
    Plain(fn(&mut View)),
    WithWords(fn(&mut View, &[&str])),
}

const fn plain(name: &'static str, help: &'static str, run: fn(&mut View)) -> Command {
    Command { name, help, run: Run::Plain(run) }
}

static COMMANDS: [Command; 12] = [
    Command {
        name: "/model",
        help: "Pick a model, or name one: /model NAME [EFFORT]",
        run: Run::WithWords(View::model),
    },
    plain("/permissions", "Choose what the agent may do without asking", View::permissions),
    plain("/diff", "Show the changes that are not committed", |view| view.call(Call::Diff)),
    plain("/undo", "Take back the last turn and its edits, after a preview", |view| {
        view.call(Call::PreviewUndo)
    }),
    plain("/redo", "Take back the last undo", |view| view.call(Call::PreviewRedo)),
    plain("/continue", "Pick up an interrupted or failed turn", |view| view.call(Call::Continue)),
    plain("/compact", "Summarize the history to free context", |view| view.call(Call::Compact)),
    plain("/fork", "Go on in a copy of this thread", |view| {
        view.act(Action::Join(Target::ForkOf(view.thread_id().to_owned())));
    }),
    plain("/new", "Start a thread with this directory, model and permissions", View::new_thread),
    plain("/resume", "Move to another thread", |view| view.call(Call::ListThreads)),
    plain("/help", "List the commands and keys", View::help),
    plain("/quit", "Leave; a running turn goes on", |view| view.act(Action::Quit)),
];

const KEYS: [(&str, &str); 7] = [
    ("Enter", "Send; during a turn, steer it"),
    ("Ctrl-J", "New line, as is Alt-Enter"),
    ("Up, Down", "Earlier messages"),
    ("Esc", "Interrupt the turn"),
    ("Tab", "Move between a draft and a question"),
    ("Ctrl-C", "Clear the draft, or else interrupt, or else leave"),
    ("Ctrl-D", "Leave; a running turn goes on"),
];

const PRESETS: [(&str, &str, SandboxMode, AskForApproval); 4] = [
    ("read only", "Asks before it changes anything", SandboxMode::ReadOnly, AskForApproval::OnRequest),
    (
        "ask first",
        "Asks before each edit or command that may write",
        SandboxMode::WorkspaceWrite,
        AskForApproval::Untrusted,
    ),
    (
        "workspace",
        "Asks before it leaves the sandbox",
        SandboxMode::WorkspaceWrite,
        AskForApproval::OnRequest,
    ),
    ("full access", "Has no sandbox, and never asks", SandboxMode::DangerFullAccess, AskForApproval::Never),
];

/// A message that starts with a path, or with a space, is no command.
pub fn is_command(text: &str) -> bool {
    let word = text.split(char::is_whitespace).next().and_then(|word| word.strip_prefix('/'));
    word.is_some_and(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

impl View {
    /// The commands that the draft is the start of.
    pub(super) fn suggestions(&self) -> Vec<&'static Command> {
        let text = self.composer.text();
        let is_typing = text.starts_with('/') && !self.composer.is_recalling();
        COMMANDS.iter().filter(|command| is_typing && command.name.starts_with(text)).collect()
    }

    /// A draft that cannot be run stays in the composer.
    pub(super) fn run_command(&mut self, text: &str) {
        let words: Vec<_> = text.split_whitespace().collect();
        let Some((name, words)) = words.split_first() else { return };
        let Some(command) = COMMANDS.iter().find(|command| command.name.eq_ignore_ascii_case(name)) else {
            return self.complain(&format!(
                "There is no {name}; /help lists the commands. To send this as a message, put a space first."
            ));
        };
        let is_possible = match self.link {
            Link::Online => true,
            Link::Gone => matches!(command.name, "/new" | "/resume" | "/help" | "/quit"),
            _ => matches!(command.name, "/help" | "/quit"),
        };
        match command.run {
            _ if !is_possible => return,
            Run::Plain(_) if !words.is_empty() => {
                return self.complain(&format!("{name} takes nothing after it."));
            }
            Run::Plain(run) => run(self),
            Run::WithWords(run) => run(self, words),
        }
        self.composer.take();
    }

    fn help(&mut self) {
        let commands = COMMANDS.iter().map(|command| (command.name, command.help));
        let mut lines = menu::list(&commands.chain(KEYS).collect::<Vec<_>>(), None, self.transcript.columns);
        lines.insert(COMMANDS.len(), Line::default());
        self.transcript.print(lines);
    }

    fn model(&mut self, words: &[&str]) {
        match *words {
            [] => self.call(Call::ListModels { provider: self.session.model_provider.clone() }),
            [model] => self.call(use_model(model, None)),
            [model, effort] => self.call(use_model(model, Some(effort))),
            _ => self.complain("/model takes a name and an effort at most, such as /model gpt-5 high."),
        }
    }

    fn permissions(&mut self) {
        let entry = |(label, detail, sandbox, approval): (&str, &str, _, _)| {
            let overrides = ThreadOverrides {
                sandbox: Some(sandbox),
                approval_policy: Some(approval),
                ..Default::default()
            };
            Entry {
                label: label.into(),
                detail: detail.into(),
                value: Action::Call(Call::Configure(overrides.into())),
            }
        };
        self.menu = Some(Menu::new("Permissions", PRESETS.map(entry).into(), self.preset().unwrap_or(0)));
    }

    fn sandbox_mode(&self) -> Option<SandboxMode> {
        match self.session.sandbox {
            SandboxPolicy::ReadOnly { .. } => Some(SandboxMode::ReadOnly),
            SandboxPolicy::WorkspaceWrite { .. } => Some(SandboxMode::WorkspaceWrite),
            SandboxPolicy::DangerFullAccess => Some(SandboxMode::DangerFullAccess),
            SandboxPolicy::ExternalSandbox { .. } => None,
        }
    }

    fn preset(&self) -> Option<usize> {
        let current = (self.sandbox_mode()?, self.session.approval_policy);
        PRESETS.iter().position(|(_, _, sandbox, approval)| (*sandbox, *approval) == current)
    }

    pub(super) fn permissions_label(&self) -> String {
        let sandbox = match self.sandbox_mode() {
            Some(SandboxMode::ReadOnly) => "read only",
            Some(SandboxMode::WorkspaceWrite) => "workspace",
            Some(SandboxMode::DangerFullAccess) => "full access",
            None => "external sandbox",
        };
        match (self.preset(), self.session.approval_policy) {
            (Some(preset), _) => PRESETS[preset].0.to_owned(),
            (None, AskForApproval::Never) => format!("{sandbox}, never asks"),
            (None, AskForApproval::Untrusted) => format!("{sandbox}, asks first"),
            (None, _) => sandbox.to_owned(),
        }
    }

    pub(super) fn model_label(&self) -> String {
        match &self.session.reasoning_effort {
            Some(effort) => format!("{} {}", self.session.model, effort.as_str()),
            None => self.session.model.clone(),
        }
    }

    fn new_thread(&mut self) {
        let session = &self.session;
        let overrides = ThreadOverrides {
            cwd: Some(session.cwd.clone()),
            model_provider: Some(session.model_provider.clone()),
            sandbox: self.sandbox_mode(),
            approval_policy: Some(session.approval_policy),
            ..model_overrides(&session.model, session.reasoning_effort.as_ref().map(|effort| effort.as_str()))
        };
        self.act(Action::Join(Target::New(overrides.into())));
    }
}

pub fn use_model(model: &str, effort: Option<&str>) -> Call {
    Call::Configure(model_overrides(model, effort).into())
}

fn model_overrides(model: &str, effort: Option<&str>) -> ThreadOverrides {
    let config = effort.map(|effort| BTreeMap::from([("model_reasoning_effort".to_owned(), effort.into())]));
    ThreadOverrides { model: Some(model.to_owned()), config, ..Default::default() }
}
