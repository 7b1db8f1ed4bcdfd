// One thread as a view shows it. The extension and its views fold the same updates, so they always agree.

import type { FileSummary } from "./diffs";
import type {
  AskForApproval,
  HookRunSummary,
  ModeKind,
  QueuedSubmission,
  RequestId,
  SandboxPolicy,
  ServerNotification,
  ServerRequest,
  Thread,
  ThreadBackgroundTerminal,
  ThreadGoal,
  ThreadItem,
  ThreadTokenUsage,
  Turn,
  TurnPlanStep,
} from "./protocol";
import { hookEvent, typedText } from "./words";

/** The settings that the composer's pickers show. */
export interface Settings {
  model: string;
  provider: string;
  effort: string | null;
  sandbox: SandboxPolicy["type"];
  approvals: AskForApproval;
  mode: ModeKind;
}

/** A request that waits for the user. */
export interface Question {
  id: RequestId;
  request: Exclude<ServerRequest, { method: "item/tool/call" }>;
  /** The call that it is about. */
  item?: ThreadItem;
  /** The sub-agent that asks, if one does. */
  agent?: Thread;
}

/** A warning, which is in no log, and the item or turn that it followed. */
export interface Notice {
  after: string | null;
  text: string;
}

export interface Conversation {
  thread: Thread;
  settings: Settings;
  turns: Turn[];
  /** Where the turns before these start, if there are any. */
  olderCursor: string | null;
  questions: Question[];
  notices: Notice[];
  plan: TurnPlanStep[];
  /** The latest turn that changed files. */
  changes: { turnId: string; files: FileSummary[] } | null;
  /** What the turn does that is no item, such as a retry. */
  activity: string | null;
  usage: ThreadTokenUsage | null;
  cost: { amount: number; isEstimate: boolean } | null;
  /** Its descendants, the oldest first. */
  agents: Thread[];
  jobs: ThreadBackgroundTerminal[];
  queue: QueuedSubmission[];
  isQueueHeld: boolean;
  goal: ThreadGoal | null;
}

export type Update =
  | ServerNotification
  | { method: "set"; params: Partial<Conversation> }
  | { method: "older"; params: { turns: Turn[]; cursor: string | null } };

const MAX_NOTICES = 100;

export function runningTurn({ turns }: Conversation): Turn | undefined {
  const last = turns.at(-1);
  return last?.status === "inProgress" ? last : undefined;
}

/** Whatever does not change keeps its identity, so that a view draws only the rest again. */
export function apply(state: Conversation, { method, params }: Update): Conversation {
  switch (method) {
    case "set":
      return { ...state, ...params };
    case "older":
      return { ...state, turns: [...params.turns, ...state.turns], olderCursor: params.cursor };
    case "thread/status/changed":
      return { ...state, thread: { ...state.thread, status: params.status, waiting: params.waiting } };
    case "thread/name/updated":
      return { ...state, thread: { ...state.thread, name: params.threadName } };
    case "thread/settings/updated": {
      const { model, modelProvider, effort, sandboxPolicy, approvalPolicy, collaborationMode } = params.threadSettings;
      const settings = {
        model,
        provider: modelProvider,
        effort: effort ?? null,
        sandbox: sandboxPolicy.type,
        approvals: approvalPolicy,
        mode: collaborationMode.mode,
      };
      return { ...state, settings };
    }
    case "thread/tokenUsage/updated": {
      // What a sub-agent adds to an idle thread comes without the size of its context.
      const modelContextWindow = params.tokenUsage.modelContextWindow ?? state.usage?.modelContextWindow;
      return { ...state, usage: { ...params.tokenUsage, modelContextWindow } };
    }
    case "thread/goal/updated":
      return { ...state, goal: params.goal, thread: previewed(state.thread, params.goal.objective) };
    case "thread/goal/cleared":
      return { ...state, goal: null };
    case "turn/started":
      return { ...state, plan: [], turns: put(state.turns, params.turn) };
    case "turn/completed": {
      const end = (turn: Turn) => ({ ...params.turn, items: turn.items });
      return { ...state, activity: null, turns: change(state.turns, params.turn.id, end) };
    }
    case "turn/plan/updated":
      return { ...state, plan: params.plan };
    case "item/started":
    case "item/completed": {
      // A job's item ends in the turn that began it, which need not be the last.
      const add = (turn: Turn) => ({ ...turn, items: put(turn.items, params.item) });
      const thread = previewed(state.thread, params.item.type === "userMessage" ? typedText(params.item.content) : "");
      return { ...state, thread, activity: null, turns: change(state.turns, params.turnId, add) };
    }
    case "item/agentMessage/delta":
    case "item/plan/delta":
      return extend(state, params, (item) =>
        item.type === "agentMessage" || item.type === "plan" ? { ...item, text: item.text + params.delta } : item,
      );
    case "item/reasoning/summaryTextDelta":
      return extend(state, params, (item) =>
        item.type === "reasoning"
          ? { ...item, summary: append(item.summary, params.summaryIndex, params.delta) }
          : item,
      );
    case "item/reasoning/textDelta":
      return extend(state, params, (item) =>
        item.type === "reasoning"
          ? { ...item, content: append(item.content, params.contentIndex, params.delta) }
          : item,
      );
    case "item/commandExecution/outputDelta":
      return extend(state, params, (item) =>
        item.type === "commandExecution"
          ? { ...item, aggregatedOutput: (item.aggregatedOutput ?? "") + params.delta }
          : item,
      );
    case "error":
      // An error that ends the turn comes again with the turn's end.
      return params.willRetry ? { ...state, activity: params.error.message } : state;
    case "warning":
      return withNotices(state, [params.message]);
    case "hook/started": {
      const { executionMode, statusMessage, eventName } = params.run;
      if (executionMode === "async") return state;
      return { ...state, activity: statusMessage ?? `Running a ${hookEvent(eventName)} hook` };
    }
    case "hook/completed":
      return withNotices({ ...state, activity: null }, hookNotices(params.run));
    default:
      return state;
  }
}

/** A thread is known by its first words, and nothing announces those. */
function previewed(thread: Thread, preview: string): Thread {
  return thread.preview || !preview ? thread : { ...thread, preview };
}

/** Context is for the model alone, and what a `Stop` hook asks for comes as an item. */
function hookNotices({ eventName, status, entries }: HookRunSummary): string[] {
  const asksForMore = status === "blocked" && (eventName === "stop" || eventName === "subagentStop");
  const blocked = eventName === "userPromptSubmit" ? "dropped your message" : "blocked a call";
  const feedback = eventName === "postToolUse" ? "answered for a call" : blocked;
  const verbs = { warning: "says", stop: "ended the turn", feedback, error: "failed" };
  return entries.flatMap(({ kind, text }) => {
    if (kind === "context" || (kind === "feedback" && asksForMore)) return [];
    return [`A ${hookEvent(eventName)} hook ${verbs[kind]}: ${text.trim()}`];
  });
}

function withNotices(state: Conversation, texts: string[]): Conversation {
  if (texts.length === 0) return state;
  const lastEnded = state.turns.findLast((turn) => turn.status !== "inProgress");
  const after = (runningTurn(state)?.items.at(-1) ?? lastEnded)?.id ?? null;
  return { ...state, notices: [...state.notices, ...texts.map((text) => ({ after, text }))].slice(-MAX_NOTICES) };
}

function put<T extends { id: string }>(list: T[], element: T): T[] {
  const index = list.findLastIndex(({ id }) => id === element.id);
  return index < 0 ? [...list, element] : list.with(index, element);
}

function change<T extends { id: string }>(list: T[], id: string, edit: (element: T) => T): T[] {
  const index = list.findLastIndex((element) => element.id === id);
  const element = list[index];
  return element ? list.with(index, edit(element)) : list;
}

function extend(
  state: Conversation,
  { turnId, itemId }: { turnId: string; itemId: string },
  edit: (item: ThreadItem) => ThreadItem,
): Conversation {
  const turns = change(state.turns, turnId, (turn) => ({ ...turn, items: change(turn.items, itemId, edit) }));
  return { ...state, turns };
}

function append(parts: string[], index: number, delta: string): string[] {
  const all = Array.from({ length: Math.max(parts.length, index + 1) }, (_, place) => parts[place] ?? "");
  return all.with(index, all[index] + delta);
}
