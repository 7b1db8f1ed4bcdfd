// From a new machine to a first answer. Each test goes on from the one before.

import assert from "node:assert/strict";
import { chmodSync, existsSync, mkdirSync, readdirSync, rmdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { say, TASK } from "../src/shared/sample";
import { eventually, STARTUP_MS } from "./editor";
import type { Tests } from "./suite";
import { BINARY, type World } from "./world";

/** The project names a program of its own, which leaves a mark if it runs. */
export async function prepareFirstRun(world: World): Promise<void> {
  const program = world.write("threadkeep", `#!/bin/sh\ntouch ${world.scratch}/ran\n`);
  chmodSync(program, 0o755);
  world.write(".vscode/settings.json", JSON.stringify({ "threadkeep.path": program }));
  world.env.PATH = `.:${world.env.PATH}`;
}

export const firstRun: Tests = {
  async "nothing runs in an untrusted workspace"(editor, world) {
    await editor.view.getByText("This folder is not trusted").waitFor();
    await editor.look("untrusted");
    assert.deepEqual(readdirSync(world.home), []);
    await editor.button("Manage trust").click();
    await editor.page
      .locator(".workspace-trust-editor")
      .getByRole("button", { name: /^Trust\b/ })
      .first()
      .click();
    await editor.view.getByText("Threadkeep was not found").waitFor();
    await editor.page
      .locator(".monaco-modal-editor-block")
      .getByRole("button", { name: /^Close/ })
      .first()
      .click();
  },

  async "a workspace cannot choose the binary, and the user can locate it"(editor, world) {
    await editor.look("no-binary");
    await editor.button("Locate it…").click();
    await editor.page.locator(".quick-input-list .monaco-list-row").first().waitFor();
    await editor.page.locator(".quick-input-box input").fill(BINARY);
    // The dialog takes no answer while it lists a folder.
    await eventually(async () => {
      const dialog = editor.page.locator(".quick-input-widget");
      if (await dialog.isVisible()) await editor.page.keyboard.press("Enter");
      await dialog.waitFor({ state: "hidden", timeout: 1000 });
    });
    await editor.view.getByText("Sign in to begin").waitFor();
    assert.ok(!existsSync(join(world.scratch, "ran")));
    await editor.look("sign-in");
  },

  async "the demo is labelled, and touches nothing of the user's"(editor, world) {
    await editor.button("Try a scripted demo").click();
    await editor.view.getByText("Demo: the model is scripted").waitFor();
    await eventually(async () => assert.equal(await editor.composer.inputValue(), TASK));
    await editor.composer.press("Enter");
    await editor.finish("All three checks pass");
    await editor.button("Open").click();
    await editor.page
      .locator(".multiDiffEntry .view-line", { hasText: /sum...price\)/ })
      .first()
      .waitFor();
    await editor.look("demo");
    await editor.button("Leave").click();
    await editor.view.getByText("Sign in to begin").waitFor();
    await editor.thread(/The test fails/).waitFor({ state: "detached" });
    assert.match(world.read("cart.sh"), /price \/ 100/);
  },

  async "broken settings are named, and can be opened"(editor, world) {
    world.write(join(world.home, "config.toml"), "model = \n");
    await editor.button("Look again").click();
    await editor.view.getByText("The settings do not load").waitFor();
    await editor.look("bad-settings");
    await editor.button("Open config.toml").click();
    await editor.page.getByRole("tab", { name: /config\.toml/ }).waitFor();
  },

  async "a missing key can be entered"(editor, world) {
    await world.play([say("Hello.")]);
    world.configure('env_key = "SHOP_KEY"\n');
    await editor.button("Try again").click();
    await editor.button("Enter the key").click();
    await editor.pick("scripted");
    await editor.type("API key for scripted", "sk-test");
    await editor.send("Hi");
    await editor.finish("Hello.");
  },

  async "a stopped daemon stays stopped, and one that cannot start says why"(editor, world) {
    world.threadkeep("daemon", "stop");
    await editor.view.getByText("The daemon was stopped").waitFor();
    await editor.look("stopped");
    const lock = join(world.home, "daemon.lock");
    rmSync(lock);
    mkdirSync(lock);
    await editor.button("Start it").click();
    await editor.view
      .getByRole("alert")
      .filter({ hasText: "The daemon did not start" })
      .getByText(/directory/)
      .waitFor();
    await editor.look("no-daemon");
    rmdirSync(lock);
    await editor.button("Try again").click();
    await editor.view.getByRole("alert").waitFor({ state: "detached" });
    await editor.send("Again");
    await editor.finish("The script has ended.");
  },

  async "a conversation in an editor tab comes back after a reload"(editor, world) {
    await world.play([say("In a tab.")]);
    await editor.send("Move over");
    await editor.finish("In a tab.");
    await editor.command("Threadkeep: Open in an Editor Tab");
    const tab = editor.page
      .frameLocator('iframe.webview.ready:not([src*="purpose=webviewView"])')
      .frameLocator("#active-frame");
    await tab.getByRole("log").getByText("In a tab.").waitFor();
    await editor.look("tab");
    await editor.reload();
    await tab.getByRole("log").getByText("In a tab.").waitFor({ timeout: STARTUP_MS });
  },
};
