//! From a session's lines to its turns.

use std::path::PathBuf;

use serde_json::Value;
use threadkeep_agent::conversation::{PromptItem, Role};
use threadkeep_agent::log::{Entry, Origin, Record, TurnKind};
use threadkeep_protocol::{GitInfo, SessionSource, ThreadItem, TurnError, TurnStatus};

use crate::files::Line;
use crate::input::{self, Input};
use crate::{items, list, text};

/// A session of Codex's, with the settings of its last turn.
#[derive(Debug, Default)]
pub struct Session {
    pub origin: Origin,
    /// Unix milliseconds.
    pub created_at: i64,
    pub name: Option<String>,
    pub is_archived: bool,
    pub git: Option<GitInfo>,
    pub cwd: PathBuf,
    pub provider: String,
    pub model: String,
    pub is_read_only: bool,
    /// Whether it asked before each command that may write.
    pub is_untrusted: bool,
    pub turns: Vec<Turn>,
}

impl Session {
    /// For a provider that has another id here than in Codex.
    pub fn rename_provider(&mut self, id: &str) {
        for record in self.turns.iter_mut().flat_map(|turn| &mut turn.records) {
            let Entry::Compacted { replacement, .. } = &mut record.entry else { continue };
            for item in replacement {
                if let PromptItem::Opaque { provider, .. } = item {
                    id.clone_into(provider);
                }
            }
        }
        id.clone_into(&mut self.provider);
    }
}

/// The entries of one turn, from its start to its end.
#[derive(Debug)]
pub struct Turn {
    pub id: String,
    pub records: Vec<Record>,
    has_user_message: bool,
}

/// Takes a session's lines in order.
pub(crate) struct Builder {
    session: Session,
    open: Option<OpenTurn>,
    /// Such a file has events of its own for what the user saw, and none for commands.
    is_legacy: bool,
    now: i64,
}

struct OpenTurn {
    turn: Turn,
    input: Input,
    /// Older files do not mark where a turn starts and ends, so the user's next message does.
    is_marked: bool,
    has_user_input: bool,
    /// The calls that have been shown as patches.
    patches: Vec<String>,
}

impl Builder {
    /// `meta` is the first line of the thread's newest file.
    pub fn new(id: String, meta: &Value) -> Self {
        let optional = |value: &Value| value.as_str().map(str::to_owned);
        let source = match meta["source"].as_str() {
            Some("cli") | None => SessionSource::Cli,
            Some("vscode") => SessionSource::Vscode,
            Some("exec") => SessionSource::Exec,
            Some(_) => SessionSource::AppServer,
        };
        let git = &meta["git"];
        let git = GitInfo {
            sha: optional(&git["commit_hash"]),
            branch: optional(&git["branch"]),
            origin_url: None,
        };
        let session = Session {
            origin: Origin {
                id,
                source,
                forked_from: optional(&meta["forked_from_id"]),
                ..Origin::default()
            },
            created_at: meta["timestamp"].as_str().and_then(milliseconds).unwrap_or_default(),
            git: (git.sha.is_some() || git.branch.is_some()).then_some(git),
            cwd: text(&meta["cwd"]).into(),
            provider: optional(&meta["model_provider"]).unwrap_or("openai".to_owned()),
            ..Session::default()
        };
        Self { now: session.created_at, session, open: None, is_legacy: true }
    }

    pub fn finish(mut self) -> Session {
        self.end_open_turn();
        self.session
    }

    /// What is not known is passed over, since each version of Codex adds to the format.
    pub fn take(&mut self, Line { timestamp, kind, payload, .. }: Line) {
        let at = timestamp.as_deref().and_then(milliseconds).unwrap_or(self.now);
        match kind.as_str() {
            "session_meta" => self.take_meta(&payload, at),
            "turn_context" => self.take_settings(&payload),
            "response_item" => self.take_input(&payload, at),
            "event_msg" => self.take_event(&payload, at),
            "compacted" => self.compact(&payload, at),
            _ => {}
        }
    }

    /// Each of a thread's files has one, and the first is from when the thread began.
    fn take_meta(&mut self, meta: &Value, at: i64) {
        self.is_legacy = meta["history_mode"] != "paginated";
        if meta["id"] == self.session.origin.id {
            let session = &mut self.session;
            session.created_at = if session.created_at == 0 { at } else { session.created_at.min(at) };
            let parent = meta["forked_from_id"].as_str().map(str::to_owned);
            session.origin.forked_from = session.origin.forked_from.take().or(parent);
        }
    }

    fn take_settings(&mut self, context: &Value) {
        let session = &mut self.session;
        if let Some(cwd) = context["cwd"].as_str() {
            session.cwd = cwd.into();
        }
        session.model = text(&context["model"]);
        let sandbox = &context["sandbox_policy"];
        session.is_read_only = sandbox["type"] == "read-only" || sandbox["mode"] == "read-only";
        session.is_untrusted = context["approval_policy"] == "untrusted";
    }

    fn take_input(&mut self, payload: &Value, at: i64) {
        let Some(item) = input::read(payload) else { return };
        let is_users = matches!(item, PromptItem::Message { role: Role::User, .. });
        if is_users && self.open.as_ref().is_some_and(|open| !open.is_marked && open.has_user_input) {
            self.end_open_turn();
        }
        let (is_legacy, cwd) = (self.is_legacy, self.session.cwd.clone());
        let open = self.turn(at);
        open.has_user_input |= is_users;
        if let PromptItem::Output { call_id, .. } = &item
            && is_legacy
            && !open.patches.contains(call_id)
            && let Some(script) = open.input.script_of(call_id)
        {
            open.turn.show(at, |id| Some(items::from_call(id, script, cwd, &item)));
        }
        open.input.push(item);
    }

    fn take_event(&mut self, event: &Value, at: i64) {
        match event["type"].as_str().unwrap_or_default() {
            "task_started" | "turn_started" => {
                self.end_open_turn();
                self.start_turn(event["turn_id"].as_str(), true, at);
            }
            "task_complete" | "turn_complete" => {
                let message = event["error"]["message"].as_str().map(str::to_owned);
                let status = if message.is_some() { TurnStatus::Failed } else { TurnStatus::Completed };
                self.end_turn(
                    status,
                    message.map(|message| TurnError { message, ..TurnError::default() }),
                    at,
                );
            }
            "turn_aborted" => self.end_turn(TurnStatus::Interrupted, None, at),
            "thread_rolled_back" => self.roll_back(event["num_turns"].as_u64().unwrap_or(0)),
            "item_completed" if !self.is_legacy || event["item"]["type"] == "Plan" => {
                self.show(event["turn_id"].as_str(), at, |id| items::from_item(id, &event["item"]));
            }
            kind if self.is_legacy => {
                let is_unmarked = |open: &OpenTurn| !open.is_marked && open.turn.has_user_message;
                if kind == "user_message" && self.open.as_ref().is_some_and(is_unmarked) {
                    self.end_open_turn();
                }
                self.show(None, at, |id| items::from_event(id, event));
                if let (Some(open), "patch_apply_end") = (&mut self.open, kind) {
                    open.patches.push(text(&event["call_id"]));
                }
            }
            _ => {}
        }
    }

    /// A background command can end after its turn, and is then shown in that turn.
    fn show(&mut self, turn: Option<&str>, at: i64, item: impl Fn(String) -> Option<ThreadItem>) {
        let is_open = self.open.as_ref().is_some_and(|open| turn.is_none_or(|id| id == open.turn.id));
        if !is_open && let Some(ended) = self.session.turns.iter_mut().rfind(|ended| Some(&*ended.id) == turn)
        {
            let end = ended.records.pop();
            ended.show(at, item);
            return ended.records.extend(end);
        }
        if self.open.is_some() || item(String::new()).is_some() {
            self.turn(at).turn.show(at, item);
        }
    }

    fn compact(&mut self, payload: &Value, at: i64) {
        let mut replacement = Input::default();
        for item in list(&payload["replacement_history"]) {
            if let Some(item) =
                input::read(item).or_else(|| input::read_compaction(item, &self.session.provider))
            {
                replacement.push(item);
            }
        }
        let mut replacement = replacement.take();
        if replacement.is_empty() {
            // An older compaction has only its summary. With neither, the model keeps the whole history.
            let Some(summary) = payload["message"].as_str().filter(|summary| !summary.is_empty()) else {
                return;
            };
            replacement.push(PromptItem::text(Role::User, summary));
        }
        let open = self.turn(at);
        open.flush(at);
        let id = open.turn.next_id();
        open.turn.records.push(Record { at, entry: Entry::Compacted { id, replacement, keep: 0 } });
    }

    /// Codex counts only the turns that began with a message.
    fn roll_back(&mut self, mut turns: u64) {
        self.end_open_turn();
        while turns > 0
            && let Some(last) = self.session.turns.pop()
        {
            turns -= u64::from(last.has_user_message);
        }
    }

    fn turn(&mut self, at: i64) -> &mut OpenTurn {
        self.now = at;
        match self.open.take() {
            Some(open) => self.open.insert(open),
            None => self.start_turn(None, false, at),
        }
    }

    fn start_turn(&mut self, id: Option<&str>, is_marked: bool, at: i64) -> &mut OpenTurn {
        self.now = at;
        // Some versions counted turns from 0 again after each start, so only a UUID is sure to be unique.
        let id = match id.filter(|id| id.parse::<uuid::Uuid>().is_ok()) {
            Some(id) => id.to_owned(),
            None => format!("imported-{}", self.session.turns.len() + 1),
        };
        let started = Record { at, entry: Entry::TurnStarted { id: id.clone(), kind: TurnKind::Chat } };
        let turn = Turn { id, records: vec![started], has_user_message: false };
        self.open.insert(OpenTurn {
            turn,
            input: Input::default(),
            is_marked,
            has_user_input: false,
            patches: Vec::new(),
        })
    }

    /// Ends a turn whose end the file does not have.
    fn end_open_turn(&mut self) {
        let was_cut_off = self.open.as_ref().is_some_and(|open| open.is_marked);
        self.end_turn(
            if was_cut_off { TurnStatus::Interrupted } else { TurnStatus::Completed },
            None,
            self.now,
        );
    }

    fn end_turn(&mut self, status: TurnStatus, error: Option<TurnError>, at: i64) {
        let Some(mut open) = self.open.take() else { return };
        open.flush(at);
        let mut turn = open.turn;
        let shows_nothing = turn
            .records
            .iter()
            .all(|record| matches!(record.entry, Entry::TurnStarted { .. } | Entry::Imported(_)));
        // What Codex told its model between two turns is no turn of its own.
        if shows_nothing
            && !open.is_marked
            && let Some(last) = self.session.turns.last_mut()
        {
            let end = last.records.pop();
            return last.records.extend(turn.records.drain(1..).chain(end));
        }
        turn.records.push(Record { at, entry: Entry::TurnEnded { status, error } });
        self.session.turns.push(turn);
    }
}

impl OpenTurn {
    fn flush(&mut self, at: i64) {
        let items = self.input.take();
        if !items.is_empty() {
            self.turn.records.push(Record { at, entry: Entry::Imported(items) });
        }
    }
}

impl Turn {
    /// Models' own ids may be missing or repeat.
    fn next_id(&self) -> String {
        format!("{}-{}", self.id, self.records.len())
    }

    fn show(&mut self, at: i64, item: impl FnOnce(String) -> Option<ThreadItem>) {
        if let Some(item) = item(self.next_id()) {
            self.has_user_message |= matches!(item, ThreadItem::UserMessage(_));
            self.records.push(Record { at, entry: Entry::Shown(Box::new(item)) });
        }
    }
}

fn milliseconds(timestamp: &str) -> Option<i64> {
    timestamp.parse::<jiff::Timestamp>().ok().map(|time| time.as_millisecond())
}
