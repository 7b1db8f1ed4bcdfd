// Every test of the extension.

import { rmSync } from "node:fs";
import { join } from "node:path";
import { agents } from "./agents";
import { changes } from "./changes";
import { composer } from "./composer";
import { conversation } from "./conversation";
import type { Editor } from "./editor";
import { firstRun, prepareFirstRun } from "./first-run";
import { hooks } from "./hooks";
import { questions } from "./questions";
import { recovery } from "./recovery";
import { reports } from "./reports";
import { suite } from "./suite";
import { threads } from "./threads";
import type { World } from "./world";

async function prepare(world: World): Promise<void> {
  await world.play([]);
  world.configure();
  world.install();
}

async function reset(editor: Editor): Promise<void> {
  const { page, world } = editor;
  // After a failure, a thread that still runs would fail the later tests too.
  const { connection } = await world.otherClient();
  for (const { id, status } of (await connection.call("thread/list", {})).data) {
    if (status.type === "active") await connection.call("thread/archive", { threadId: id });
  }
  connection.close();
  if (await page.locator(".monaco-dialog-box").count()) await page.keyboard.press("Escape");
  if (await page.locator(".quick-input-widget").isVisible()) await editor.closePicker();
  while (await page.locator(".tabs-container .tab").count()) await editor.command("View: Revert and Close Editor");
  if (await page.locator(".notification-toast, .notifications-center.visible").count())
    await editor.command("Notifications: Clear All Notifications");
  if (await page.locator(".part.panel").isVisible()) await editor.command("View: Toggle Panel Visibility");
  await editor.showSideBar();
  await editor.switchThread("Threadkeep: New Thread");
  await editor.view.getByText("What shall we work on?").waitFor();
  rmSync(join(world.home, "hooks.json"), { force: true });
  world.git("reset", "--hard", "--quiet");
  world.git("clean", "-d", "--force", "--quiet");
}

suite("A first run", { prepare: prepareFirstRun, flags: [] }, firstRun);
suite(
  "At work",
  { prepare, flags: ["--disable-workspace-trust"], reset },
  { ...conversation, ...composer, ...questions, ...changes, ...agents, ...hooks, ...reports, ...threads, ...recovery },
);
