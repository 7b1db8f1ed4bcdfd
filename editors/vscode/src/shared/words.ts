// The protocol's values in words, as the terminal client gives them.

import type { Settings } from "./conversation";
import type { Thread, UserInput } from "./protocol";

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

export function title(thread: Thread): string {
  return oneLine(thread.name ?? thread.preview, 80) || "Untitled";
}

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

export function errorText(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
