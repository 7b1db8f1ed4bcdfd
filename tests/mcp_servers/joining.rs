//! Tools that are not in the thread's list: late ones, too many, and those that the endpoint refuses.

use serde_json::json;
use threadkeep_scripted::{Gate, Request, Step, assert_each_extends_the_last};

use super::hosted::{Hosted, call_by_name, tool, wait_for_status};
use crate::scene::{Scene, assert_has};

fn held_back() -> (Hosted, Gate, Scene) {
    let (hosted, gate) = (Hosted::start(&["one"]), Gate::new());
    hosted.state().gate = Some(gate.clone());
    hosted.state().instructions = "Open the index first.".into();
    let scene = Scene::configured("mcp_optional_startup_grace_ms = 0", &hosted.settings());
    (hosted, gate, scene)
}

#[test]
fn a_slow_server_joins_the_thread_and_the_prefix_holds() {
    let (_hosted, gate, mut scene) = held_back();
    wait_for_status(&mut scene, "starting");
    scene.say("one");
    assert!(!scene.world.model.last_request().contains("<one>"));
    gate.open();
    assert_eq!(wait_for_status(&mut scene, "ready")["threadId"], scene.thread);
    assert_eq!(scene.result_of(call_by_name("one")), r#"ran one with {"text":"x"}"#);
    assert_has(scene.world.model.last_request().all_text(), &["<one>", "Open the index first."]);
    assert_eq!(scene.editor.items("mcpToolCall")[0]["tool"], "one");
    assert_eq!(scene.result_of(Step::call("mcp__h__one", json!({}))), "ran one with {}");
    scene.crash();
    scene.say("after a restart");
    assert_eq!(scene.world.model.last_request().all_text().matches("<one>").count(), 1);
    assert_each_extends_the_last(&scene.world.model.requests());
}

#[test]
fn a_slow_server_joins_in_the_middle_of_a_turn() {
    let (_hosted, gate, mut scene) = held_back();
    scene.begin([Step::shell(crate::harness::UNTIL_GO)]);
    scene.world.model.wait_for(1);
    gate.open();
    wait_for_status(&mut scene, "ready");
    scene.world.write("go", "");
    scene.complete();
    assert!(scene.world.model.last_request().contains("<one>"));
    assert_each_extends_the_last(&scene.world.model.requests());
}

#[test]
fn many_tools_are_searched_in_place_of_being_listed() {
    let hosted = Hosted::start(&[]);
    let filler = "Does one of the many things that this service can do for a project. ".repeat(8);
    hosted.state().tools = (0..179).map(|number| tool(&format!("manage_thing_{number}"), &filler)).collect();
    hosted.state().tools.push(tool("weigh_fruit", "Gives the weight of a plum."));
    hosted.state().instructions = format!("FIRST {} LAST", "advice ".repeat(500));
    let mut scene = hosted.scene("tools.weigh_fruit.approval_mode = 'prompt'");
    let found = scene.result_of(Step::call("search_mcp_tools", json!({"query": "how heavy are plums"})));
    assert_has(found, &[r#"{"name":"mcp__h__weigh_fruit""#, r#""text":{"type":"string"}"#, "LAST"]);
    let first = &scene.world.model.requests()[0];
    assert!(
        first.raw.len() < 12_000 && first.contains("FIRST") && first.contains("180 tools"),
        "{}",
        first.raw.len()
    );

    scene.begin([call_by_name("weigh_fruit")]);
    assert_has(scene.answer(json!({"action": "accept"}))["message"].to_string(), &["weigh_fruit"]);
    scene.complete();
    assert_has(scene.last_output(), &["ran weigh_fruit"]);
    assert_has(scene.result_of(call_by_name("weigh")), &["no MCP tool", "Similar: mcp__h__weigh_fruit"]);
    assert_each_extends_the_last(&scene.world.model.requests());
}

#[test]
fn a_malformed_or_refused_tool_costs_no_other() {
    for complaint in ["Invalid schema for function 'mcp__h__bad'.", "JSON schema conversion failed"] {
        let hosted = Hosted::start(&["good", "bad"]);
        hosted.state().tools[1]["inputSchema"]["properties"]["type"] = json!("object");
        hosted
            .state()
            .tools
            .extend([json!({"name": "bare", "inputSchema": "none"}), json!({"description": "no name"})]);
        let mut scene = hosted.scene("");
        scene.world.model.otherwise(Step::with(move |request: &Request| {
            if request.tools().contains(&"mcp__h__bad") {
                Step::error(400, complaint)
            } else {
                Step::say("fine")
            }
        }));
        scene.say("one");
        let request = scene.world.model.last_request();
        let listed: Vec<_> = request.tools().into_iter().filter(|name| name.starts_with("mcp__")).collect();
        assert_eq!(listed, ["mcp__h__bare", "mcp__h__good"]);
        assert_has(scene.warnings(), &["mcp__h__bad", complaint]);
        assert_has(scene.result_of(call_by_name("bad")), &["ran bad"]);
    }
}
