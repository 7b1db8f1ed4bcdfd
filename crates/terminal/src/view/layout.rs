//! The live rows, from the top: what is under way, the plan, a question, the composer and the status line.

use threadkeep_protocol::{SandboxPolicy, TurnPlanStepStatus};

use super::{ConnectionState, View};
use crate::line::{CYAN, DIM, Line, PLAIN, RED, Style, YELLOW, last_rows};
use crate::question::QUIET_MS;
use crate::screen::{Frame, Size};
use crate::{cells, menu};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const SPINNER_MS: i64 = 100;

impl View {
    /// In how many milliseconds the frame changes by itself.
    pub fn changes_in(&self, now: i64) -> Option<i64> {
        let Some(question) = self.questions.front() else {
            return self.running.as_ref().map(|_| SPINNER_MS - now % SPINNER_MS);
        };
        question.listens_from.map(|from| from - now).filter(|wait| *wait > 0)
    }

    pub fn frame(&mut self, Size { columns, rows }: Size, now: i64) -> Frame {
        self.transcript.columns = columns;
        let finished = self.transcript.take_finished();
        // The rows must not fill the screen, or a resize would push them where they cannot be erased.
        let room = rows - rows.div_ceil(4).min(rows - 2);
        let (controls, cursor) = match &self.menu {
            Some(menu) => {
                self.questions.iter_mut().for_each(|question| question.listens_from = None);
                let rows = menu.rows(columns, room - 1);
                let cursor = Some((0, rows[0].width()));
                (rows, cursor)
            }
            None => self.controls(columns, room, now),
        };
        let mut lines = self.transcript.live();
        lines.extend(self.plan(columns, room / 3));
        lines.push(Line::default());
        let mut live = last_rows(&lines, columns, room.saturating_sub(controls.len()));
        let cursor = cursor.map(|(row, column)| (live.len() + row, column));
        live.extend(controls);
        Frame { finished, live, cursor }
    }

    /// The whole plan if it fits, and otherwise the step at hand.
    fn plan(&self, columns: usize, max_rows: usize) -> Vec<Line> {
        let steps = self.transcript.live_plan();
        let mut lines = cells::plan(steps);
        if lines.is_empty() || !self.questions.is_empty() {
            return Vec::new();
        }
        if lines.len() > max_rows {
            let done = steps.iter().take_while(|step| step.status == TurnPlanStepStatus::Completed).count();
            let title = lines[0].clone().and(&format!(" {done}/{} done", steps.len()), DIM);
            lines = vec![title, lines[steps.len().min(done + 1)].clone()];
        }
        [Line::default()].into_iter().chain(lines).map(|line| line.clip(columns)).collect()
    }

    fn controls(&mut self, columns: usize, room: usize, now: i64) -> (Vec<Line>, Option<(usize, usize)>) {
        if let Some(question) = self.questions.front_mut() {
            question.listens_from.get_or_insert(now + QUIET_MS);
        }
        let is_listening = self.is_listening(now);
        let mut rows = Vec::new();
        if let Some(question) = self.questions.front() {
            rows = question.rows(is_listening, columns, room.saturating_sub(4));
            rows.push(Line::default());
            rows.truncate(room - 2);
        }
        let max_rows = (room - rows.len() - 1).min(room.div_ceil(2));
        let (draft, (row, column)) = self.composer.layout(columns, max_rows, self.placeholder());
        let cursor = (!is_listening).then_some((rows.len() + row, column));
        rows.extend(draft.into_iter().map(|row| row.styled(if is_listening { DIM } else { PLAIN })));

        let pairs: Vec<_> = self.suggestions().iter().map(|command| (command.name, command.help)).collect();
        let list = menu::list(&pairs, Some(self.suggestion), columns);
        if list.is_empty() {
            rows.push(self.status(columns, now));
        } else {
            let max_rows = room - rows.len();
            let shown = list.into_iter().skip((self.suggestion + 1).saturating_sub(max_rows)).take(max_rows);
            rows.extend(shown.map(|row| row.clip(columns)));
        }
        (rows, cursor)
    }

    fn placeholder(&self) -> &'static str {
        match (self.connection, self.questions.front(), &self.running) {
            (ConnectionState::Online, Some(question), _) if question.request.is_none() => "",
            (ConnectionState::Online, _, Some(_)) => {
                "Type to steer · Esc interrupts · Ctrl-D leaves it running"
            }
            (ConnectionState::Online, _, None) => "Write a message, or / for commands",
            _ => "",
        }
    }

    fn activity(&self, now: i64) -> Option<(String, Style)> {
        let needs_tab =
            self.questions.front().is_some_and(|asked| !asked.has_focus) && !self.composer.text().is_empty();
        let words = |text: &str, style| Some((text.to_owned(), style));
        match (self.connection, &self.running) {
            (ConnectionState::Joining, _) => words("Connecting…", YELLOW),
            (ConnectionState::Reconnecting, _) => words("Lost the daemon; reconnecting…", YELLOW),
            (ConnectionState::Stopped, _) => words("The daemon was stopped; Enter starts it", YELLOW),
            (ConnectionState::Gone, _) => words("No thread; /new starts one", RED),
            _ if needs_tab => words("Tab to answer; the draft stays", YELLOW),
            _ if !self.questions.is_empty() => words("Waiting for you", YELLOW),
            (_, Some(running)) => {
                let spinner = SPINNER[(now / SPINNER_MS).unsigned_abs() as usize % SPINNER.len()];
                let verb = if running.is_stopping { "Stopping" } else { "Working" };
                Some((format!("{spinner} {verb} {}", cells::duration(now - running.since)), CYAN))
            }
            (_, None) => self.last_turn_ms.map(|ms| (format!("Took {}", cells::duration(ms)), DIM)),
        }
    }

    /// Parts that do not fit are left out, from the right. That there is no sandbox never is.
    fn status(&self, columns: usize, now: i64) -> Line {
        let mut parts = Vec::from_iter(self.activity(now));
        let is_unconfined = self.session.sandbox == SandboxPolicy::DangerFullAccess;
        parts.extend(is_unconfined.then(|| (self.permissions_label(), RED)));
        parts.push((self.model_label(), DIM));
        if let Some(usage) = self.usage.as_ref().filter(|usage| usage.last.input_tokens > 0) {
            let percent = |part: i64, whole: i64| part.saturating_mul(100) / whole;
            parts.push(match usage.model_context_window.filter(|window| *window > 0) {
                Some(window) => (format!("{}% context", percent(usage.last.total_tokens, window)), DIM),
                None => (format!("{} tokens", usage.last.total_tokens), DIM),
            });
            parts.push((
                format!("{}% cached", percent(usage.last.cached_input_tokens, usage.last.input_tokens)),
                DIM,
            ));
        }
        parts.extend((!is_unconfined).then(|| (self.permissions_label(), DIM)));
        let mut line = Line::new("  ", PLAIN);
        for (index, (text, style)) in parts.into_iter().enumerate() {
            let longer = line.clone().and(if index == 0 { "" } else { " · " }, DIM).and(&text, style);
            if index > 0 && longer.width() > columns {
                break;
            }
            line = longer;
        }
        line.clip(columns)
    }
}
