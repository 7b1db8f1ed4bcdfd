//! A turn for a person: progress on standard error, and only the answer on standard output.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::Result;
use threadkeep_client::colours::without_colours;
use threadkeep_client::item::{self, Activity, Description};
use threadkeep_client::text::{one_line, printable, printable_piece};
use threadkeep_protocol::{
    SandboxPolicy, ServerNotification, ThreadItem, ThreadStartResponse, TurnPlanStepStatus,
};

use super::{Outcome, View};
use crate::output;

const OUTPUT_LINES: usize = 8;
const COLUMNS: usize = 200;

/// Shows a turn to a person: progress on standard error, and the answer on standard output.
pub struct Human {
    /// Whether somebody is watching, and so wants messages as they are written.
    streams: bool,
    /// Whether the last thing written is part of a message, with its line still open.
    mid_message: bool,
    /// A message that is the answer unless something follows it.
    held: Option<String>,
    /// The item whose line came last, so that its output needs no heading.
    last_activity: Option<String>,
    cwd: PathBuf,
}

impl Human {
    pub fn new() -> Self {
        Self {
            streams: io::stderr().is_terminal(),
            mid_message: false,
            held: None,
            last_activity: None,
            cwd: PathBuf::new(),
        }
    }

    /// Progress is a courtesy: failing to write it does not stop the turn.
    fn write(&mut self, text: &str) {
        self.last_activity = None;
        let _ = io::stderr().write_all(printable(text).as_bytes());
    }

    fn end_message(&mut self) {
        if std::mem::take(&mut self.mid_message) {
            self.write("\n");
        }
        if let Some(message) = self.held.take() {
            self.write(&format!("{}\n", message.trim_end()));
        }
    }

    fn line(&mut self, line: impl AsRef<str>) {
        self.end_message();
        self.write(&format!("{}\n", line.as_ref()));
    }

    fn started(&mut self, item: &ThreadItem) {
        let Description::Activity(activity) = item::describe(item, &self.cwd) else { return };
        self.line(match (activity.command, activity.arguments) {
            (Some(run), _) => format!("$ {}", run.command),
            (None, Some(arguments)) => one_line(&format!("{} {arguments}", activity.title()), COLUMNS),
            (None, None) => activity.title(),
        });
        self.last_activity = Some(item.id().to_owned());
    }

    fn finished(&mut self, item: &ThreadItem) {
        match item::describe(item, &self.cwd) {
            Description::Answer(_) if self.mid_message => self.end_message(),
            Description::Answer(text) if self.streams => self.line(text.trim_end()),
            Description::Answer(text) => {
                self.end_message();
                self.held = Some(text.to_owned());
            }
            Description::Thought(reasoning) => {
                if let Some(thought) = reasoning.summary.iter().chain(&reasoning.content).next() {
                    self.line(format!("thinking: {}", one_line(thought, COLUMNS)));
                }
            }
            Description::Activity(activity) => self.activity_finished(item.id(), &activity),
            Description::User(_) | Description::Nothing => {}
        }
    }

    fn activity_finished(&mut self, id: &str, activity: &Activity) {
        let output = without_colours(&activity.output);
        let output: Vec<_> = output.trim_end().lines().collect();
        let hidden = output.len().saturating_sub(OUTPUT_LINES);
        let mut lines = Vec::from_iter((hidden > 0).then(|| format!("… ({hidden} more above)")));
        lines.extend(output[hidden..].iter().map(|line| line.chars().take(COLUMNS).collect()));
        lines.extend(activity.ending.iter().map(|ending| format!("({ending})")));
        if !lines.is_empty() && self.last_activity.as_deref() != Some(id) {
            let name = activity.command.map_or_else(|| activity.title(), |run| run.command.clone());
            self.line(format!("from {}:", one_line(&name, 80)));
        }
        lines.iter().for_each(|line| self.line(format!("  {line}")));
    }
}

impl View for Human {
    fn thread_opened(&mut self, session: &ThreadStartResponse) -> Result<()> {
        let sandbox = match session.sandbox {
            SandboxPolicy::ReadOnly { .. } => "read-only",
            SandboxPolicy::WorkspaceWrite { .. } => "workspace-write",
            SandboxPolicy::ExternalSandbox { .. } => "external sandbox",
            SandboxPolicy::DangerFullAccess => "no sandbox",
        };
        let ThreadStartResponse { thread, model, model_provider, cwd, .. } = session;
        self.cwd.clone_from(cwd);
        self.line(format!(
            "thread {}: {model} ({model_provider}), {sandbox} in {}",
            thread.id,
            cwd.display()
        ));
        Ok(())
    }

    fn turn_started(&mut self) -> Result<()> {
        Ok(())
    }

    fn detached(&mut self, thread: &str) -> Result<()> {
        output::emit(thread)?;
        Ok(())
    }

    fn notify(&mut self, notification: &ServerNotification) -> Result<()> {
        match notification {
            ServerNotification::ItemStarted(event) => self.started(&event.item),
            ServerNotification::ItemCompleted(event) => self.finished(&event.item),
            ServerNotification::AgentMessageDelta(event) if self.streams => {
                self.write(&printable_piece(&event.delta));
                self.mid_message = true;
            }
            ServerNotification::TurnPlanUpdated(event) => {
                for step in &event.plan {
                    let mark = match step.status {
                        TurnPlanStepStatus::Pending => ' ',
                        TurnPlanStepStatus::InProgress => '>',
                        TurnPlanStepStatus::Completed => 'x',
                    };
                    self.line(format!("[{mark}] {}", step.step));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn warn(&mut self, message: &str) -> Result<()> {
        self.line(format!("warning: {message}"));
        Ok(())
    }

    fn completed(&mut self, Outcome { answer, usage }: &Outcome) -> Result<()> {
        self.held = None;
        match answer {
            // The answer has already been streamed to this screen.
            Some(_) if self.streams && io::stdout().is_terminal() => {}
            Some(answer) => output::emit(answer)?,
            None => self.warn("the turn ended without an answer")?,
        }
        let (input, cached, output) = (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens);
        self.line(format!("tokens: {input} in ({cached} cached), {output} out"));
        Ok(())
    }

    fn failed(&mut self, _: &str) {
        self.end_message();
    }
}
