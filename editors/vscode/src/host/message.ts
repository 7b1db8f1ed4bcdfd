// From the composer's text to a message, and what the composer offers on the way.

import { statSync } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import { SLASH_COMMANDS, type Suggestion } from "../shared/bridge";
import type { McpPrompt, SkillMetadata, Thread, UserInput } from "../shared/protocol";
import type { Daemon } from "./daemon";

const MAX_SUGGESTIONS = 30;
const FILE_MENTION = /(?<!\S)@(?:"([^"\n]+)"|(\S*[^\s.,;:!?)]))/g;
const SKILL_MENTION = /(?<!\S)\$([\w:-]*\w)/g;

/** `@file` and `$skill` stay in the text, and add a part each if they name something. */
export async function compose(
  daemon: Daemon,
  thread: Thread,
  text: string,
  attachments: UserInput[],
): Promise<UserInput[]> {
  const input: UserInput[] = text.trim() ? [{ type: "text", text }] : [];
  const files = new Set([...text.matchAll(FILE_MENTION)].map(([, quoted, bare]) => quoted ?? bare ?? ""));
  for (const name of files) {
    const path = resolve(thread.cwd, name);
    if (isFile(path)) input.push({ type: "mention", name, path });
  }
  const names = [...text.matchAll(SKILL_MENTION)].map(([, name]) => name);
  for (const { name, path } of names.length > 0 ? await skills(daemon, thread.cwd) : []) {
    if (names.includes(name)) input.push({ type: "skill", name, path });
  }
  return [...input, ...attachments.map((part) => inWorktree(part, thread))];
}

/** `word` begins with `@`, `$` or `/`. */
export async function suggest(daemon: Daemon, cwd: string, threadId: string | undefined, word: string) {
  const query = word.slice(1);
  if (word.startsWith("@")) {
    const { files } = await daemon.call("fuzzyFileSearch", { query, roots: [cwd], cancellationToken: "composer" });
    return files
      .filter((file) => file.match_type === "file")
      .slice(0, MAX_SUGGESTIONS)
      .map(({ path }) => ({
        label: basename(path),
        detail: dirname(path).replace(/^\.$/, ""),
        text: /\s/.test(path) ? `@"${path}"` : `@${path}`,
      }));
  }
  const all: Suggestion[] = [];
  const add = (text: string, detail: string) => all.push({ label: text, detail, text });
  if (word.startsWith("/")) {
    for (const [name, detail] of Object.entries(SLASH_COMMANDS)) add(`/${name}`, detail);
    for (const prompt of await prompts(daemon, threadId)) add(`/${promptName(prompt)}`, prompt.description ?? "");
  }
  for (const skill of await skills(daemon, cwd)) add(`$${skill.name}`, skill.description);
  const place = ({ text }: Suggestion) => text.toLowerCase().indexOf(query.toLowerCase(), 1);
  return all.filter((suggestion) => place(suggestion) > 0).sort((a, b) => place(a) - place(b));
}

/** The message of `/SKILL` or `/SERVER:PROMPT`. A prompt's arguments are positional, and the last takes the rest. */
export async function expandCommand(daemon: Daemon, thread: Thread, command: string, rest: string) {
  const { id: threadId, cwd } = thread;
  if ((await skills(daemon, cwd)).some(({ name }) => name === command)) {
    return compose(daemon, thread, `$${command} ${rest}`.trimEnd(), []);
  }
  const prompt = (await prompts(daemon, threadId)).find((prompt) => promptName(prompt) === command);
  if (!prompt) throw new Error(`There is no command /${command}. To send it as text, put a space before it.`);
  const words = rest.split(/\s+/);
  const values = prompt.arguments.map(({ name }, index, all) => {
    return [name, index === all.length - 1 ? words.slice(index).join(" ") : words[index]];
  });
  const given = Object.fromEntries(values.filter(([, value]) => value));
  const { server, name } = prompt;
  return (await daemon.call("mcpServer/prompt/get", { threadId, server, name, arguments: given })).input;
}

function promptName({ server, name }: McpPrompt): string {
  return `${server}:${name}`;
}

async function prompts(daemon: Daemon, threadId: string | undefined): Promise<McpPrompt[]> {
  return threadId ? (await daemon.call("mcpServer/prompt/list", { threadId })).data : [];
}

async function skills(daemon: Daemon, cwd: string): Promise<SkillMetadata[]> {
  const { data } = await daemon.call("skills/list", { cwds: [cwd] });
  return data.flatMap((entry) => entry.skills).filter((skill) => skill.enabled);
}

/** A thread in a worktree must be pointed at its own copy of a file, or it would try to edit the original. */
function inWorktree(part: UserInput, { worktree }: Thread): UserInput {
  if (part.type !== "mention" || !worktree || !part.path.startsWith(`${worktree.project}/`)) return part;
  return { ...part, path: worktree.path + part.path.slice(worktree.project.length) };
}

export function isFile(path: string): boolean {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
