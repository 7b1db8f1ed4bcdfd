mod chat;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use threadkeep_agent::conversation::{Part, PromptItem, Usage};

use super::*;
use crate::reply::{Detail, Reply};

/// Each captured stream, its outputs, and its input, cached and output tokens.
const CAPTURES: &[(&str, &[&str], [u64; 3])] = &[
    ("llamacpp-max-tokens", &["In the year 2"], [25, 14, 5]),
    (
        "llamacpp-parallel",
        &[r#"shell {"command": "cat a.txt"}"#, r#"shell {"command": "cat b.txt"}"#],
        [192, 170, 51],
    ),
    ("llamacpp-reasoning", &[r#"[] [" 2 + 2 = 4."]"#], [30, 0, 10]),
    ("llamacpp-text", &["Hello! How can I help you today?"], [23, 0, 10]),
    ("llamacpp-tool-call-cut", &[r#"shell {"command": "cat"#], [183, 182, 20]),
    ("llamacpp-tool-call", &[r#"shell {"command": "cat notes.txt"}"#], [183, 0, 32]),
    ("ollama-max-tokens", &["In the year 2"], [25, 0, 5]),
    ("ollama-overflow-history", &["Hello"], [31, 0, 1]),
    (
        "ollama-parallel",
        &[r#"shell {"command":"cat a.txt"}"#, r#"shell {"command":"cat b.txt"}"#],
        [182, 0, 51],
    ),
    ("ollama-reasoning", &[r#"["4."] []"#], [30, 0, 4]),
    ("ollama-text", &["Hello! How can I help you today?"], [23, 0, 10]),
    ("ollama-tool-call-cut", &[], [173, 0, 20]),
    ("ollama-tool-call", &[r#"shell {"command":"cat notes.txt"}"#], [173, 0, 32]),
];

fn capture(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/captures/{name}.sse", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn events_of(stream: &str) -> Vec<Value> {
    stream.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
}

fn chat_stream() -> String {
    let delta = |delta| json!({ "choices": [{ "index": 0, "delta": delta }] });
    let call = |call| delta(json!({ "tool_calls": [call] }));
    sse(&[
        json!({ "choices": [], "prompt_filter_results": [] }),
        delta(json!({ "role": "assistant", "content": null, "reasoning_content": "hm" })),
        delta(json!({ "content": "né 🦀" })),
        call(json!({ "index": 0, "id": "a", "function": { "name": "f", "arguments": "{\"x\"" } })),
        call(json!({ "index": 1, "id": "b", "function": { "name": "g", "arguments": "{}" } })),
        call(json!({ "index": 0, "function": { "arguments": ":1}" } })),
        json!({ "choices": [{ "delta": {}, "finish_reason": "tool_calls" }] }),
        json!({ "choices": [], "usage": { "prompt_tokens": 7, "completion_tokens": 3 } }),
    ]) + "data: [DONE]\n\n"
}

fn anthropic_stream() -> String {
    let start =
        |index, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta = |index, delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    let usage =
        json!({ "input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90 });
    sse(&[
        json!({ "type": "message_start", "message": { "usage": usage } }),
        start(0, json!({ "type": "thinking", "thinking": "", "signature": "" })),
        delta(0, json!({ "type": "thinking_delta", "thinking": "hm" })),
        delta(0, json!({ "type": "signature_delta", "signature": "S" })),
        json!({ "type": "ping" }),
        start(1, json!({ "type": "text", "text": "" })),
        delta(1, json!({ "type": "text_delta", "text": "né 🦀" })),
        start(2, json!({ "type": "tool_use", "id": "a", "name": "f", "input": {} })),
        delta(2, json!({ "type": "input_json_delta", "partial_json": "{\"x\"" })),
        delta(2, json!({ "type": "input_json_delta", "partial_json": ":1}" })),
        start(3, json!({ "type": "tool_use", "id": "b", "name": "g", "input": {} })),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": { "output_tokens": 3 } }),
        json!({ "type": "message_stop" }),
    ])
}

fn any_stream() -> impl Strategy<Value = (WireApi, String)> {
    let captures = CAPTURES.iter().map(|(name, ..)| (WireApi::Responses, capture(name)));
    let others = [(WireApi::Chat, chat_stream()), (WireApi::Anthropic, anthropic_stream())];
    select(captures.chain(others.into_iter().cycle().take(12)).collect::<Vec<_>>())
}

fn parse(wire: WireApi, stream: &str) -> Result<Reply, AttemptError> {
    parse_chunks(wire, [stream.as_bytes()]).map(|(_, reply)| reply)
}

/// What a finished Chat Completions stream of these deltas comes to.
fn chat_reply(deltas: impl IntoIterator<Item = Value>) -> Vec<String> {
    let mut chunks: Vec<_> =
        deltas.into_iter().map(|delta| json!({ "choices": [{ "delta": delta }] })).collect();
    chunks.push(json!({ "choices": [{ "finish_reason": "stop" }] }));
    shown(&parse(WireApi::Chat, &sse(&chunks)).unwrap())
}

fn shown(reply: &Reply) -> Vec<String> {
    let show = |output: &crate::Output| match (&output.item, &output.detail) {
        (PromptItem::Call { name, arguments, .. }, _) => format!("{name} {arguments}"),
        (_, Some(Detail::Reasoning { summary, content })) => format!("{summary:?} {content:?}"),
        (_, Some(Detail::WebSearch { query, .. })) => format!("search {query}"),
        (item, None) => match item.parts() {
            [Part::Text(text)] => text.to_string(),
            other => panic!("{other:?}"),
        },
    };
    reply.outputs.iter().map(show).collect()
}

fn call_ids(reply: &Reply) -> Vec<&str> {
    let items = reply.outputs.iter().map(|output| &output.item);
    items
        .filter_map(|item| if let PromptItem::Call { call_id, .. } = item { Some(&**call_id) } else { None })
        .collect()
}

#[track_caller]
fn check(events: &[Value], expected: &[&str]) -> Reply {
    let reply = parse(WireApi::Responses, &sse(events)).unwrap();
    assert_eq!(shown(&reply), expected);
    reply
}

fn done(item: Value) -> Value {
    json!({ "type": "response.output_item.done", "output_index": 0, "item": item })
}

fn completed(output: Value) -> Value {
    json!({ "type": "response.completed", "response": { "output": output } })
}

fn call(id: &str, call_id: &str, arguments: &str) -> Value {
    json!({ "type": "function_call", "id": id, "call_id": call_id, "name": "f", "arguments": arguments })
}

fn text_delta(id: &str, delta: &str) -> Value {
    json!({ "type": "response.output_text.delta", "item_id": id, "output_index": 0, "delta": delta })
}

#[test]
fn every_capture_gives_its_items() {
    for &(name, expected, [input, cached, output]) in CAPTURES {
        let reply = parse(WireApi::Responses, &capture(name)).unwrap();
        assert_eq!(shown(&reply), expected, "{name}");
        assert_eq!(reply.usage, Some(Usage { input, cached, output, ..Usage::default() }), "{name}");
    }
}

#[test]
fn any_kinds_of_event_may_be_missing_while_one_still_has_the_content() {
    let omissions: [&[&str]; 5] = [
        &["created", "in_progress", "added"],
        &["delta"],
        &["done"],
        &["added", "done"],
        &["added", "delta", "done"],
    ];
    for &(name, expected, _) in CAPTURES {
        for omitted in omissions {
            let mut events = events_of(&capture(name));
            events.retain(|event| !omitted.iter().any(|end| event["type"].as_str().unwrap().ends_with(end)));
            assert_eq!(
                shown(&parse(WireApi::Responses, &sse(&events)).unwrap()),
                expected,
                "{name} {omitted:?}"
            );
        }
        let mut events = events_of(&capture(name));
        events.last_mut().unwrap()["response"]["output"] = json!([]);
        check(&events, expected);
        events.retain(|event| event["type"] != "response.output_item.done");
        check(&events, expected);
    }
}

#[test]
fn deltas_merge_and_name_the_slot_of_their_output() {
    let (events, reply) = parse_chunks(WireApi::Chat, [chat_stream().as_bytes()]).unwrap();
    let thought = StreamEvent::ReasoningText { slot: 0, index: 0, delta: "hm".into() };
    assert_eq!(events, [thought, StreamEvent::Text { slot: 1, delta: "né 🦀".into() }]);
    assert_eq!(shown(&reply), [r#"[] ["hm"]"#, "né 🦀", r#"f {"x":1}"#, "g {}"]);
    assert_eq!(reply.usage, Some(Usage { input: 7, output: 3, ..Usage::default() }));

    let (events, _) = parse_chunks(WireApi::Responses, [capture("ollama-reasoning").as_bytes()]).unwrap();
    assert_eq!(events, [StreamEvent::ReasoningSummary { slot: 0, index: 0, delta: "4.".into() }]);
}

#[test]
fn anthropics_blocks_and_usage_are_read_and_a_cut_call_is_lost() {
    let reply = parse(WireApi::Anthropic, &anthropic_stream()).unwrap();
    assert_eq!(shown(&reply), [r#"["hm"] []"#, "né 🦀", r#"f {"x":1}"#, "g {}"]);
    assert_eq!(
        reply.usage,
        Some(Usage { input: 1000, cached: 900, cache_write: 90, output: 3, reasoning: 0 })
    );

    let cut = anthropic_stream().replace(r#""stop_reason":"tool_use""#, r#""stop_reason":"max_tokens""#);
    assert_eq!(shown(&parse(WireApi::Anthropic, &cut).unwrap()).last().unwrap(), r#"f {"x":1}"#);
    let unfinished = sse(&events_of(&anthropic_stream())[..10]);
    assert!(matches!(parse(WireApi::Anthropic, &unfinished), Err(AttemptError::Broken(_))));
}

#[test]
fn a_call_comes_out_once_however_often_it_is_told() {
    let first = call("1", "a", "{}");
    let opened = json!({ "type": "response.output_item.added", "item": first });
    let late = json!({ "type": "response.function_call_arguments.delta", "item_id": "1", "delta": "{}" });
    check(&[opened.clone(), completed(json!([]))], &["f {}"]);
    check(&[opened.clone(), opened, done(first.clone()), late, completed(json!([]))], &["f {}"]);
    check(&[done(first.clone()), done(first.clone()), completed(json!([first]))], &["f {}"]);
    let reply = check(&[done(first), completed(json!([call("2", "b", "{ }")]))], &["f {}"]);
    assert_eq!(call_ids(&reply), ["a"]);
}

#[test]
fn calls_with_missing_or_repeated_ids_get_their_own() {
    let calls = [call("1", "a", "1"), call("2", "a", "2"), call("", "", "3"), call("", "", "3")];
    let events: Vec<_> = calls.iter().cloned().map(done).chain([completed(json!(calls))]).collect();
    let reply = check(&events, &["f 1", "f 2", "f 3", "f 3"]);
    let ids: std::collections::HashSet<_> =
        call_ids(&reply).into_iter().filter(|id| !id.is_empty()).collect();
    assert_eq!(ids.len(), 4);
}

#[test]
fn ids_that_change_between_events_still_make_one_message() {
    let whole =
        |id| json!({ "type": "message", "id": id, "content": [{ "type": "output_text", "text": "ab" }] });
    check(
        &[text_delta("1", "a"), text_delta("2", "b"), done(whole("3")), completed(json!([whole("4")]))],
        &["ab"],
    );
}

#[test]
fn reasoning_that_only_the_last_event_has_keeps_its_place_and_its_seal() {
    let reasoning =
        json!({ "type": "reasoning", "id": "r", "status": "completed", "encrypted_content": "E" });
    let events = [done(call("1", "a", "{}")), completed(json!([reasoning, call("1", "a", "{}")]))];
    let PromptItem::Opaque { json, .. } = &check(&events, &["[] []", "f {}"]).outputs[0].item else {
        panic!()
    };
    assert_eq!(
        json,
        r#"{"type":"reasoning","id":"r","status":"completed","encrypted_content":"E","summary":[]}"#
    );
}

#[test]
fn refusals_are_text_and_unknown_things_are_skipped() {
    let refusal = json!({ "type": "message", "content": [{ "type": "refusal", "refusal": "No." }] });
    let custom = json!({ "type": "custom_tool_call", "call_id": "c", "name": "f", "input": "x" });
    let unknown = json!({ "type": "response.future.delta", "delta": { "a": 1 } });
    let events = [
        unknown,
        done(json!({ "type": "future_call", "call_id": "x" })),
        done(refusal),
        done(custom),
        completed(json!(null)),
    ];
    check(&events, &["No.", r#"f {"input":"x"}"#]);
}

#[test]
fn a_cut_answer_keeps_its_text_and_loses_its_unfinished_call() {
    let opened = json!({ "type": "response.output_item.added", "item": call("1", "a", "") });
    let details = json!({ "incomplete_details": { "reason": "max_output_tokens" } });
    let cut = json!({ "type": "response.incomplete", "response": details });
    let reply = check(&[text_delta("m", "half"), opened, cut], &["half"]);
    assert_eq!(reply.cut_short.as_deref(), Some("max_output_tokens"));
}

#[test]
fn a_stream_that_stops_early_or_has_a_hole_is_not_a_reply() {
    let start = sse(&[text_delta("m", "half")]);
    let hole = format!("{start}data: {{\"type\":\n\n{}", sse(&[completed(json!([]))]));
    for stream in ["", &start, &hole, &format!("{start}data: [DONE]\n\n")] {
        assert!(matches!(parse(WireApi::Responses, stream), Err(AttemptError::Broken(_))), "{stream}");
    }
    let whole = sse(&[done(call("1", "a", "{}"))]) + "data: [DONE]\n\n";
    assert_eq!(shown(&parse(WireApi::Responses, &whole).unwrap()), ["f {}"]);
    let unfinished = sse(&events_of(&chat_stream())[..4]);
    assert!(matches!(parse(WireApi::Chat, &unfinished), Err(AttemptError::Broken(_))));
}

#[test]
fn an_event_named_error_fails_the_reply_whatever_its_shape() {
    let chat_start = sse(&events_of(&chat_stream())[..3]);
    for (wire, start) in
        [(WireApi::Chat, chat_start), (WireApi::Responses, sse(&[done(call("1", "a", "{}"))]))]
    {
        for data in ["oops", r#"{"type":"server_error","message":"oops"}"#, r#"{"error":{"message":"oops"}}"#]
        {
            let outcome = parse(wire, &format!("{start}event: error\ndata: {data}\n\ndata: [DONE]\n\n"));
            assert!(
                matches!(&outcome, Err(AttemptError::Rejected(why)) if why.message == "oops"),
                "{outcome:?}"
            );
        }
    }
}

#[test]
fn endless_lines_text_and_items_are_refused() {
    let megabyte = "x".repeat(1 << 20);
    assert!(matches!(
        parse_chunks(WireApi::Chat, std::iter::repeat(megabyte.as_bytes())),
        Err(AttemptError::Final(_))
    ));
    let opened = json!({ "type": "response.output_item.added", "item": { "type": "message" } });
    for event in [sse(&[text_delta("m", &megabyte)]), sse(&[opened])] {
        let endless = std::iter::repeat(event.as_bytes());
        assert!(matches!(parse_chunks(WireApi::Responses, endless), Err(AttemptError::Final(_))));
    }
}

/// The JSON pointer of every value inside `json`.
fn pointers(json: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match json {
        Value::Object(members) => members.iter().map(|(key, value)| (key.clone(), value)).collect(),
        Value::Array(elements) => {
            elements.iter().enumerate().map(|(n, value)| (n.to_string(), value)).collect()
        }
        _ => Vec::new(),
    };
    let inner = children.into_iter().flat_map(|(key, value)| pointers(value, &format!("{at}/{key}")));
    inner.chain([at.to_owned()]).collect()
}

proptest! {
    // The default takes the number of cases from PROPTEST_CASES.
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn framing_does_not_change_the_reply(
        (wire, stream) in any_stream(),
        newline in select(&["\n", "\r\n", "\r"][..]),
        noise in select(&["", ": ping\n\n", ":\n", "id: 1\nretry: soon\nodd line\n", "data:\n\n"][..]),
        data in select(&["data: {", "data:{", "data: {\ndata: "][..]),
        start in select(&["", "\u{feff}", "\n\n"][..]),
        ends_bare in any::<bool>(),
        sizes in prop::collection::vec(1..40usize, 1..20),
    ) {
        let varied = format!("{start}{}", stream.replace("\n\n", &format!("\n\n{noise}")).replace("data: {", data));
        let varied = if ends_bare { varied.trim_end() } else { &varied }.replace('\n', newline);
        let mut rest = varied.as_bytes();
        let chunks = sizes.iter().cycle().map_while(|size| rest.split_off(..rest.len().min(*size).max(1)));
        prop_assert_eq!(parse_chunks(wire, chunks).unwrap(), parse_chunks(wire, [stream.as_bytes()]).unwrap());
    }

    #[test]
    fn fuzzed_events_give_an_error_or_a_sound_reply(
        (wire, stream) in any_stream(),
        mutations in prop::collection::vec((0..6u8, any::<[Index; 3]>()), 1..8),
        flips in prop::collection::vec(any::<(Index, u8)>(), 0..2),
    ) {
        let odd = [json!(null), json!(""), json!(-1), json!(u64::MAX), json!([]), json!({}), json!("reasoning")];
        let mut events = events_of(&stream);
        for (mutation, [a, b, c]) in mutations {
            let (this, other) = (a.index(events.len()), b.index(events.len()));
            let pointer = c.get(&pointers(&events[this], "")).clone();
            let borrowed = events[other].pointer(c.get::<String>(&pointers(&events[other], ""))).unwrap().clone();
            match mutation {
                0 if events.len() > 1 => drop(events.remove(this)),
                1 => events.insert(other, events[this].clone()),
                2 => events.swap(this, other),
                3 => *events[this].pointer_mut(&pointer).unwrap() = borrowed,
                _ => *events[this].pointer_mut(&pointer).unwrap() = b.get(&odd).clone(),
            }
        }
        let mut bytes = sse(&events).into_bytes();
        for (at, byte) in flips {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok((_, reply)) = parse_chunks(wire, [&bytes[..]]) {
            let ids: std::collections::HashSet<_> = call_ids(&reply).into_iter().collect();
            prop_assert!(ids.len() == call_ids(&reply).len() && !ids.contains(""));
            let slots: std::collections::HashSet<_> = reply.outputs.iter().map(|output| output.slot).collect();
            prop_assert_eq!(slots.len(), reply.outputs.len());
            for output in &reply.outputs {
                if let PromptItem::Opaque { json, .. } = &output.item {
                    prop_assert!(serde_json::from_str::<Value>(json).unwrap().is_object());
                }
            }
        }
    }
}
