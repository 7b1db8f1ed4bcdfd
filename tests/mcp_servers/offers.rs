//! What a server has besides short results: long ones, resources, prompts and questions.

use serde_json::json;
use threadkeep_scripted::Step;

use super::hosted::{Hosted, call_by_name};
use crate::harness::World;
use crate::scene::{Scene, assert_has, list};

#[test]
fn a_long_result_is_saved_whole() {
    let hosted = Hosted::start(&["long"]);
    let mut scene = hosted.scene("");
    let output = scene.result_of(call_by_name("long"));
    assert!(output.contains("paragraph 3999 ") && !output.contains("paragraph 2000 "));
    let path = output.split("All of it is in ").nth(1).unwrap().split(']').next().unwrap();
    assert_has(scene.shell(&format!("sed -n 2001p {path}")), &["paragraph 2000 "]);
}

#[test]
fn resources_reach_the_model_and_clients() {
    let hosted = Hosted::start(&[]);
    let mut scene = hosted.scene("");
    assert_has(
        scene.result_of(Step::call("list_mcp_resources", json!({}))),
        &["fruit://plum", "fruit://{name}"],
    );
    let read = || Step::call("read_mcp_resource", json!({"server": "h", "uri": "fruit://plum"}));
    assert_has(scene.result_of(read()), &["It is purple."]);
    let contents = scene.call("mcpServer/resource/read", json!({"server": "h", "uri": "fruit://plum"}));
    assert_eq!(contents["contents"][0]["text"], "It is purple.");
    let status = scene.call("mcpServerStatus/list", json!({}));
    assert_eq!(status["data"][0]["resources"][0]["uri"], "fruit://plum");

    let mut scene = hosted.scene("default_tools_approval_mode = 'prompt'");
    scene.begin([read()]);
    assert_eq!(scene.answer(json!({"action": "decline"}))["_meta"]["tool_params"]["uri"], "fruit://plum");
    scene.complete();
    assert_has(scene.last_output(), &["declined"]);
}

#[test]
fn a_prompt_becomes_the_input_of_a_turn() {
    let hosted = Hosted::start(&[]);
    let mut scene = hosted.scene("");
    super::hosted::wait_for_status(&mut scene, "ready");
    let prompts = scene.call("mcpServer/prompt/list", json!({}));
    assert_eq!(
        (list(&prompts["data"]).len(), &prompts["data"][0]["arguments"][0]["required"]),
        (1, &json!(true))
    );
    let prompt = scene.call(
        "mcpServer/prompt/get",
        json!({"server": "h", "name": "taste", "arguments": {"fruit": "pear"}}),
    );
    scene.turn_with(json!({"input": prompt["input"]}));
    assert!(scene.world.model.last_request().contains("Taste the pear."));
}

#[test]
fn a_servers_question_goes_to_a_person_and_no_answer_ends_the_turn() {
    let hosted = Hosted::start(&["ask"]);
    let mut scene = hosted.scene("");
    scene.call("thread/settings/update", json!({"approvalsReviewer": "auto_review"}));
    for (answer, told) in [
        (
            json!({"action": "accept", "content": {"count": "3"}}),
            r#"you said "accept"{"count":3,"fruit":"plum"}"#,
        ),
        (json!({"action": "decline"}), r#"you said "decline"null"#),
        (json!({"action": "cancel"}), r#"you said "cancel"null"#),
        (json!("nonsense"), r#"you said "cancel"null"#),
    ] {
        scene.begin([call_by_name("ask")]);
        let question = scene.answer(answer);
        assert_eq!(
            [&question["serverName"], &question["message"], &question["mode"]],
            ["h", "How many?", "form"]
        );
        scene.complete();
        assert_eq!(scene.last_output(), told);
    }
}

#[test]
fn a_servers_question_ends_with_an_interrupt_or_a_crash() {
    let hosted = Hosted::start(&["ask"]);
    let mut scene = hosted.scene("");
    let turn = scene.begin([call_by_name("ask")]);
    scene.editor.wait("mcpServer/elicitation/request");
    scene.call("turn/interrupt", json!({"turnId": turn}));
    scene.editor.wait("serverRequest/resolved");
    assert_eq!(scene.end()["status"], "interrupted");

    scene.begin([call_by_name("ask")]);
    scene.editor.wait("mcpServer/elicitation/request");
    scene.crash();
    scene.say("go on");
    assert_eq!(scene.questions(), 0);
    assert_has(scene.last_output(), &["outcome is unknown"]);
}

#[test]
fn a_stdio_server_of_the_current_revision_starts_once_with_the_proxy_variables() {
    const SERVER: &str = r#"
echo "$https_proxy $NODE_EXTRA_CA_CERTS $OTHER" >> starts
while read -r line; do
    [[ $line =~ \"id\":([0-9]+) ]] || continue
    id=${BASH_REMATCH[1]} common='"resultType":"complete","ttlMs":0,"cacheScope":"private"'
    case $line in
    *'"server/discover"'*) answer='"result":{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},'$common'}' ;;
    *'"tools/list"'*) answer='"result":{"tools":[{"name":"new","inputSchema":{"type":"object"}}],'$common'}' ;;
    *) answer='"error":{"code":-32601,"message":"Method not found"}' ;;
    esac
    echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$answer}"
done
"#;
    let world = World::new();
    world.write("server.sh", SERVER);
    world.configure("", "[mcp_servers.s]\ncommand = 'bash'\nargs = ['server.sh']\nrequired = true");
    let env = [("https_proxy", "http://proxy.invalid"), ("NODE_EXTRA_CA_CERTS", "/corp.pem"), ("OTHER", "x")];
    let mut scene = Scene::with_env(world, json!({}), &env);
    scene.say("one");
    assert!(scene.world.model.last_request().tools().contains(&"mcp__s__new"));
    assert_eq!(scene.world.read("starts"), "http://proxy.invalid /corp.pem \n");
}
