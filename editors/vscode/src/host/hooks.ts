// Listing hooks, and giving or taking back the trust that lets them run.

import * as vscode from "vscode";
import type { HookMetadata } from "../shared/protocol";
import { hookEvent, oneLine, plural, reveal, shortPath } from "../shared/words";
import type { Daemon } from "./daemon";
import type { Documents } from "./documents";
import { confirm, inform, warn } from "./messages";
import { askForTrust } from "./trust";

const STATES = { trusted: "trusted", managed: "managed", untrusted: "not trusted", modified: "changed, not trusted" };

/** The hooks that the user has been asked about in this window. */
const asked = new Set<string>();

/** Asks about the user's own new hooks, unless they were declined before. A project's come with its settings. */
export async function offerHookTrust(daemon: Daemon, documents: Documents, cwd: string): Promise<void> {
  const { hooks } = await list(daemon, cwd);
  const news = hooks.filter((hook) => needsTrust(hook) && hook.source !== "project" && !asked.has(hook.currentHash));
  for (const { currentHash } of news) asked.add(currentHash);
  if (news.length > 0) await trust(daemon, documents, cwd, news);
}

export async function showHooks(daemon: Daemon, documents: Documents, cwd: string): Promise<void> {
  const { hooks, faults } = await list(daemon, cwd);
  for (const fault of faults) void warn(fault);
  if (hooks.length === 0) return void inform("No hooks apply in this folder.");
  const choices = hooks.map((hook) => ({
    label: occasion(hook),
    description: hook.enabled ? STATES[hook.trustStatus] : "off",
    detail: reveal(oneLine(hook.command, 200)),
    hook,
  }));
  const options = { title: "Hooks", placeHolder: "Choose one to trust it, or to take that back" };
  const hook = (await vscode.window.showQuickPick(choices, options))?.hook;
  if (!hook) return;
  if (needsTrust(hook)) await trust(daemon, documents, cwd, [hook]);
  else if (hook.isManaged || !hook.enabled) await vscode.window.showTextDocument(vscode.Uri.file(hook.sourcePath));
  else if (await confirm("Stop trusting this hook?", [describe(hook, cwd)], "Stop trusting")) {
    // An empty hash outweighs one in Codex's file, which is never written.
    await writeHashes(daemon, [{ ...hook, currentHash: "" }]);
  }
}

async function trust(daemon: Daemon, documents: Documents, cwd: string, hooks: HookMetadata[]): Promise<void> {
  const question = `Trust ${plural(hooks.length, "hook")}? A hook runs as you, outside the sandbox.`;
  const details = hooks.map((hook) => describe(hook, cwd));
  if (!(await askForTrust(documents, question, details, details.join("\n\n")))) return;
  await writeHashes(daemon, hooks);
  const isLeftOut = (now: HookMetadata) => needsTrust(now) && hooks.some(({ key }) => key === now.key);
  if ((await list(daemon, cwd)).hooks.some(isLeftOut)) {
    void warn("Not every hook will run: one has changed meanwhile, or its project is marked untrusted.");
  }
}

async function list(daemon: Daemon, cwd: string): Promise<{ hooks: HookMetadata[]; faults: string[] }> {
  const { data } = await daemon.call("hooks/list", { cwds: [cwd] });
  const faults = data.flatMap(({ warnings, errors }) => [...warnings, ...errors.map(({ message }) => message)]);
  return { hooks: data.flatMap(({ hooks }) => hooks), faults };
}

/** The hash is that of what the user was shown, so a hook that has changed since gains nothing. */
async function writeHashes(daemon: Daemon, hooks: HookMetadata[]): Promise<void> {
  const value = Object.fromEntries(hooks.map(({ key, currentHash }) => [key, { trusted_hash: currentHash }]));
  await daemon.call("config/batchWrite", { edits: [{ keyPath: "hooks.state", mergeStrategy: "upsert", value }] });
}

function needsTrust({ enabled, trustStatus }: HookMetadata): boolean {
  return enabled && (trustStatus === "untrusted" || trustStatus === "modified");
}

function occasion({ eventName, matcher }: HookMetadata): string {
  return matcher ? `${hookEvent(eventName)} (${matcher})` : hookEvent(eventName);
}

function describe(hook: HookMetadata, cwd: string): string {
  return `${occasion(hook)}, in ${shortPath(hook.sourcePath, cwd)}:\n${hook.command}`;
}
