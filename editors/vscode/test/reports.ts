// The commands that say how things stand, and the guard's.

import assert from "node:assert/strict";
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { call, say } from "../src/shared/sample";
import { type Editor, eventually } from "./editor";
import { UNTIL_GO } from "./scenes";
import type { Tests } from "./suite";

function row(editor: Editor, hasText: RegExp) {
  return editor.page.locator(".quick-input-list .monaco-list-row", { hasText });
}

export const reports: Tests = {
  async "/init asks for instructions, and /status and /usage describe the thread"(editor, world) {
    world.write("AGENTS.md", "Prices are in cents.\n");
    await world.play([{ ...say("Written."), usage: { input: 20_000, cached: 5000, output: 1000 } }]);
    await editor.send("/init");
    await editor.finish("Written.");
    assert.match(world.lastRequest(), /Write an AGENTS\.md/);

    await editor.send("/status");
    await row(editor, /Model.*scripted, from/).waitFor();
    await row(editor, /Permissions.*Workspace/).waitFor();
    await row(editor, /Instructions.*AGENTS\.md/).waitFor();
    await editor.look("status");
    await editor.closePicker();
    await editor.send("/usage");
    await row(editor, /This thread, .*scripted.*20,000 in \(25% cached\), 1,000 out, cost 0\.06/).waitFor();
    await row(editor, /All today, .*scripted/).waitFor();
    await editor.look("usage");
  },

  async "/ps leads to a job's thread, and /skills to a skill"(editor, world) {
    await world.play([{ reply: [call("shell", { command: UNTIL_GO, background: true })] }, say("It runs.")]);
    await editor.send("Start a job");
    await editor.finish("It runs.");
    await editor.switchThread("Threadkeep: New Thread");
    await editor.send("/ps");
    await row(editor, /Start a job.*idle/).waitFor();
    await editor.look("ps");
    await row(editor, /Job .*until \[ -e go \]/).click();
    await editor.see("It runs.");
    await editor.send("/stop");

    world.write(".agents/skills/broken/SKILL.md", "---\nname: [\n");
    await editor.send("/skills");
    await row(editor, /broken\/SKILL\.md.*skipped/).waitFor();
    await editor.look("skills");
    await row(editor, /\$tidy.*Tidies a script/).click();
    await eventually(async () => assert.equal((await editor.composer.inputValue()).trim(), "$tidy"));
  },

  async "the guard's warning leads to what it disabled, which can be read and put back"(editor, world) {
    const hook = "inner/.git/hooks/pre-commit";
    const shell = `git init -q inner && echo 'echo checked' > ${hook} && chmod +x ${hook}`;
    const isInPlace = () => existsSync(join(world.project, hook));
    await world.play([{ reply: [{ shell }] }, say("Made.")]);
    await editor.send("Make a hook");
    await editor.finish("Made.");
    await editor.button("See what was disabled").click();
    await row(editor, /pre-commit/).waitFor();
    await editor.look("guard");
    await editor.pick(hook);
    await editor.page.locator(".multiDiffEntry .view-line", { hasText: /echo.checked/ }).waitFor();
    await editor.look("guard-file");
    await editor.pick("Not now");
    await editor.send("/guard restore nothing");
    await editor.toast("has set nothing aside").waitFor();
    assert.ok(!isInPlace());

    await editor.send("/guard");
    await editor.pick(hook);
    await editor.pick("Put back");
    await editor.toast(`Put back ${hook}`).waitFor();
    assert.equal(world.read(hook), "echo checked\n");
    await editor.send("/guard");
    await editor.toast("The guard has disabled nothing").waitFor();
    rmSync(join(world.project, "inner"), { recursive: true });
  },
};
