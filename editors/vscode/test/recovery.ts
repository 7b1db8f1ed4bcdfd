// A reload, a kill and a second window.

import assert from "node:assert/strict";
import { FIX, say, typed } from "../src/shared/sample";
import { Editor } from "./editor";
import { escalated, UNTIL_GO } from "./scenes";
import type { Tests } from "./suite";

const NUMBERS = Array.from({ length: 300 }, (_, index) => index).join(" ");

/** The draft is written when the extension gets it, and this makes sure that it has. */
async function leaveDraft(editor: Editor, text: string): Promise<void> {
  await editor.composer.fill(text);
  await editor.view.getByRole("option").first().waitFor();
}

export const recovery: Tests = {
  async "a reload in mid-turn has no gap or repeat, and keeps the draft"(editor, world) {
    await world.play([
      { reply: [...typed(NUMBERS, 20), { shell: `echo before; ${UNTIL_GO}; echo after; false` }] },
      say("Whole."),
    ]);
    await editor.send("Count");
    await editor.see("0 1 2");
    await leaveDraft(editor, "Half a thought on @car");
    await editor.reload();
    await editor.log.getByText("before", { exact: true }).waitFor();
    assert.equal(await editor.log.locator(".markdown").first().textContent(), `${NUMBERS}\n`);
    world.write("go", "");
    await editor.finish("Whole.");
    assert.equal(await editor.log.locator("pre").last().textContent(), "before\nafter");
    assert.equal(await editor.composer.inputValue(), "Half a thought on @car");
  },

  async "after a killed daemon a question still waits, and a cut turn can be continued"(editor, world) {
    const kill = async () => {
      const { connection } = await world.otherClient();
      process.kill((await connection.call("daemon/status", {})).pid, "SIGKILL");
    };
    await world.play([
      escalated("echo once >> ran"),
      { reply: [{ text: "Cut" }, { pause_ms: 600_000 }] },
      say("Picked up."),
    ]);
    await editor.send("Survive");
    const asked = await editor.question("Run this command?").elementHandle();
    await editor.composer.fill("Still here");
    await kill();
    await asked?.waitForElementState("hidden");
    await editor.button("Yes").click();
    await editor.see("Cut");
    await kill();
    await editor.button("Continue").click();
    await editor.finish("Picked up.");
    assert.equal(world.read("ran"), "once\n");
    assert.equal(await editor.log.locator(".user").count(), 1);
    assert.equal(await editor.composer.inputValue(), "Still here");
  },

  async "a second window has the same conversation, draft and changes"(editor, world) {
    await world.play([
      { reply: [{ patch: FIX }] },
      say("For one."),
      { reply: [{ shell: "sh test.sh" }] },
      say("Tested."),
      say("For both."),
    ]);
    await editor.send("Two windows");
    await editor.finish("For one.");
    await editor.send("Test it");
    await editor.finish("Tested.");
    await leaveDraft(editor, "Shared @car");
    const second = await Editor.open(world, editor.page.context(), editor.page.url());
    try {
      await second.see("1 file changed");
      assert.equal(await second.composer.inputValue(), "Shared @car");
      await second.button("Open").click();
      await second.page
        .locator(".multiDiffEntry .view-line", { hasText: /price.\/.100/ })
        .first()
        .waitFor();
      await second.send("From the second");
      await second.finish("For both.");
    } finally {
      await second.page.close();
    }
    await editor.finish("For both.");
    await editor.see("From the second");
  },
};
