use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use serde_json::json;
use threadkeep_protocol::*;

use super::*;
use crate::line::plain;
use crate::question::QUIET_MS;
use crate::screen::Size;

const THREAD: &str = "thread";
const TURN: &str = "turn";

/// A view in a running turn, with what it has printed and the time.
struct Bench {
    view: View,
    scrollback: Vec<Line>,
    now: i64,
}

impl Bench {
    fn new() -> Self {
        let mut bench = Self { view: View::new(None, 70), scrollback: Vec::new(), now: 0 };
        bench.join(TurnStatus::InProgress, Vec::new());
        bench.scrollback.clear();
        bench
    }

    fn join(&mut self, status: TurnStatus, items: Vec<ThreadItem>) {
        let turns = vec![Turn { id: TURN.into(), status, items, ..Turn::default() }];
        let thread = Thread { id: THREAD.into(), turns, ..Thread::default() };
        let session =
            ThreadStartResponse { thread, model: "model".into(), cwd: "/w".into(), ..Default::default() };
        self.view.joined(session, &Target::Existing(THREAD.into(), Box::default()), self.now);
        self.live();
    }

    fn live(&mut self) -> String {
        let frame = self.view.frame(Size { columns: 70, rows: 30 }, self.now);
        self.scrollback.extend(frame.finished);
        plain(&frame.live)
    }

    fn printed(&mut self) -> String {
        self.live();
        plain(&self.scrollback).trim_start().to_owned()
    }

    fn hear(&mut self, notification: impl Into<ServerNotification>) {
        self.view.event(Event::Notification(notification.into()), self.now);
        self.live();
    }

    fn start(&mut self, item: ThreadItem) {
        self.hear(ItemStartedNotification {
            thread_id: THREAD.into(),
            turn_id: TURN.into(),
            item,
            started_at_ms: 0,
        });
    }

    fn complete(&mut self, item: ThreadItem) {
        self.hear(ItemCompletedNotification {
            thread_id: THREAD.into(),
            turn_id: TURN.into(),
            item,
            completed_at_ms: 0,
        });
    }

    fn delta(&mut self, item: &str, text: &str) {
        let (thread_id, item_id, delta) = (THREAD.into(), item.into(), text.into());
        self.hear(AgentMessageDeltaNotification { thread_id, item_id, delta, ..Default::default() });
    }

    fn ask(&mut self, id: i64) {
        self.start(command(CommandExecutionStatus::InProgress));
        let asked = CommandExecutionRequestApprovalParams {
            thread_id: THREAD.into(),
            item_id: "call".into(),
            ..Default::default()
        };
        self.view.event(Event::Request { id: RequestId::Integer(id), request: asked.into() }, self.now);
        self.live();
    }

    fn keys(&mut self, text: &str) -> Vec<Action> {
        for character in text.chars() {
            let key: KeyEvent = match character {
                '\r' => KeyCode::Enter.into(),
                '\t' => KeyCode::Tab.into(),
                '\x1b' => KeyCode::Esc.into(),
                '\x01'..='\x1a' => {
                    KeyEvent::new(KeyCode::Char((character as u8 + 96).into()), KeyModifiers::CONTROL)
                }
                _ => KeyCode::Char(character).into(),
            };
            self.view.key(key, self.now);
            self.live();
        }
        let actions = std::iter::from_fn(|| self.view.next_action());
        actions.filter(|action| !matches!(action, Action::Call(Call::Fetch(_)))).collect()
    }
}

fn answer(id: &str, text: &str) -> ThreadItem {
    ThreadItem::AgentMessage(AgentMessageItem { id: id.into(), text: text.into(), phase: None })
}

fn message(text: &str) -> ThreadItem {
    ThreadItem::UserMessage(UserMessageItem {
        id: text.into(),
        client_id: None,
        content: vec![UserInput::text(text)],
    })
}

fn command(status: CommandExecutionStatus) -> ThreadItem {
    ThreadItem::CommandExecution(CommandExecutionItem {
        id: "call".into(),
        command: "make".into(),
        status,
        ..Default::default()
    })
}

fn accept(id: i64) -> [Action; 1] {
    [Action::Answer(RequestId::Integer(id), json!({ "decision": "accept" }))]
}

#[test]
fn keys_typed_as_an_approval_appears_go_to_the_composer() {
    let mut bench = Bench::new();
    bench.ask(1);
    bench.now += QUIET_MS - 1;
    assert_eq!(bench.keys("y"), []);
    // A pause for thought does not turn the rest of a sentence into answers.
    bench.now += 60_000;
    assert_eq!(bench.keys("ay"), []);
    assert!(bench.live().contains("› yay\n  Tab to answer"));
    bench.now += QUIET_MS;
    assert_eq!(bench.keys("\ty"), accept(1));
    assert_eq!(bench.keys("\r"), [Action::Call(Call::Send("yay".into()))]);
}

#[test]
fn a_second_message_or_a_repeated_key_answers_nothing() {
    let mut bench = Bench::new();
    bench.ask(1);
    bench.ask(2);
    bench.now += QUIET_MS;
    assert_eq!(bench.keys("hold on\ra\x03"), [Action::Call(Call::Send("hold on".into()))]);
    bench.now += QUIET_MS;
    assert_eq!(bench.keys("yy"), accept(1));
}

#[test]
fn an_approval_behind_a_menu_is_not_yet_seen() {
    let mut bench = Bench::new();
    bench.keys("/perm\r");
    bench.ask(1);
    bench.now += QUIET_MS;
    assert_eq!(bench.keys("\x1by"), []);
}

#[test]
fn an_approval_that_another_client_answered_is_withdrawn() {
    let mut bench = Bench::new();
    bench.ask(1);
    assert!(bench.live().contains("? Run this command?\n  [y] yes  [a] always in this thread  [n] no"));
    bench.hear(ServerRequestResolvedNotification {
        thread_id: THREAD.into(),
        request_id: RequestId::Integer(1),
    });
    bench.complete(command(CommandExecutionStatus::Declined));
    bench.now += QUIET_MS;
    assert_eq!(bench.keys("y"), []);
    assert_eq!(bench.printed(), "$ make\n  └ declined");
}

#[test]
fn a_reconnect_prints_nothing_twice() {
    let mut bench = Bench::new();
    bench.complete(message("hi"));
    bench.start(answer("a", ""));
    bench.delta("a", "one\n\ntwo\nthr");
    bench.view.set_connection(ConnectionState::Reconnecting);
    bench.join(TurnStatus::InProgress, vec![message("hi"), answer("a", "one\n\ntwo\nthree\n\nfo")]);
    bench.delta("a", "ur");
    let whole = answer("a", "one\n\ntwo\nthree\n\nfour");
    bench.complete(whole.clone());
    bench.ask(1);
    let expected = "› hi\n\none\n\ntwo\nthree\n\nfour\n\n· Reconnected.\n\n$ make";
    assert_eq!(bench.printed(), expected);

    bench.view.set_connection(ConnectionState::Reconnecting);
    bench.join(
        TurnStatus::InProgress,
        vec![message("hi"), whole, command(CommandExecutionStatus::InProgress)],
    );
    bench.ask(7);
    assert_eq!(bench.printed(), format!("{expected}\n\n· Reconnected."));
    bench.now += QUIET_MS;
    assert_eq!(bench.keys("y"), accept(7));
}

#[test]
fn text_that_died_with_the_daemon_stays_on_the_screen() {
    let mut bench = Bench::new();
    bench.start(answer("a", ""));
    bench.delta("a", "one\n\ntwo\nthr");
    for _ in 0..2 {
        bench.view.set_connection(ConnectionState::Reconnecting);
        bench.join(TurnStatus::Interrupted, Vec::new());
    }
    let end = "! Interrupted.\n  /continue picks the turn up again.";
    assert_eq!(bench.printed(), format!("one\n\ntwo\nthr\n\n· Reconnected.\n\n{end}\n\n· Reconnected."));
}

#[test]
fn a_message_from_anybody_waits_for_the_end_of_the_answer() {
    let mut bench = Bench::new();
    bench.start(answer("a", ""));
    bench.delta("a", "one\n\ntwo\n");
    bench.complete(message("steer"));
    assert!(bench.live().starts_with("\ntwo\n\n› steer"));
    bench.complete(answer("a", "one\n\ntwo\nthree"));
    assert_eq!(bench.printed(), "one\n\ntwo\nthree\n\n› steer");
}

#[test]
fn a_retry_says_that_the_partial_message_is_abandoned() {
    let mut bench = Bench::new();
    bench.start(answer("a", ""));
    bench.delta("a", "half");
    bench.complete(answer("a", "half"));
    let error = TurnError { message: "Retrying.".into(), ..Default::default() };
    bench.hear(ErrorNotification { thread_id: THREAD.into(), error, will_retry: true, ..Default::default() });
    bench.complete(answer("b", "whole"));
    assert_eq!(
        bench.printed(),
        "half\n\n! Retrying.\n  The answer above was cut off, and starts again.\n\nwhole"
    );
}

#[test]
fn a_plan_that_is_done_is_printed_before_the_answer() {
    let mut bench = Bench::new();
    for status in [TurnPlanStepStatus::InProgress, TurnPlanStepStatus::Completed] {
        let plan = vec![TurnPlanStep { step: "Fix".into(), status }];
        bench.hear(TurnPlanUpdatedNotification { thread_id: THREAD.into(), plan, ..Default::default() });
    }
    bench.complete(answer("a", "Fixed."));
    let turn = Turn { id: TURN.into(), status: TurnStatus::Completed, ..Turn::default() };
    bench.hear(TurnCompletedNotification { thread_id: THREAD.into(), turn });
    assert_eq!(bench.printed(), "• Plan\n  ✓ Fix\n\nFixed.");
}

#[test]
fn ctrl_c_clears_then_interrupts_then_leaves() {
    let mut bench = Bench::new();
    assert_eq!(bench.keys("draft\x03"), []);
    assert_eq!(bench.keys("\x03"), [Action::Call(Call::Interrupt { turn: TURN.into() })]);
    assert_eq!(bench.keys("\x03"), [Action::Quit]);
}

#[test]
fn a_message_that_cannot_be_sent_is_kept() {
    let mut bench = Bench::new();
    assert_eq!(bench.keys("/etc/hosts is odd\rnext"), [Action::Call(Call::Send("/etc/hosts is odd".into()))]);
    bench.view.failed(Call::Send("/etc/hosts is odd".into()), "the disk is full");
    bench.view.set_connection(ConnectionState::Reconnecting);
    assert_eq!(bench.keys("\r"), []);
    assert!(bench.live().contains("› /etc/hosts is odd\n  next"));
}

#[test]
fn a_draft_from_before_a_question_is_not_its_answer() {
    let mut bench = Bench::new();
    bench.keys("steer");
    let question =
        ToolRequestUserInputQuestion { id: "q".into(), question: "Which?".into(), ..Default::default() };
    let asked = ToolRequestUserInputParams {
        thread_id: THREAD.into(),
        questions: vec![question],
        ..Default::default()
    };
    bench.view.event(Event::Request { id: RequestId::Integer(1), request: asked.into() }, 0);
    assert_eq!(bench.keys("\r"), [Action::Call(Call::Send("steer".into()))]);
    let answer = json!({ "answers": { "q": { "answers": ["mine"] } } });
    assert_eq!(bench.keys("mine\r"), [Action::Answer(RequestId::Integer(1), answer)]);
}

#[test]
fn a_long_turn_calls_the_user_back_and_a_short_one_does_not() {
    for (took, is_alerted) in [(LONG_TURN_MS - 1, false), (LONG_TURN_MS, true)] {
        let mut bench = Bench::new();
        let turn = Turn { id: TURN.into(), status: TurnStatus::Completed, ..Turn::default() };
        bench.view.event(
            Event::Notification(TurnCompletedNotification { thread_id: THREAD.into(), turn }.into()),
            took,
        );
        assert_eq!(bench.view.frame(Size { columns: 70, rows: 30 }, took).alert.is_some(), is_alerted);
    }
}

#[test]
fn the_status_line_has_time_model_context_and_cache() {
    let mut bench = Bench::new();
    let last = TokenUsageBreakdown {
        total_tokens: 1200,
        input_tokens: 1000,
        cached_input_tokens: 900,
        ..Default::default()
    };
    let token_usage = ThreadTokenUsage { total: last, last, model_context_window: Some(10_000) };
    bench.hear(ThreadTokenUsageUpdatedNotification {
        thread_id: THREAD.into(),
        turn_id: TURN.into(),
        token_usage,
    });
    bench.now = 65_000;
    assert!(bench.live().ends_with("Working 1m 05s · model · 12% context · 90% cached · workspace"));
}

#[test]
fn every_state_fits_every_size() {
    let mut bench = Bench::new();
    let plan = vec![TurnPlanStep { step: "調べる ".repeat(20), ..Default::default() }; 9];
    bench.hear(TurnPlanUpdatedNotification { thread_id: THREAD.into(), plan, ..Default::default() });
    bench.start(answer("a", &"長い word ".repeat(80)));
    for (step, keys) in
        ["", "/", "perm\r", "\x1b", "a\nb\nc\nd\ne\nf 大きい", "\t", "\x03/"].iter().enumerate()
    {
        if step == 3 {
            bench.ask(1);
        }
        bench.keys(keys);
        for (columns, rows) in (8..90).step_by(9).flat_map(|columns| (2..16).map(move |rows| (columns, rows)))
        {
            let frame = bench.view.frame(Size { columns, rows }, 0);
            assert!(frame.live.len() <= rows, "step {step} in {columns}x{rows}");
            assert!(frame.live.iter().all(|row| row.width() <= columns), "step {step} in {columns}x{rows}");
            assert!(frame.cursor.is_none_or(|(row, column)| row < frame.live.len() && column < columns));
        }
    }
}
