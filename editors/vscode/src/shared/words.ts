// The protocol's values in words, as the terminal client gives them.

import type { Settings } from "./conversation";
import type { CommandAction, HookEventName, Thread, ThreadItem, UserInput } from "./protocol";

/** The pairs of a sandbox and an approval policy that are offered by name. */
export const PRESETS = [
  {
    name: "Read only",
    description: "Asks before it changes anything",
    profile: ":read-only",
    sandbox: "readOnly",
    approvals: "on-request",
  },
  {
    name: "Ask first",
    description: "Asks before each edit or command that may write",
    profile: ":workspace",
    sandbox: "workspaceWrite",
    approvals: "untrusted",
  },
  {
    name: "Workspace",
    description: "Asks before it leaves the sandbox",
    profile: ":workspace",
    sandbox: "workspaceWrite",
    approvals: "on-request",
  },
  {
    name: "Full access",
    description: "Has no sandbox, and never asks",
    profile: ":danger-full-access",
    sandbox: "dangerFullAccess",
    approvals: "never",
  },
] as const;

export function permissions({ sandbox, approvals }: Settings): string {
  const preset = PRESETS.find((preset) => preset.sandbox === sandbox && preset.approvals === approvals);
  if (preset) return preset.name;
  const name = {
    readOnly: "Read only",
    workspaceWrite: "Workspace",
    dangerFullAccess: "Full access",
    externalSandbox: "External sandbox",
  }[sandbox];
  if (approvals === "never") return `${name}, never asks`;
  return approvals === "untrusted" ? `${name}, asks first` : name;
}

export function oneLine(text: string, limit: number): string {
  const line = text.trim().replace(/\s+/g, " ");
  return line.length > limit ? `${line.slice(0, limit - 1)}…` : line;
}

/** Spells out characters that show as nothing or reorder their neighbours, and so could disguise what is approved. */
export function reveal(text: string): string {
  const code = (character: string) => character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}\u2028\u2029]/gu, (character) => `⟨U+${code(character)}⟩`);
}

/** A sub-agent's path, such as `/root/parser`, without the part that all have. */
export function agentName(path: string): string {
  return path === "/root" ? "the main agent" : path.replace(/^\/root\//, "");
}

export function title({ name, source, preview }: Thread): string {
  const agent = typeof source === "object" ? agentName(source.subAgent.thread_spawn.agent_path) : undefined;
  return oneLine(name ?? agent ?? preview, 80) || "Untitled";
}

/** It fits a tab. */
export function shortTitle(thread: Thread): string {
  return oneLine(title(thread), 32);
}

/** The oldest first. An id begins with the time, and more finely than `createdAt` has it. */
export function byAge(a: Thread, b: Thread): number {
  return a.id.localeCompare(b.id);
}

export function isActive({ status }: Thread): boolean {
  return status.type === "active";
}

/** An event as a file of hooks names it. */
export function hookEvent(name: HookEventName): string {
  return name.charAt(0).toUpperCase() + name.slice(1);
}

/** A warning has only its text. The guard's names the command that puts its files back. */
export function isGuardWarning(text: string): boolean {
  return text.includes("`threadkeep guard restore ");
}

export const SEE_DISABLED = "See what was disabled";

export function needsAnswer({ status }: Thread): boolean {
  return status.type === "active" && status.activeFlags.length > 0;
}

export function plural(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** The name of a text that an editor attached whole, such as a selection. */
export function attachmentName(part: UserInput): string | undefined {
  if (part.type !== "text") return undefined;
  const element = part.text_elements?.[0];
  if (element?.byteRange.start !== 0 || element.placeholder === part.text) return undefined;
  const isWhole = element.byteRange.end === new TextEncoder().encode(part.text).length;
  return isWhole ? (element.placeholder ?? undefined) : undefined;
}

export function isTyped(part: UserInput): part is UserInput & { type: "text" } {
  return part.type === "text" && !attachmentName(part);
}

/** What the sender of a message typed. */
export function typedText(input: UserInput[]): string {
  return input
    .filter(isTyped)
    .map((part) => part.text)
    .join("\n");
}

/** A path from `folder` if it is inside it. */
export function shortPath(path: string, folder: string): string {
  return path.startsWith(`${folder}/`) ? path.slice(folder.length + 1) : path;
}

/** Whether files may have changed through it. */
export function mayWrite(item: ThreadItem): boolean {
  if (item.type === "subAgentActivity") return item.kind === "started" || item.kind === "interacted";
  return item.type === "fileChange" || (item.type === "commandExecution" && !readingTitle(item.commandActions, ""));
}

/** A title for a script that only looks at files, such as "Read a.rs, b.rs; list src". */
export function readingTitle(actions: CommandAction[], cwd: string): string | undefined {
  const objects = new Map<string, Set<string>>();
  const add = (verb: string, object: string) => objects.set(verb, (objects.get(verb) ?? new Set<string>()).add(object));
  for (const action of actions) {
    if (action.type === "unknown") return undefined;
    if (action.type === "read") add("read", shortPath(action.path, cwd));
    else if (action.type === "listFiles") add("list", action.path ?? "the folder");
    else add("search for", `“${action.query ?? ""}”${action.path ? ` in ${action.path}` : ""}`);
  }
  const text = [...objects].map(([verb, names]) => `${verb} ${[...names].join(", ")}`).join("; ");
  return text ? text.charAt(0).toUpperCase() + text.slice(1) : undefined;
}

export function errorText(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
