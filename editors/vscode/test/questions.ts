// Each kind of question, and who answers it.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { say } from "../src/shared/sample";
import { eventually } from "./editor";
import { escalated, PORT, SCENES, UNTIL_GO } from "./scenes";
import type { Tests } from "./suite";

export const questions: Tests = {
  async "a command is shown whole, with what a yes grants, and the keyboard can answer"(editor, world) {
    await world.play([escalated("touch approved &&\necho 'a\u202Eb'"), say("That is settled.")]);
    await editor.send("Commit");
    const question = editor.question("Run this command?");
    assert.equal(await question.locator("pre").textContent(), "touch approved &&\necho 'a⟨U+202E⟩b'");
    await question.getByText("It runs outside the sandbox, with your full access.").waitFor();
    await editor.look("question-command");
    await editor.view.getByRole("button", { name: "Yes", exact: true, disabled: false }).waitFor();
    await editor.composer.focus();
    await eventually(async () => {
      await editor.page.keyboard.press("Shift+Tab");
      assert.equal(await editor.view.locator(":focus").textContent(), "Yes");
    });
    await editor.page.keyboard.press("Enter");
    await editor.finish("That is settled.");
    assert.ok(existsSync(join(world.project, "approved")));
  },

  async "a patch can be read in the diff editor, and declined"(editor, world) {
    await world.play(SCENES["A patch that needs approval"]);
    await editor.send("Take notes");
    await editor.question("Change these files?").getByText("+Never round them.").waitFor();
    await editor.button("Open in the diff editor").click();
    await editor.page.locator(".multiDiffEntry .view-line", { hasText: /Never.round/ }).waitFor();
    await editor.look("question-patch");
    await editor.button("No").click();
    await editor.finish("That is settled.");
    await editor.log.getByRole("img", { name: "Declined" }).waitFor();
    assert.ok(!existsSync(join(world.project, ".git/info/notes")));
  },

  async "a host can be allowed for the project"(editor, world) {
    await world.play(SCENES["A host"]);
    await editor.send("Get the rates");
    await editor.question("Connect to rates.example.com?").waitFor();
    await editor.look("question-host");
    await editor.button("Yes, and in this project always allow rates.example.com").click();
    await editor.finish("That is settled.");
    assert.match(world.lastRequest(), /rates: 1\.08/);
    assert.match(world.threadkeep("permissions"), /rates\.example\.com/);
  },

  async "the conversation follows its end again when a long question goes"(editor, world) {
    await world.play([escalated("echo a line\n".repeat(60)), say("Left.")]);
    await editor.send("Say a lot");
    await editor.question("Run this command?").waitFor();
    await editor.log.press("Home");
    await editor.button("Waiting for you").waitFor();
    await eventually(async () => assert.equal(await editor.log.evaluate((log) => log.scrollTop), 0));
    // A real click would scroll to the button first.
    await editor.button("No").dispatchEvent("click");
    await editor.finish("Left.");
    await editor.button("Latest").waitFor({ state: "detached" });
  },

  async "a job shows its open port, and can be stopped"(editor, world) {
    await world.play(SCENES["A job with a port"]);
    await editor.send("Serve the shop");
    await editor.question(`Open port ${PORT}`).getByRole("button", { name: "Yes", exact: true }).click();
    await eventually(async () => assert.equal(await (await fetch(`http://127.0.0.1:${PORT}`)).text(), "A shop"));
    await editor.button(`Open localhost:${PORT}`).waitFor();
    await editor.look("job");
    await editor.button("Stop the job").click();
    await editor.view.getByRole("list", { name: "Jobs" }).waitFor({ state: "detached" });
  },

  async "an MCP tool is approved, and its form is filled in"(editor, world) {
    await world.play(SCENES["An MCP tool and its form"]);
    await editor.send("/mcp");
    await editor.page.locator(".quick-input-list").getByText("connected · 1 tool").waitFor();
    await editor.closePicker();
    await editor.send("File a ticket");
    await editor.question("Use this tool?").getByText("Cents are lost").waitFor();
    await editor.look("question-tool");
    await editor.button("Yes").click();
    await editor.view.getByRole("radio", { name: "Checkout" }).check();
    await editor.view.getByRole("checkbox", { name: "Urgent" }).check();
    await editor.look("question-form");
    await editor.button("Answer").click();
    await editor.finish("That is settled.");
    await editor.button(/^tickets: file/).click();
    const filed = await editor.log.getByText(/^Filed with/).textContent();
    assert.deepEqual(JSON.parse(filed?.replace("Filed with", "") ?? ""), { team: "Checkout", points: 3, urgent: true });
  },

  async "the model's question gets the chosen answer"(editor, world) {
    await world.play(SCENES["The model's question"]);
    await editor.send("Round it");
    await editor.view.getByRole("radio", { name: /^To even/ }).check();
    await editor.look("question-model");
    await editor.button("Answer").click();
    await editor.finish("That is settled.");
    assert.match(world.lastRequest(), /function_call_output.*To even/);
  },

  async "a question out of sight notifies, and vanishes when another client answers"(editor, world) {
    await world.play([{ reply: [{ shell: UNTIL_GO }] }, escalated("true"), say("That is settled.")]);
    await editor.send("[Click](command:x) me");
    // Marking the new thread in the list opens the side bar, so that must be over first.
    await editor.page.locator(".sidebar").getByRole("treeitem", { name: "[Click]", selected: true }).waitFor();
    await editor.command("View: Show Explorer");
    world.write("go", "");
    const toast = editor.toast("waits for your answer");
    await toast.waitFor();
    assert.deepEqual(await toast.locator(".notification-list-item-message a").allTextContents(), ["Show"]);
    await editor.page
      .locator(".activitybar")
      .getByRole("tab", { name: /1 thread waiting for you/ })
      .waitFor();
    await toast.getByText("Show", { exact: true }).click();
    await editor.question("Run this command?").waitFor();
    await toast.waitFor({ state: "detached" });

    const other = await world.otherClient();
    const [thread] = (await other.connection.call("thread/list", { searchTerm: "[Click]" })).data;
    await other.connection.call("thread/resume", { threadId: thread?.id ?? "" });
    await eventually(() => assert.equal(other.asked.length, 1));
    other.connection.respond(other.asked[0] ?? 0, { decision: "accept" });
    await editor.finish("That is settled.");
    other.connection.close();
    assert.equal(await editor.question("Run this command?").count(), 0);
  },
};
