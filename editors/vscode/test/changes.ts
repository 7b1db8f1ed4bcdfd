// Diffs, undo, worktrees and reviews.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { call, FILES, FIX, say } from "../src/shared/sample";
import { eventually } from "./editor";
import { SCENES, UNTIL_GO } from "./scenes";
import type { Tests } from "./suite";

const TWO_FILES = [{ reply: [{ patch: FIX }, { shell: "echo 'Cents count.' > 'my notes.txt'" }] }, say("Changed.")];

export const changes: Tests = {
  async "a turn's changes open in the diff editor, and one file or all can be undone"(editor, world) {
    const hasNotes = () => existsSync(join(world.project, "my notes.txt"));
    await world.play(TWO_FILES);
    await editor.send("Change two files");
    await editor.finish("Changed.");
    await editor.see("2 files changed");
    await editor.button("Open").click();
    await editor.page
      .locator(".multiDiffEntry .view-line", { hasText: /price.\/.100/ })
      .first()
      .waitFor();
    await editor.page.locator(".multiDiffEntry .view-line", { hasText: /Cents.count/ }).waitFor();
    await editor.look("changes");

    await editor.button("Undo my notes.txt").click();
    await editor.answerDialog("delete my notes.txt", "Undo");
    await editor.see("1 file changed");
    assert.ok(!hasNotes());
    await editor.button("Undo").click();
    await editor.answerDialog("modify cart.sh", "Undo");
    await eventually(async () => assert.equal(await editor.composer.inputValue(), "Change two files"));
    await editor.log.getByText("Changed.").waitFor({ state: "detached" });
    assert.equal(world.read("cart.sh"), FILES["cart.sh"]);

    // A toast fades after some seconds, and the list of notifications keeps it.
    await editor.command("Notifications: Show Notifications");
    const notification = editor.page.locator(".notifications-center .notification-list-item", { hasText: "last turn" });
    await notification.getByRole("button", { name: "Redo" }).click();
    await editor.answerDialog("modify cart.sh", "Take back");
    await editor.see("Changed.");
    assert.match(world.read("cart.sh"), /sum \+ price\)\)/);
  },

  async "an undo that would lose the user's edit changes nothing"(editor, world) {
    await world.play(TWO_FILES);
    await editor.send("Change them again");
    await editor.finish("Changed.");
    world.write("my notes.txt", "My own words.\n");
    await editor.send("/undo");
    await editor.dialog(/Nothing was changed.*my notes\.txt/s).waitFor();
    assert.equal(world.read("my notes.txt"), "My own words.\n");
  },

  async "an undo takes a woken turn back with the one before it"(editor, world) {
    const job = call("shell", { command: UNTIL_GO, wake: true });
    await world.play([say("Kept."), { reply: [{ patch: FIX }, job] }, say("Waiting."), say("Woken.")]);
    await editor.send("Keep this");
    await editor.finish("Kept.");
    await editor.send("Fix it and wait");
    await editor.finish("Waiting.");
    world.write("go", "");
    await editor.finish("Woken.");
    await editor.send("/undo");
    await editor.answerDialog("the last turn and 1 turn that a sub-agent or job began", "Undo");
    await editor.finish("Kept.");
    assert.equal(await editor.log.getByText(/Waiting\.|Woken\./).count(), 0);
    assert.equal(world.read("cart.sh"), FILES["cart.sh"]);
  },

  async "a worktree keeps its changes until they are merged"(editor, world) {
    await world.play(TWO_FILES);
    await editor.switchThread("Threadkeep: New Thread in a Worktree");
    await editor.view.getByText("In a worktree", { exact: true }).waitFor();
    await editor.send("Work apart");
    await editor.finish("Changed.");
    await editor.thread(/^Work apart.*worktree/).waitFor();
    assert.equal(world.read("cart.sh"), FILES["cart.sh"]);
    await editor.command("Threadkeep: Archive");
    await editor.answerDialog("2 unmerged files", "Cancel");

    await editor.button("Merge…").click();
    await editor.page.locator(".multiDiffEntry .view-line", { hasText: /Cents.count/ }).waitFor();
    await editor.page.locator(".quick-input-title", { hasText: "Merge 2 files" }).waitFor();
    await editor.look("merge");
    await editor.pick("Merge");
    await editor.toast("The worktree was merged").waitFor();
    assert.equal(world.read("my notes.txt"), "Cents count.\n");

    await editor.send("/undo");
    await editor.answerDialog("the last undo or merge", "Take back");
    await eventually(() => assert.equal(world.read("cart.sh"), FILES["cart.sh"]));
    await editor.see("Changed.");
  },

  async "a review's findings are comments on their lines"(editor, world) {
    await world.play(SCENES["A review (send /review)"]);
    await editor.send("/review");
    await editor.pick("Uncommitted changes");
    await editor.button("Show the findings in the editor").click();
    await editor.page.locator(".comments-panel").getByText("stops at the first failure").waitFor();
    await editor.page.locator(".comments-panel").getByText("[Ln 5]").click();
    await editor.page.locator(".review-widget").getByText("Cents are lost at cart.sh:5").waitFor();
    await editor.thread(/^Review/).waitFor();
    await editor.look("review");
  },
};
