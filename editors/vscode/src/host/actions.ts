// What the extension does when a view asks.

import { stripVTControlCharacters } from "node:util";
import * as vscode from "vscode";
import { type Actions, type Command, SLASH_COMMANDS } from "../shared/bridge";
import { runningTurn } from "../shared/conversation";
import type { UserInput } from "../shared/protocol";
import { isTyped, typedText } from "../shared/words";
import { openChanges, openProposal, undo } from "./changes";
import { openLocation } from "./documents";
import { compose, expandCommand, suggest } from "./message";
import { showError } from "./messages";
import { setMode } from "./pickers";
import type { Services } from "./services";
import type { Session } from "./session";
import { unsavedContext } from "./unsaved";
import type { View } from "./view";

export type RunCommand = (command: Command, view: View, argument?: string) => Promise<void>;

const TAKE_WORDS: ReadonlySet<string> = new Set<Command>([
  "effort",
  "goal",
  "guard",
  "model",
  "queue",
  "rename",
  "review",
  "undo",
]);

/** During a turn, `now` steers it. */
export async function submit(session: Session, input: UserInput[], when: "now" | "afterTurn"): Promise<void> {
  const mentioned = input.flatMap((part) => (part.type === "mention" ? [part.path] : []));
  const message = { threadId: session.id, input, additionalContext: unsavedContext(session.cwd, mentioned) };
  const waits = when === "afterTurn" && runningTurn(session.state);
  await session.daemon.call(waits ? "thread/queue/add" : "turn/start", message);
}

export function createActions(services: Services, view: View, run: RunCommand): Actions {
  const { daemon, documents, sessions } = services;
  const threadId = () => view.requireSession().id;
  let lastSent: { threadId: string; input: UserInput[] } | undefined;

  // A message that a hook drops is in no turn, so its only copy is here.
  sessions.onEvent(({ session, notification: { method, params } }) => {
    if (session !== view.session || session.id !== lastSent?.threadId) return;
    if (method === "item/completed" && params.item.type === "userMessage") lastSent = undefined;
    if (method !== "hook/completed" || params.run.eventName !== "userPromptSubmit") return;
    if (lastSent && (params.run.status === "blocked" || params.run.status === "stopped")) {
      // The response may have come in the same read, and `send` has yet to clear the draft.
      setImmediate(backToDraft, lastSent.input);
      lastSent = undefined;
    }
  });

  async function send(text: string, when: "now" | "afterTurn"): Promise<void> {
    const [, command = "", rest = ""] = /^\/([\w:.-]+)(?:\s+(.*))?$/s.exec(text.trimEnd()) ?? [];
    // These two are ways to send a message, so it stays in the draft until it is stored.
    const isMessage = rest !== "" && (command === "plan" || (command === "queue" && !/^(start|clear)$/.test(rest)));
    if (Object.hasOwn(SLASH_COMMANDS, command) && !isMessage) {
      if (rest && !TAKE_WORDS.has(command)) throw new Error(`/${command} takes nothing after it.`);
      view.draft.text = "";
      view.post({ type: "sent", text });
      // The composer must not wait for a picker to close.
      run(command as Command, view, rest || undefined).catch(showError);
      return;
    }
    const session = await view.ensureSession();
    const { draft } = view;
    const { attachments } = draft;
    if (text.startsWith("!")) {
      await daemon.call("thread/shellCommand", { threadId: session.id, command: text.slice(1) });
    } else {
      const { thread } = session.state;
      const start = command && !isMessage ? await expandCommand(daemon, thread, command, rest) : [];
      const own = isMessage ? rest : command ? "" : text;
      const input = [...start, ...(await compose(daemon, thread, own, attachments))];
      if (command === "plan") await setMode(session, "plan");
      lastSent = { threadId: session.id, input };
      await submit(session, input, command === "queue" ? "afterTurn" : when);
      draft.attachments = draft.attachments.filter((part) => !attachments.includes(part));
    }
    // The draft goes only now that the daemon has stored the message. What was typed meanwhile stays.
    if (draft.text.startsWith(text)) draft.text = draft.text.slice(text.length);
    if (draft === view.draft) view.post({ type: "sent", text });
    view.showSurroundings();
  }

  function backToDraft(input: UserInput[]): void {
    const text = typedText(input);
    const isNamedInText = (part: UserInput) =>
      part.type === "skill" || (part.type === "mention" && text.includes(part.name));
    view.addToDraft(text);
    view.attach(input.filter((part) => !isTyped(part) && !isNamedInText(part)));
  }

  return {
    ready: () => view.ready(),
    run: (command, argument) => run(command, view, argument),
    saveDraft(text) {
      view.draft.text = text;
    },
    attachImage: (url) => view.attach([{ type: "image", url }]),
    detach(index) {
      view.draft.attachments = view.draft.attachments.toSpliced(index, 1);
      view.showSurroundings();
    },
    suggest: (word) => (daemon.isConnected ? suggest(daemon, view.cwd, view.session?.id, word) : []),
    send,
    answer: (id, result) => sessions.answer(id, result),
    loadOlder: () => view.requireSession().loadOlder(),
    openThread: (id) => view.open(id),
    openLocation: (text) => openLocation(text, view.cwd),
    async openPort(port) {
      // In a remote window this forwards the port first.
      await vscode.env.openExternal(vscode.Uri.parse(`http://localhost:${Number(port)}`));
    },
    async openOutput(itemId) {
      const item = view.requireSession().findItem(itemId);
      if (item?.type !== "commandExecution") return;
      await documents.show("Output.log", `$ ${item.command}\n${stripVTControlCharacters(item.aggregatedOutput ?? "")}`);
    },
    async openProposal(id) {
      const question = sessions.question(id);
      if (question) await openProposal(documents, question);
    },
    openChanges: (turnId, path) => openChanges(documents, view.requireSession(), turnId, path),
    async undo(turnId, path) {
      const session = view.requireSession();
      const first = session.state.turns.find(({ id }) => id === turnId)?.items[0];
      const isDone = await undo(session, turnId, path ? [path] : undefined);
      if (isDone && !path && first?.type === "userMessage" && !view.draft.text) backToDraft(first.content);
    },
    async forkAfter(lastTurnId) {
      const { thread } = await daemon.call("thread/fork", { threadId: threadId(), lastTurnId, excludeTurns: true });
      await view.open(thread.id);
    },
    async showFindings(itemId) {
      const item = view.requireSession().findItem(itemId);
      if (item?.type !== "exitedReviewMode") return;
      services.findings.show(item.review, view.cwd);
      await vscode.commands.executeCommand("workbench.action.focusCommentsPanel");
    },
    async carryOutPlan() {
      await setMode(view.requireSession(), "default");
      await submit(view.requireSession(), [{ type: "text", text: "Carry out the plan." }], "now");
    },
    async stopAgent(threadId) {
      await daemon.call("thread/stop", { threadId });
    },
    async stopJob(processId) {
      await daemon.call("thread/backgroundTerminals/terminate", { threadId: threadId(), processId });
      view.session?.refreshJobs();
    },
    async changeQueued(id, action) {
      const { queue } = view.requireSession().state;
      const entry = { threadId: threadId(), queuedSubmissionId: id };
      if (action === "start") {
        await daemon.call("thread/queue/start", entry);
      } else if (action === "raise") {
        const others = queue.map((queued) => queued.id).filter((other) => other !== id);
        await daemon.call("thread/queue/reorder", { threadId: threadId(), queuedSubmissionIds: [id, ...others] });
      } else {
        const { deleted } = await daemon.call("thread/queue/delete", entry);
        if (deleted && action === "edit") backToDraft(queue.find((queued) => queued.id === id)?.input ?? []);
      }
    },
    async changeGoal(status) {
      if (status) await daemon.call("thread/goal/set", { threadId: threadId(), status });
      else await daemon.call("thread/goal/clear", { threadId: threadId() });
    },
    copy: async (text) => vscode.env.clipboard.writeText(text),
  };
}
