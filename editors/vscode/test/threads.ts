// The list of threads.

import assert from "node:assert/strict";
import { say } from "../src/shared/sample";
import { UNTIL_GO } from "./scenes";
import type { Tests } from "./suite";

export const threads: Tests = {
  async "a thread from another client appears by itself, with its live status"(editor, world) {
    await world.play([{ reply: [{ shell: UNTIL_GO }] }, say("From afar.")]);
    const { connection } = await world.otherClient();
    const { thread } = await connection.call("thread/start", { cwd: `${world.project}/.agents` });
    await connection.call("turn/start", {
      threadId: thread.id,
      input: [{ type: "text", text: "Elsewhere" }],
      cwd: world.project,
    });
    connection.close();
    await editor.thread("Elsewhere, running").waitFor();
    world.write("go", "");
    await editor.thread(/^Elsewhere, (now|\d)/).click();
    await editor.see("From afar.");
  },

  async "a thread can be renamed, forked, archived and found again"(editor, world) {
    await world.play([say("Plums are purple."), say("Only in the fork.")]);
    await editor.send("Tell me of fruit");
    await editor.finish("Plums are purple.");
    await editor.command("Threadkeep: Rename…");
    await editor.type("Rename the thread", "Orchard");
    await editor.thread(/^Orchard/).waitFor();
    await editor.switchThread("Threadkeep: Fork");
    await editor
      .thread(/^(Orchard|Tell me of fruit)/)
      .nth(1)
      .waitFor();
    await editor.send("/rename Cutting");
    await editor.send("And here?");
    await editor.finish("Only in the fork.");

    await editor.thread(/^Cutting/).hover();
    await editor
      .thread(/^Cutting/)
      .getByRole("button", { name: "Archive" })
      .click();
    await editor.thread(/^Cutting/).waitFor({ state: "detached" });
    await editor.command("Threadkeep: Search Threads");
    await editor.page.getByPlaceholder("Search names").fill("purple");
    await editor.page.locator(".quick-input-list").getByText("archived").waitFor();
    await editor.pick("Orchard");
    await editor.see("Plums are purple.");
    assert.equal(await editor.log.getByText("Only in the fork.").count(), 0);
  },

  async "a thread opens in a terminal"(editor, world) {
    await world.play([say("Seen in both.")]);
    await editor.send("Share this");
    await editor.finish("Seen in both.");
    await editor.send("/terminal");
    await editor.page.locator(".xterm-rows").getByText("Seen in both.").waitFor();
    await editor.command("Terminal: Kill All Terminals");
  },
};
