//! What an MCP server offers and asks, through an editor.

use serde_json::json;
use threadkeep_scripted::Step;

use super::Editor;
use crate::harness::World;

/// Its tool asks for a size, and returns whether the answer was the large one.
const SERVER: &str = r#"
    while read -r line; do
        case $line in
            *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{},"prompts":{}},"serverInfo":{"name":"t","version":"1"}}' ;;
            *tools/list*) result='{"tools":[{"name":"order","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}]}' ;;
            *prompts/list*) result='{"prompts":[{"name":"brew","description":"Brews","arguments":[{"name":"what","required":true}]}]}' ;;
            *prompts/get*'green tea'*) result='{"messages":[{"role":"user","content":{"type":"text","text":"BREW GREEN TEA"}}]}' ;;
            *tools/call*)
                echo '{"jsonrpc":"2.0","id":"q","method":"elicitation/create","params":{"message":"Which cup?","requestedSchema":{"type":"object","properties":{"size":{"type":"string","enum":["small","large"]}}}}}'
                read -r answer
                case $answer in *large*) size=LARGE ;; *) size=NONE ;; esac
                result='{"content":[{"type":"text","text":"'$size'"}]}' ;;
            *) result='' ;;
        esac
        id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
        reply='"result":'$result
        [ -n "$result" ] || reply='"error":{"code":-32601,"message":"no"}'
        [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id','"$reply"'}'
    done"#;

#[test]
fn a_servers_prompt_is_a_command_and_its_question_has_buttons() {
    let world = World::new();
    let script = world.write("../user/server.sh", SERVER);
    let server = format!(
        "[mcp_servers.cafe]\ncommand = 'sh'\nargs = [{script:?}]\ndefault_tools_approval_mode = 'approve'"
    );
    world.configure("mcp_optional_startup_grace_ms = 60000", &server);
    world.model.script([Step::call("mcp__cafe__order", json!({}))]);
    let (mut editor, session) = Editor::start(&world);
    editor.wait_for_update("available_commands_update", "cafe:brew");
    let prompt = editor.begin(&session, "/cafe:brew green tea");
    assert!(editor.choose("1").to_string().contains("Which cup?"));
    editor.expect_stop(prompt, "end_turn");
    let request = world.model.last_request();
    assert!(request.contains("BREW GREEN TEA") && request.last_output().contains("LARGE"));
}
