// The commands that act on a view's thread. The palette, menus, buttons and slash commands all come here.

import { appendFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import * as vscode from "vscode";
import type { Command } from "../shared/bridge";
import { runningTurn } from "../shared/conversation";
import type { ThreadGoalSetParams } from "../shared/protocol";
import { TASK } from "../shared/sample";
import { isActive, oneLine, plural, shortPath, title } from "../shared/words";
import { submit } from "./actions";
import { findBinary, locateBinary } from "./binary";
import { merge, openChanges, redo, undoLast } from "./changes";
import { Demo } from "./demo";
import { guard } from "./guard";
import { showHooks } from "./hooks";
import { confirm, inform } from "./messages";
import { pickEffort, pickModel, pickPermissions, setMode } from "./pickers";
import { reviewTrust, showMcpServers } from "./project";
import { showSkills, showStatus, showUsage, showWork } from "./reports";
import { chooseReviewTarget, parseReviewTarget } from "./review";
import type { Services } from "./services";
import type { Session } from "./session";
import type { View } from "./view";
import type { Views } from "./views";

type Handler = (view: View, argument?: string) => unknown;

/** The terminal's `/init` sends the same words. */
const INIT =
  "Write an AGENTS.md at the root of this project, for a coding agent that is new to it. Read the project first. " +
  "Give the commands that build, test and lint it, the layout, and the conventions that the code follows and a " +
  "newcomer would miss. Leave out whatever is plain from the files, and keep it under 60 lines. If there is one " +
  "already, correct and complete it, and keep what is still true.";

export function createCommands(services: Services, views: Views, extension: vscode.Uri): Record<Command, Handler> {
  const { account, daemon, documents, list } = services;
  const idOf = (view: View) => ({ threadId: view.requireSession().id });
  const execute = vscode.commands.executeCommand;

  function openTerminal(name: string, cwd: string, script: string, ...args: string[]): void {
    const shellArgs = ["-c", script, findBinary(), ...args];
    vscode.window.createTerminal({ name, cwd, env: daemon.demo?.env, shellPath: "/bin/sh", shellArgs }).show();
  }

  async function switchTo(demo: Demo | undefined): Promise<void> {
    views.reset();
    const before = daemon.demo;
    daemon.demo = demo;
    const connected = daemon.connect();
    before?.dispose();
    await connected;
    await views.sideBar.open(undefined);
  }

  return {
    async new(view) {
      await view.open(undefined);
      await view.focus();
    },
    async worktree(view) {
      const progress = { location: vscode.ProgressLocation.Notification, title: "Making a worktree" };
      await vscode.window.withProgress(progress, () => view.start({ worktree: true }));
      await view.focus();
    },
    async resume() {
      const found = await list.search();
      if (found?.isArchived) await daemon.call("thread/unarchive", { threadId: found.id });
      if (found) await views.show(found.id);
    },
    async fork(view) {
      const { thread } = await daemon.call("thread/fork", { ...idOf(view), excludeTurns: true });
      await view.open(thread.id);
      await view.focus();
    },
    async rename(view, given) {
      const { id, state } = view.requireSession();
      const name =
        given ?? (await vscode.window.showInputBox({ title: "Rename the thread", value: title(state.thread) }));
      if (name) await daemon.call("thread/name/set", { threadId: id, name });
    },
    archive: (view) => archive(view.requireSession()),
    model: async (view, name) => pickModel(await view.ensureSession(), name),
    effort: async (view, name) => pickEffort(await view.ensureSession(), name),
    permissions: async (view) => pickPermissions(await view.ensureSession()),
    async plan(view) {
      const session = await view.ensureSession();
      await setMode(session, session.state.settings.mode === "plan" ? "default" : "plan");
    },
    async goal(view, given) {
      const words = given ?? (await vscode.window.showInputBox({ title: "Work until this is done" }));
      if (!words) return;
      const threadId = (await view.ensureSession()).id;
      if (words === "clear") await daemon.call("thread/goal/clear", { threadId });
      else await daemon.call("thread/goal/set", { threadId, ...goalChange(words) });
    },
    async queue(view, word) {
      if (!word) return void inform("Type /queue and a message, or send one with Alt+Enter.");
      if (word === "start") return daemon.call("thread/queue/start", idOf(view));
      const { id: threadId, state } = view.requireSession();
      for (const { id } of state.queue) await daemon.call("thread/queue/delete", { threadId, queuedSubmissionId: id });
    },
    async agents(view) {
      const { agents } = view.requireSession().state;
      if (agents.length === 0) return void inform("This thread has no sub-agents.");
      const choices = agents.map((agent) => ({
        id: agent.id,
        label: title(agent),
        detail: oneLine(agent.preview, 200),
      }));
      const chosen = await vscode.window.showQuickPick(choices, { title: "Sub-agents" });
      if (chosen) await view.open(chosen.id);
    },
    async review(view, instructions) {
      const target = instructions ? parseReviewTarget(instructions) : await chooseReviewTarget();
      if (!target) return;
      const { id: threadId, state } = await view.ensureSession();
      await daemon.call("review/start", { threadId, target });
      // A review has no message for the thread to be known by.
      if (!state.thread.name && !state.thread.preview)
        await daemon.call("thread/name/set", { threadId, name: "Review" });
      await view.focus();
    },
    async diff(view) {
      const session = view.requireSession();
      const turnId = session.state.changes?.turnId ?? session.state.turns[0]?.id;
      if (turnId) await openChanges(documents, session, turnId);
    },
    undo: (view, paths) => undoLast(view.requireSession(), paths?.split(/\s+/)),
    redo: (view) => redo(view.requireSession()),
    merge: (view) => merge(documents, view.requireSession()),
    stop: (view) => daemon.call("thread/stop", idOf(view)),
    async interrupt(view) {
      const turn = runningTurn(view.requireSession().state);
      if (turn) await daemon.call("turn/interrupt", { ...idOf(view), turnId: turn.id });
    },
    continue: (view) => daemon.call("turn/continue", idOf(view)),
    compact: (view) => daemon.call("thread/compact/start", idOf(view)),
    init: async (view) => submit(await view.ensureSession(), [{ type: "text", text: INIT }], "now"),
    status: async (view) => showStatus(await view.ensureSession()),
    usage: (view) => showUsage(daemon, view.session),
    ps: (view) => showWork(daemon, view),
    skills: (view) => showSkills(daemon, view),
    guard: (view, words) => guard(daemon, documents, view.cwd, words),
    mcp: (view) => showMcpServers(daemon, view.session?.id),
    hooks: (view) => showHooks(daemon, documents, view.cwd),
    trust: (view) => reviewTrust(daemon, documents, view.cwd),
    terminal: (view) => openTerminal("Threadkeep", view.cwd, 'exec "$0" resume "$1"', view.requireSession().id),
    openInTab: (view) => views.openInTab(view),

    login: () => account.login(),
    loginWithChatGpt: () => account.loginWithChatGpt(),
    loginWithKey: () => account.loginWithKey(),
    logout: () => account.logout(),
    async startDemo() {
      if (!vscode.workspace.isTrusted) throw new Error("Threadkeep runs nothing in an untrusted workspace.");
      const demo = new Demo(findBinary());
      await demo.start();
      await switchTo(demo);
      views.sideBar.addToDraft(TASK);
      await views.sideBar.focus();
    },
    leaveDemo: () => switchTo(undefined),

    reconnect: () => daemon.connect(),
    locateBinary,
    installBinary: () => execute("markdown.showPreview", vscode.Uri.joinPath(extension, "readme.md")),
    doctor(view) {
      if (!vscode.workspace.isTrusted) throw new Error("Threadkeep runs nothing in an untrusted workspace.");
      openTerminal("Threadkeep doctor", view.cwd, '"$0" doctor; printf "\\nPress Enter to close. "; read -r _');
    },
    async openConfig() {
      const path = join(daemon.home, "config.toml");
      mkdirSync(daemon.home, { recursive: true, mode: 0o700 });
      appendFileSync(path, "", { mode: 0o600 });
      await vscode.window.showTextDocument(vscode.Uri.file(path));
    },
    openFolder: () => execute("vscode.openFolder"),
    trustWorkspace: () => execute("workbench.trust.manage"),
    saveAll: () => vscode.workspace.saveAll(),
  };
}

function goalChange(words: string): Omit<ThreadGoalSetParams, "threadId"> {
  if (words === "pause") return { status: "paused" };
  if (words === "resume") return { status: "active" };
  const budget = /^budget (\d+)$/.exec(words)?.[1];
  return budget ? { tokenBudget: Number(budget) } : { objective: words, status: "active" };
}

async function archive({ daemon, id: threadId, state }: Session): Promise<void> {
  const { worktree } = state.thread;
  const isAtWork = runningTurn(state) !== undefined || state.agents.some(isActive);
  if (isAtWork && !(await confirm("Stop this thread and archive it?", [], "Archive"))) return;
  let discardWorktree = false;
  if (worktree && !runningTurn(state)) {
    const { files, conflicts, skipped } = await daemon.call("thread/worktree/merge", { threadId, dryRun: true });
    const unmerged = [...files, ...conflicts, ...skipped].map(({ path }) => shortPath(path, worktree.project));
    if (unmerged.length > 0) {
      const question = `Its worktree has ${plural(unmerged.length, "unmerged file")}.`;
      const answer = await confirm(question, unmerged, "Archive and keep them", "Archive and discard them");
      if (!answer) return;
      discardWorktree = answer === "Archive and discard them";
    }
  }
  await daemon.call("thread/archive", { threadId, discardWorktree });
  if (await inform(`Archived “${title(state.thread)}”.`, "Bring back"))
    await daemon.call("thread/unarchive", { threadId });
}
