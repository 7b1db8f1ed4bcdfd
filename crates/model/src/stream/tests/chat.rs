//! The ways in which servers' Chat Completions streams differ.

use super::*;

#[test]
fn chat_calls_are_told_apart_without_a_useful_index() {
    for index in [json!(0), json!(null)] {
        let call = |id, arguments| json!({ "index": index, "id": id, "function": { "name": "f", "arguments": arguments } });
        let calls = json!([call("a", "1"), call("b", "2")]);
        let chunk = json!({ "choices": [{ "delta": { "tool_calls": calls }, "finish_reason": "stop" }] });
        assert_eq!(shown(&parse(WireApi::Chat, &sse(&[chunk])).unwrap()), ["f 1", "f 2"]);
    }
}

#[test]
fn whole_arguments_in_chat_are_not_joined_to_what_follows_them() {
    let (one, two) = (r#"{"x":1}"#, r#"{"x":2}"#);
    let cases = [
        ([("a", "f", "{}"), ("", "", one)], vec![one]),
        ([("a", "f", one), ("", "", "{}")], vec![one]),
        ([("a", "f", one), ("a", "f", r#"{"x": 1}"#)], vec![one]),
        ([("", "f", one), ("", "f", two)], vec![one, two]),
        ([("a", "f", r#"{"x":"}"#), ("", "", r#"{}"}"#)], vec![r#"{"x":"}{}"}"#]),
    ];
    for (fragments, expected) in cases {
        let calls = fragments.map(|(id, name, arguments)| json!({ "index": 0, "id": id, "function": { "name": name, "arguments": arguments } }));
        let chunk = json!({ "choices": [{ "delta": { "tool_calls": calls }, "finish_reason": "stop" }] });
        let expected: Vec<_> = expected.iter().map(|arguments| format!("f {arguments}")).collect();
        assert_eq!(shown(&parse(WireApi::Chat, &sse(&[chunk])).unwrap()), expected);
    }
}

#[test]
fn a_whole_message_at_the_end_of_a_chat_stream_adds_only_what_no_delta_had() {
    let call =
        |id, name, arguments| json!({ "id": id, "function": { "name": name, "arguments": arguments } });
    let calls = [call("a", "f", r#"{"x":1}"#), call("b", "g", "{}")];
    let message = json!({ "reasoning_content": "hm", "content": "né 🦀", "tool_calls": calls });
    let last = sse(&[json!({ "choices": [{ "message": message, "finish_reason": "tool_calls" }] })]);
    // After nothing, the reasoning, the text, and the calls.
    for count in [1, 2, 3, 6] {
        let reply = parse(WireApi::Chat, &(sse(&events_of(&chat_stream())[..count]) + &last)).unwrap();
        assert_eq!(shown(&reply), [r#"[] ["hm"]"#, "né 🦀", r#"f {"x":1}"#, "g {}"], "{count}");
    }
}

#[test]
fn think_tags_at_the_start_hold_reasoning_wherever_the_deltas_are_cut() {
    let cases: [(&str, &[&str]); 6] = [
        ("\n<think>\né < b</think>\n\nSo </think>", &[r#"[] ["é < b"]"#, "So </think>"]),
        ("<think>\n\n</think>\n\nSo", &["[] []", "So"]),
        ("<think>hm</thi", &[r#"[] ["hm</thi"]"#]),
        ("Use <think>a</think>", &["Use <think>a</think>"]),
        (" <thing>", &[" <thing>"]),
        ("<thi", &["<thi"]),
    ];
    for (content, expected) in cases {
        let letters: Vec<_> = content.chars().collect();
        for size in 1..=letters.len() {
            let deltas = letters.chunks(size).map(|piece| json!({ "content": String::from_iter(piece) }));
            assert_eq!(chat_reply(deltas), expected, "{content:?} in pieces of {size}");
        }
    }
    let twice = json!({ "reasoning_content": "hm", "content": "<think>hm</think>So" });
    assert_eq!(chat_reply([twice]), [r#"[] ["hm"]"#, "So"]);
}

#[test]
fn a_chat_fragment_that_continues_the_last_calls_arguments_belongs_to_it() {
    let fragment = |index: Option<usize>, id: &str, name: &str, arguments: &str| {
        let function = json!({ "name": name, "arguments": arguments });
        json!({ "tool_calls": [{ "index": index, "id": id, "function": function }] })
    };
    let pieces = ["", r#"{"x":"#, r#"{"y":-"#, "1}}", "", r#"{"x""#, ":2}"];
    for habit in ["new index", "new id", "no index"] {
        let deltas = pieces.iter().enumerate().map(|(number, piece)| {
            let id = number.to_string();
            match (habit, piece.is_empty()) {
                ("new index", true) => fragment(Some(number), &id, "f", piece),
                ("new index", false) => fragment(Some(number), "", "", piece),
                ("new id", _) => fragment(Some(0), &id, "f", piece),
                (_, true) => fragment(None, &id, "f", piece),
                (_, false) => fragment(None, "", "f", piece),
            }
        });
        assert_eq!(chat_reply(deltas), [r#"f {"x":{"y":-1}}"#, r#"f {"x":2}"#], "{habit}");
    }
    let after_no_arguments = [fragment(Some(0), "a", "f", ""), fragment(Some(1), "b", "f", "{}")];
    assert_eq!(chat_reply(after_no_arguments), ["f ", "f {}"]);
    let named_late =
        [fragment(Some(0), "a", "f", "{}"), fragment(Some(1), "", "", "{"), fragment(Some(1), "b", "g", "}")];
    assert_eq!(chat_reply(named_late), ["f {}", "g {}"]);
}

#[test]
fn a_call_that_is_repeated_with_its_id_under_another_index_counts_once() {
    let (one, again, two) = (r#"{"x":1,"y":2}"#, r#"{"y": 2, "x": 1}"#, r#"{"x":2}"#);
    let calls = [("a", one), ("a", two), ("a", again), ("a", two), ("b", one)];
    let deltas = calls.iter().enumerate().map(|(index, (id, arguments))| {
        let function = json!({ "name": "f", "arguments": arguments });
        json!({ "tool_calls": [{ "index": index, "id": id, "function": function }] })
    });
    assert_eq!(chat_reply(deltas), [one, two, one].map(|arguments| format!("f {arguments}")));
}

#[test]
fn other_services_words_for_a_good_end_count_and_an_unknown_one_does_not() {
    for (reason, is_good) in
        [("end", true), ("COMPLETE", true), ("TOOL_CALL", true), ("normal", true), ("abort", false)]
    {
        let chunk = json!({ "choices": [{ "delta": { "content": "x" }, "finish_reason": reason }] });
        assert_eq!(parse(WireApi::Chat, &sse(&[chunk])).is_ok(), is_good, "{reason}");
    }
}

#[test]
fn a_surrogate_pair_is_joined_across_deltas_and_a_lone_half_is_left_out() {
    let delta = |text: &str| json!({ "choices": [{ "delta": { "content": text } }] });
    let end = json!({ "choices": [{ "finish_reason": "stop" }] });
    let stream = sse(&[delta("<low>a<high>"), delta("<low> \\ud83e <high><low>"), delta("b<high>"), end]);
    let stream = stream.replace("<high>", r"\ud83e").replace("<low>", r"\uDD80");
    assert_eq!(shown(&parse(WireApi::Chat, &stream).unwrap()), [r"a🦀 \ud83e 🦀b"]);
}

#[test]
fn a_chat_stream_with_no_finish_reason_counts_only_if_it_looks_whole() {
    let ending_after = |count| sse(&events_of(&chat_stream())[..count]) + "data: [DONE]\n\n";
    // Nothing, only reasoning, and half a call.
    for count in [1, 2, 4, 5] {
        assert!(
            matches!(parse(WireApi::Chat, &ending_after(count)), Err(AttemptError::Broken(_))),
            "{count}"
        );
    }
    for (count, last) in [(3, "né 🦀"), (6, "g {}")] {
        assert_eq!(shown(&parse(WireApi::Chat, &ending_after(count)).unwrap()).last().unwrap(), last);
    }
}

#[test]
fn a_chat_error_with_no_member_of_that_name_keeps_its_reason() {
    let in_stream = parse(WireApi::Chat, &sse(&[json!({ "object": "error", "message": "oops" })])).err();
    let whole = json!({ "code": 500, "msg": "oops", "success": false });
    for failure in [in_stream, wire::read_whole(WireApi::Chat, &mut Draft::default(), &whole).err()] {
        assert!(
            matches!(&failure, Some(AttemptError::Rejected(why)) if why.message.contains("oops")),
            "{failure:?}"
        );
    }
}
