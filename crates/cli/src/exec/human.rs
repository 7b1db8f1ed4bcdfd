//! A turn for a person: progress on standard error, and only the answer on standard output.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use threadkeep_client::describe;
use threadkeep_client::text::{one_line, printable, printable_piece};
use threadkeep_protocol::{
    CommandExecutionItem, CommandExecutionStatus, SandboxPolicy, ServerNotification, ThreadItem,
    ThreadStartResponse, TurnPlanStepStatus,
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
    /// The command whose line came last, so that its output needs no heading.
    last_command: Option<String>,
}

impl Human {
    pub fn new() -> Self {
        Self { streams: io::stderr().is_terminal(), mid_message: false, held: None, last_command: None }
    }

    /// Progress is a courtesy: failing to write it does not stop the turn.
    fn write(&mut self, text: &str) {
        self.last_command = None;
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
        match item {
            ThreadItem::CommandExecution(run) => {
                self.line(format!("$ {}", run.command));
                self.last_command = Some(run.id.clone());
            }
            ThreadItem::McpToolCall(call) => {
                self.line(one_line(
                    &format!("tool {}.{} {}", call.server, call.tool, call.arguments),
                    COLUMNS,
                ));
            }
            ThreadItem::ContextCompaction(_) => self.line("compacting the context"),
            _ => {}
        }
    }

    fn finished(&mut self, item: &ThreadItem) {
        match item {
            ThreadItem::AgentMessage(_) if self.mid_message => self.end_message(),
            ThreadItem::AgentMessage(message) if self.streams => self.line(message.text.trim_end()),
            ThreadItem::AgentMessage(message) => {
                self.end_message();
                self.held = Some(message.text.clone());
            }
            ThreadItem::Reasoning(reasoning) => {
                if let Some(thought) = reasoning.summary.iter().chain(&reasoning.content).next() {
                    self.line(format!("thinking: {}", one_line(thought, COLUMNS)));
                }
            }
            ThreadItem::CommandExecution(run) => self.command_finished(run),
            ThreadItem::FileChange(patch) => {
                for change in &patch.changes {
                    self.line(describe::change(change) + describe::outcome(patch.status));
                }
            }
            ThreadItem::McpToolCall(call) => {
                if let Some(error) = &call.error {
                    self.line(one_line(
                        &format!("{}.{} failed: {}", call.server, call.tool, error.message),
                        COLUMNS,
                    ));
                }
            }
            ThreadItem::WebSearch(search) => self.line(format!("search {}", search.query)),
            ThreadItem::ImageView(image) => self.line(format!("view {}", image.path.display())),
            _ => {}
        }
    }

    fn command_finished(&mut self, run: &CommandExecutionItem) {
        let output: Vec<_> =
            run.aggregated_output.as_deref().unwrap_or_default().trim_end().lines().collect();
        let hidden = output.len().saturating_sub(OUTPUT_LINES);
        let mut lines = Vec::from_iter((hidden > 0).then(|| format!("… ({hidden} more above)")));
        lines.extend(output[hidden..].iter().map(|line| line.chars().take(COLUMNS).collect()));
        lines.extend(match (run.status, run.exit_code) {
            (CommandExecutionStatus::Completed, _) => None,
            (_, Some(code)) => Some(format!("(exit {code})")),
            (status, None) => Some(describe::outcome(status).trim_start().to_owned()),
        });
        if !lines.is_empty() && self.last_command.as_ref() != Some(&run.id) {
            self.line(format!("from {}:", one_line(&run.command, 80)));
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
            None => self.warn("the model ended its turn without an answer")?,
        }
        let (input, cached, output) = (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens);
        self.line(format!("tokens: {input} in ({cached} cached), {output} out"));
        Ok(())
    }

    fn failed(&mut self, _: &str) {
        self.end_message();
    }
}
