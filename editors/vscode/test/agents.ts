// Sub-agents, in the list and in the conversation.

import assert from "node:assert/strict";
import { call, FILES, FIX, say } from "../src/shared/sample";
import { delegate, SCENES, UNTIL_GO } from "./scenes";
import type { Tests } from "./suite";

export const agents: Tests = {
  async "a sub-agent is listed under its parent, and asks in both conversations"(editor, world) {
    await world.play(SCENES["A sub-agent that needs approval"]);
    await editor.send("Delegate");
    const question = editor.question("Run this command?");
    assert.equal(await question.locator("pre").textContent(), "git add --all");
    await editor.thread("Delegate, waits for you").waitFor();
    await editor.view.getByRole("list", { name: "Sub-agents" }).getByText("waits for you").waitFor();
    await editor.look("agent-asks");
    assert.equal(await editor.toast("waits for your answer").count(), 0);

    await editor.reload();
    await question.getByRole("button", { name: "Asked by stager" }).click();
    await editor.view.getByText("Sub-agent stager").waitFor();
    await editor.see("Stage the changes.");
    assert.equal(await editor.thread("stager, waits for you").getAttribute("aria-level"), "2");
    assert.equal(await editor.composer.count(), 0);
    await editor.look("agent");
    await editor.button("Yes").click();
    await editor.finish("They are staged.");
    await editor.button("Back").click();
    await editor.finish("The agent has done it.");
    await editor.button("stager has finished").waitFor();
    await editor.view.getByRole("list", { name: "Sub-agents" }).waitFor({ state: "detached" });
  },

  async "a sub-agent's patch is shown whole, and is among its parent's changes"(editor, world) {
    await world.play([delegate("fixer", "Fix the total."), { reply: [{ patch: FIX }] }, say("Fixed."), say("Over.")]);
    await editor.button("Permissions: Workspace").click();
    await editor.pick("Ask first");
    await editor.button("Permissions: Ask first").waitFor();
    await editor.send("Have it fixed");
    await editor.question("Change these files?").getByText("Edit cart.sh").waitFor();
    await editor.button("Yes").click();
    await editor.finish("Over.");
    await editor.button("Undo cart.sh").click();
    await editor.answerDialog("modify cart.sh", "Undo");
    await editor.toast("Took back the changes to cart.sh").waitFor();
    assert.equal(world.read("cart.sh"), FILES["cart.sh"]);
  },

  async "a sub-agent's worktree counts once it is merged"(editor, world) {
    await world.play([
      delegate("fixer", "Fix the total.", { worktree: true }),
      { reply: [{ patch: FIX }] },
      say("Fixed."),
      { reply: [call("merge_agent", { target: "fixer" })] },
      say("Merged."),
    ]);
    await editor.send("Fix it apart");
    await editor.finish("Merged.");
    await editor.see("1 file changed");
    await editor.look("agent-merged");
    await editor.button("Open").click();
    await editor.page.getByRole("tab", { name: /Changes: Fix it apart \(1 file\)/ }).waitFor();
  },

  async "a sub-agent can be stopped, and the editor's context goes to its parent"(editor, world) {
    await world.play([delegate("slow", "Take your time."), { reply: [{ shell: UNTIL_GO }] }, say("It was stopped.")]);
    await editor.send("Start one");
    await editor.thread("Start one, 1 agent running").waitFor();
    await editor.thread("slow, running").waitFor();
    await editor.button("Started slow").click();
    await editor.see(UNTIL_GO);
    await editor.openFile("cart.sh");
    await editor.command("Threadkeep: Add File to Threadkeep");
    await editor.button("Remove cart.sh").click();
    await editor.button("Stop slow").click();
    await editor.finish("It was stopped.");
    await editor.button("slow has stopped").waitFor();
  },
};
