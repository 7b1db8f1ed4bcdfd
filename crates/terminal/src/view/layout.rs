//! The live rows, from the top: what is under way, the plan, the agents, the queue, a question, the composer and the
//! status line.

use threadkeep_client::describe;
use threadkeep_client::text::one_line;
use threadkeep_protocol::{SandboxPolicy, ThreadGoalStatus, TurnPlanStepStatus};

use super::{ConnectionState, View};
use crate::line::{CYAN, DIM, Line, PLAIN, RED, Style, YELLOW, last_rows};
use crate::question::QUIET_MS;
use crate::screen::{Frame, Size};
use crate::{cells, menu};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const SPINNER_MS: i64 = 100;
const QUEUE_ROWS: usize = 3;
const SUGGESTION_ROWS: usize = 10;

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
        if self.questions.is_empty() {
            lines.extend(self.agents.rows(columns));
        }
        lines.extend(self.queue_rows(columns));
        lines.push(Line::default());
        let mut live = last_rows(&lines, columns, room.saturating_sub(controls.len()));
        let cursor = cursor.map(|(row, column)| (live.len() + row, column));
        live.extend(controls);
        Frame { finished, live, cursor, title: self.title(), alert: self.alert.take() }
    }

    /// The state comes first, where a narrow tab still shows it.
    fn title(&self) -> String {
        let state = match (self.questions.is_empty(), &self.running) {
            (false, _) => "Waiting for you",
            (true, Some(_)) => "Working",
            (true, None) => "Ready",
        };
        let thread = &self.state.thread;
        if thread.name.is_none() && thread.preview.is_empty() {
            return format!("{state} · Threadkeep");
        }
        format!("{state} · {}", describe::title(thread))
    }

    fn queue_rows(&self, columns: usize) -> Vec<Line> {
        if self.queue.is_empty() {
            return Vec::new();
        }
        let how = if self.running.is_some() {
            "Alt-Up takes the last back"
        } else {
            "/queue start sends the first"
        };
        let mut lines =
            vec![Line::default(), Line::new(&format!("  {} queued · {how}", self.queue.len()), DIM)];
        let texts = self
            .queue
            .iter()
            .take(QUEUE_ROWS)
            .map(|entry| one_line(&describe::message(&entry.input), columns));
        lines.extend(texts.map(|text| Line::new(&text, PLAIN).marked("  ↳ ", DIM)));
        lines.into_iter().map(|line| line.clip(columns)).collect()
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
            question.owns_draft |= self.composer.text().is_empty();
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

        let (suggestions, selected) = (self.suggestions(), self.completion.selected);
        let pairs: Vec<_> = suggestions.iter().map(|one| (one.word.as_str(), one.detail.as_str())).collect();
        let list = menu::list(&pairs, Some(selected), columns);
        if list.is_empty() {
            rows.push(self.status(columns, now));
        } else {
            let max_rows = (room - rows.len()).min(SUGGESTION_ROWS);
            let shown = list.into_iter().skip((selected + 1).saturating_sub(max_rows)).take(max_rows);
            rows.extend(shown.map(|row| row.clip(columns)));
        }
        (rows, cursor)
    }

    fn placeholder(&self) -> &'static str {
        if let Some(text) = self.questions.front().and_then(|question| question.placeholder()) {
            return text;
        }
        match (self.connection, self.questions.front(), &self.running) {
            (ConnectionState::Online, None, _) if self.is_sub_agent() => {
                "A sub-agent takes no messages · /agents leads back"
            }
            (ConnectionState::Online, None, Some(_)) => {
                "Enter steers · Tab queues · Esc interrupts · Ctrl-D leaves it running"
            }
            (ConnectionState::Online, None, None) => "Write a message, or / for commands",
            _ => "",
        }
    }

    fn activity(&self, now: i64) -> Option<(String, Style)> {
        let needs_tab = self.questions.front().is_some_and(|asked| !asked.has_focus)
            && !self.composer.text().is_empty()
            && !self.is_answering();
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
                let verb = match &running.hook {
                    _ if running.is_stopping => "Stopping",
                    Some(status) => status,
                    None if self.state.thread.waiting.is_some() => "Waiting",
                    None => "Working",
                };
                Some((format!("{spinner} {verb} {}", describe::duration(now - running.since)), CYAN))
            }
            (_, None) => self.last_turn_ms.map(|ms| (format!("Took {}", describe::duration(ms)), DIM)),
        }
    }

    /// Parts that do not fit are left out, from the right, so whatever weakens the sandbox comes early.
    fn status(&self, columns: usize, now: i64) -> Line {
        let state = &self.state;
        let mut parts = Vec::from_iter(self.activity(now));
        let is_unconfined = state.sandbox == SandboxPolicy::DangerFullAccess;
        match self.sandbox_level.as_str() {
            _ if is_unconfined => parts.push((state.permissions_label(), RED)),
            "none" => parts.push(("no sandbox".to_owned(), RED)),
            "landlock" => parts.push(("weaker sandbox (landlock)".to_owned(), YELLOW)),
            _ => {}
        }
        let has_goal = state.goal.as_ref().is_some_and(|goal| goal.status == ThreadGoalStatus::Active);
        for (is_on, label) in [
            (state.is_planning, "plan mode"),
            (has_goal, "goal"),
            (state.thread.worktree.is_some(), "worktree"),
        ] {
            parts.extend(is_on.then(|| (label.to_owned(), CYAN)));
        }
        parts.push((state.model_label(), DIM));
        parts.extend(state.context_labels().into_iter().map(|label| (label, DIM)));
        parts.extend((!is_unconfined).then(|| (state.permissions_label(), DIM)));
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
