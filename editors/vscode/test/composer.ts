// Writing a message, and bringing the editor's context into it.

import assert from "node:assert/strict";
import { FIX, say } from "../src/shared/sample";
import { eventually } from "./editor";
import { SCENES, UNTIL_GO } from "./scenes";
import type { Tests } from "./suite";

export const composer: Tests = {
  async "files, skills and pasted images go with a message"(editor, world) {
    await world.play([say("Seen.")]);
    await editor.composer.pressSequentially("Read @car");
    await editor.view.getByRole("option", { name: /cart\.sh/ }).waitFor();
    await editor.composer.press("Enter");
    await editor.composer.pressSequentially("with $ti");
    await editor.view.getByRole("option", { name: /tidy/ }).click();
    await editor.composer.evaluate(async (composer) => {
      const canvas = new OffscreenCanvas(60, 40);
      canvas.getContext("2d")?.fillRect(0, 0, 60, 40);
      const clipboardData = new DataTransfer();
      clipboardData.items.add(new File([await canvas.convertToBlob()], "shot.png", { type: "image/png" }));
      composer.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
    });
    await editor.button("Remove image").waitFor();
    assert.equal(await editor.composer.inputValue(), "Read @cart.sh with $tidy ");
    await editor.composer.press("Enter");
    await editor.finish("Seen.");
    for (const text of ["Prices are in cents", "Indent by two", "data:image/png"]) {
      assert.ok(world.lastRequest().includes(text), text);
    }
    await editor.composer.fill("/");
    await editor.view.getByRole("option", { name: /^\/compact/ }).waitFor();
    await editor.look("menu");
    await editor.view.getByRole("option", { name: /^\/compact/ }).click();
    await editor.see("Summarized the history");
  },

  async "an MCP prompt and a command of the user's own can be sent"(editor, world) {
    await world.play([]);
    await editor.send("!echo mine-$((6 * 7))");
    await editor.see("mine-42");
    await editor.send("/mcp");
    await editor.page.locator(".quick-input-list").getByText("connected · 1 tool").waitFor();
    await editor.closePicker();
    await editor.send("/tickets:triage 7");
    await editor.see("Triage ticket 7.");
    await editor.finish("The script has ended.");
  },

  async "a command's words are never dropped, and a mistyped command is not sent"(editor, world) {
    await world.play([say("Tidied."), say("Planned.")]);
    await editor.composer.fill("/tdiy cart.sh");
    await editor.composer.press("Enter");
    await editor.toast("There is no command /tdiy").waitFor();
    assert.equal(await editor.composer.inputValue(), "/tdiy cart.sh");
    await editor.send("/tidy cart.sh");
    await editor.finish("Tidied.");
    assert.match(world.lastRequest(), /Indent by two/);
    await editor.send("/plan Add discounts");
    await editor.finish("Planned.");
    await editor.see("Add discounts");
    await editor.view.getByRole("button", { name: "Plan", pressed: true }).waitFor();
    await editor.send("/goal Sell plums");
    const goal = editor.view.getByRole("region", { name: "Goal" }).filter({ hasText: "Sell plums" });
    await goal.waitFor();
    await editor.send("/goal pause");
    await goal.getByText("paused").waitFor();
  },

  async "a running turn can be steered, queued behind and stopped"(editor, world) {
    await world.play([
      { reply: [{ shell: `printf '\\033[33mwaiting\\033[0m\\n'; ${UNTIL_GO}` }] },
      say("First."),
      say("Second."),
    ]);
    await editor.send("Begin");
    await editor.log.getByText("waiting", { exact: true }).waitFor();
    await editor.send("Mind the cents");
    const queue = editor.view.getByRole("list", { name: "Queue" });
    await editor.send("/queue Never mind");
    await queue.getByText("Never mind").waitFor();
    await editor.send("/queue clear");
    await queue.waitFor({ state: "detached" });
    await editor.send("Then the docs", "Alt+Enter");
    await editor.send("A mistake", "Alt+Enter");
    await queue.getByText("A mistake").waitFor();
    await editor.look("running");
    await queue.getByRole("button", { name: "Edit" }).last().click();
    await eventually(async () => assert.equal(await editor.composer.inputValue(), "A mistake"));
    world.write("go", "");
    await editor.finish("Second.");
    assert.deepEqual(await editor.log.locator(".user p").allTextContents(), [
      "Begin",
      "Mind the cents",
      "Then the docs",
    ]);

    await world.play([{ reply: [{ text: "Slowly" }, { pause_ms: 600_000 }] }]);
    await editor.send("Once more");
    await editor.see("Slowly");
    await editor.composer.press("Escape");
    await editor.see("Interrupted.");
  },

  async "the pickers change the model, effort, permissions and mode"(editor, world) {
    await world.play([...SCENES["A proposed plan (turn Plan on first)"], say("Carried out.")]);
    await editor.button("Model: scripted").click();
    await editor.pick("Another model…");
    await editor.type("The model's name", "gpt-5");
    await editor.button("Model: gpt-5").waitFor();
    await editor.button(/^Reasoning effort/).click();
    await editor.pick("high");
    await editor.button("Permissions: Workspace").click();
    await editor.pick("Ask first");
    await editor.button("Permissions: Ask first").waitFor();
    await editor.button("Plan").click();
    await editor.view.getByRole("button", { name: "Plan", pressed: true }).waitFor();
    await editor.send("Add discounts");
    await editor.view.getByRole("region", { name: "Proposed plan" }).getByText("Test it.").waitFor();
    assert.match(world.lastRequest(), /"model":"gpt-5"/);
    assert.match(world.lastRequest(), /"effort":"high"/);
    await editor.look("plan");
    await editor.button("Carry out the plan").click();
    await editor.finish("Carried out.");
    await editor.view.getByRole("button", { name: "Plan", pressed: false }).waitFor();
  },

  async "a selection goes with one key, and unsaved text is neither hidden nor lost"(editor, world) {
    await world.play([{ reply: [{ patch: FIX }] }, say("Patched.")]);
    await editor.openFile("cart.sh");
    await editor.page.keyboard.press("Control+Home");
    await editor.page.keyboard.insertText("# unsaved thought\n");
    await editor.page.keyboard.press("Control+Shift+Home");
    await editor.page.keyboard.press("Control+Alt+K");
    await editor.button("Remove cart.sh:1").waitFor();
    await editor.view.getByText("Not saved: cart.sh").waitFor();
    await editor.look("unsaved");
    await editor.send("Look at this");
    await editor.toast("The agent changed cart.sh on disk").waitFor();
    await editor.finish("Patched.");
    assert.match(
      world.lastRequest(),
      /cart\.sh:1 \(unsaved\).*# unsaved thought.*unsaved changes in the user's editor/,
    );
    await editor.page.locator(".view-line", { hasText: /unsaved.thought/ }).waitFor();
    await editor.button("Undo").click();
    await editor.answerDialog("Save these files first?", "Cancel");
    assert.match(world.read("cart.sh"), /sum \+ price\)\)/);
  },

  async "a quick fix asks for a repair"(editor, world) {
    await world.play([say("Repaired.")]);
    world.write("prices.json", '{"plum" 125}\n');
    await editor.openFile("prices.json");
    await editor.page.locator(".squiggly-error").waitFor();
    await editor.command("Threadkeep: Add Problem to Threadkeep");
    await editor.button(/^Remove prices\.json:1 Colon expected/).click();
    await editor.command("Go to Next Problem (Error, Warning, Info)");
    await editor.page.locator(".marker-widget").waitFor();
    await editor.page.keyboard.press("Control+.");
    await editor.page.locator(".action-widget").getByText("Fix with Threadkeep").waitFor();
    await editor.page.keyboard.press("Enter");
    await editor.finish("Repaired.");
    assert.match(world.lastRequest(), /prices\.json:1: json error: Colon expected/);
  },
};
