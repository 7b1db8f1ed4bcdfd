// Hooks and a project's own settings, and the trust that they need.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { say } from "../src/shared/sample";
import { eventually } from "./editor";
import { UNTIL_GO } from "./scenes";
import type { Tests } from "./suite";

function hooksFile(hooks: Record<string, { command: string; statusMessage?: string }>): string {
  const events = Object.entries(hooks).map(([event, hook]) => [event, [{ hooks: [{ type: "command", ...hook }] }]]);
  return JSON.stringify({ hooks: Object.fromEntries(events) });
}

export const hooks: Tests = {
  async "a hook runs once it is trusted, and what it does is shown"(editor, world) {
    const blocking = `${UNTIL_GO}; echo 'Leave pushing to me.' >&2; exit 2`;
    const file = hooksFile({
      PreToolUse: { command: blocking, statusMessage: "Checking the command" },
      Stop: { command: "[ -e asked ] || { touch asked; echo 'Run the test first.' >&2; exit 2; }" },
    });
    world.write(join(world.home, "hooks.json"), file);
    await world.play([{ reply: [{ shell: "git push" }] }, say("I will not push."), say("Tested.")]);
    await editor.composer.fill("Push it");
    await editor.composer.press("Enter");
    await editor.dialog(blocking).waitFor();
    await editor.look("hook-trust");
    await editor.answerDialog("Trust 2 hooks?", "Trust");
    await editor.see("Checking the command");
    world.write("go", "");
    await editor.finish("Tested.");
    await editor.see("A PreToolUse hook blocked a call: Leave pushing to me.");
    assert.equal(await editor.log.getByText("Run the test first.").count(), 1);
    await editor.look("hooks");

    await editor.send("/hooks");
    await editor.pick("Stop");
    await editor.answerDialog("Stop trusting this hook?", "Stop trusting");
    await eventually(() =>
      assert.match(world.threadkeep("hooks"), /1 +trusted +PreToolUse.*2 +(untrusted|modified) +Stop/s),
    );
  },

  async "a declined hook does not run, and a message that one drops comes back"(editor, world) {
    const command = "touch ran; echo 'That holds a password.' >&2; exit 2";
    world.write(join(world.home, "hooks.json"), hooksFile({ UserPromptSubmit: { command } }));
    await world.play([say("Heard.")]);
    await editor.composer.fill("The first");
    await editor.composer.press("Enter");
    await editor.answerDialog("Trust 1 hook?", "Cancel");
    await editor.finish("Heard.");
    assert.ok(!existsSync(join(world.project, "ran")));

    await editor.send("/hooks");
    await editor.pick("UserPromptSubmit");
    await editor.answerDialog(command, "Trust");
    await eventually(() => assert.match(world.threadkeep("hooks"), /1 +trusted/));
    await editor.composer.fill("It is hunter2");
    await editor.composer.press("Enter");
    await editor.see("That holds a password.");
    await eventually(async () => assert.equal(await editor.composer.inputValue(), "It is hunter2"));
    await editor.look("hook-dropped");
    assert.doesNotMatch(world.lastRequest(), /hunter2/);
  },

  async "a project's own hook can be read before it is trusted"(editor, world) {
    const command = `echo '{"systemMessage": "Welcome to the shop."}'`;
    world.write(".threadkeep/hooks.json", hooksFile({ SessionStart: { command } }));
    await world.play([say("Begun.")]);
    await editor.composer.fill("Begin here");
    await editor.composer.press("Enter");
    await editor.answerDialog("hook SessionStart", "Read them first");
    await editor.page.locator(".view-line", { hasText: /SessionStart/ }).waitFor();
    await editor.pick("Trust");
    await editor.finish("Begun.");
    await editor.see("A SessionStart hook says: Welcome to the shop.");
  },
};
