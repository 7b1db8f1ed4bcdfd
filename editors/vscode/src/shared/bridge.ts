// What passes between the extension and a view. A view never speaks to the daemon.

import type { Conversation, Settings, Update } from "./conversation";
import type { RequestId, ServerRequestResults, UserInput } from "./protocol";

/** The composer's commands, and what its menu says of each. */
export const SLASH_COMMANDS = {
  new: "Start a new thread",
  worktree: "Start a new thread in a worktree",
  resume: "Search threads",
  fork: "Continue in a copy of this thread",
  rename: "Rename this thread",
  model: "Choose the model",
  effort: "Choose the reasoning effort",
  permissions: "Choose what the agent may do",
  plan: "Plan a task, or turn plan mode on or off",
  goal: "Work until an objective is met",
  queue: "Leave a message for after the turn",
  stop: "Stop the turn, its sub-agents and jobs",
  agents: "Watch a sub-agent",
  review: "Review changes",
  diff: "Open the latest changes",
  undo: "Take back the last turn",
  redo: "Take back the last undo or merge",
  merge: "Merge this thread's worktree",
  continue: "Pick up an interrupted turn",
  compact: "Summarize the history",
  init: "Write the project's AGENTS.md",
  status: "Show the thread's settings and limits",
  usage: "Show tokens and cost",
  ps: "Show all that runs or waits",
  skills: "Show skills",
  guard: "Read or put back what the guard disabled",
  mcp: "Show MCP servers",
  hooks: "Show hooks, and trust new ones",
  trust: "Review this project's settings",
  terminal: "Open this thread in a terminal",
  login: "Sign in",
} as const;

export type SlashCommand = keyof typeof SLASH_COMMANDS;

/** A command that acts on a view's thread. Each is also a command of VS Code, after `threadkeep.`. */
export type Command =
  | SlashCommand
  | "interrupt"
  | "archive"
  | "openInTab"
  | "logout"
  | "loginWithChatGpt"
  | "loginWithKey"
  | "startDemo"
  | "leaveDemo"
  | "reconnect"
  | "locateBinary"
  | "installBinary"
  | "doctor"
  | "openConfig"
  | "openFolder"
  | "trustWorkspace"
  | "saveAll";

/** Something that keeps the user from working, and the buttons that fix it. */
export interface Problem {
  title: string;
  detail: string;
  fixes: { label: string; command: Command }[];
}

/** What a view shows apart from its thread. */
export interface Surroundings {
  isConnected: boolean;
  problem: Problem | null;
  isDemo: boolean;
  /** What a new thread would use. */
  defaults: Settings | null;
  /** The thread's files with changes that are only in an editor. */
  unsaved: string[];
  /** What goes with the draft. */
  attachments: UserInput[];
}

/** An entry of the composer's menu. */
export interface Suggestion {
  label: string;
  detail: string;
  /** It replaces the word at the caret. */
  text: string;
}

/** What a view can ask of the extension. */
export interface Actions {
  ready(): void;
  run(command: Command, argument?: string): void;
  saveDraft(text: string): void;
  attachImage(url: string): void;
  detach(index: number): void;
  suggest(word: string): Suggestion[] | Promise<Suggestion[]>;
  send(text: string, when: "now" | "afterTurn"): void;
  answer(id: RequestId, result: ServerRequestResults[keyof ServerRequestResults]): void;
  loadOlder(): void;
  openThread(id: string): void;
  openLocation(text: string): void;
  openPort(port: number): void;
  openOutput(itemId: string): void;
  openProposal(id: RequestId): void;
  openChanges(turnId: string, path?: string): void;
  undo(turnId: string, path?: string): void;
  forkAfter(turnId: string): void;
  showFindings(itemId: string): void;
  carryOutPlan(): void;
  stopAgent(threadId: string): void;
  stopJob(processId: string): void;
  changeQueued(id: string, action: "start" | "raise" | "edit" | "delete"): void;
  changeGoal(status: "active" | "paused" | null): void;
  copy(text: string): void;
}

export type ToExtension = { id: number; action: keyof Actions; args: unknown[] };

export type ToView =
  | { type: "result"; id: number; value?: unknown }
  | { type: "surroundings"; surroundings: Surroundings }
  | { type: "conversation"; conversation: Conversation | null }
  | { type: "update"; update: Update }
  | { type: "draft"; text: string }
  | { type: "sent"; text: string }
  | { type: "focus" };
