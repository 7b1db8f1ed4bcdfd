// What the extension has told this view, and the way to ask it for things.

import { batch, signal } from "@preact/signals";
import type { Actions, Surroundings, ToExtension, ToView } from "../shared/bridge";
import { apply, type Conversation } from "../shared/conversation";

declare function acquireVsCodeApi(): { postMessage(message: ToExtension): void; setState(state: unknown): void };

export const conversation = signal<Conversation | null>(null);
export const surroundings = signal<Surroundings | null>(null);
export const draft = signal("");
/** It grows whenever the composer should take the focus. */
export const focusRequests = signal(0);
/** It grows with each message that is sent from here. */
export const sentMessages = signal(0);

const vscode = acquireVsCodeApi();
const pending = new Map<number, (value: unknown) => void>();
let nextId = 1;
/** The conversation as of the last message. It is drawn once a frame, however fast the deltas come. */
let latest: Conversation | null = null;
let isFrameDue = false;

/** An action that fails gives `undefined`. The extension has then told the user why. */
export function ask<Name extends keyof Actions>(action: Name, ...args: Parameters<Actions[Name]>) {
  return new Promise<Awaited<ReturnType<Actions[Name]>> | undefined>((resolve) => {
    pending.set(nextId, resolve as (value: unknown) => void);
    vscode.postMessage({ id: nextId++, action, args });
  });
}

export function setDraft(text: string): void {
  draft.value = text;
  void ask("saveDraft", text);
}

function receive(message: ToView): void {
  switch (message.type) {
    case "result":
      pending.get(message.id)?.(message.value);
      pending.delete(message.id);
      break;
    case "surroundings":
      surroundings.value = message.surroundings;
      break;
    case "conversation":
      latest = message.conversation;
      conversation.value = latest;
      // A tab is given this back after a reload.
      vscode.setState({ threadId: latest?.thread.id });
      break;
    case "update":
      latest &&= apply(latest, message.update);
      if (isFrameDue) break;
      isFrameDue = true;
      requestAnimationFrame(() => {
        isFrameDue = false;
        conversation.value = latest;
      });
      break;
    case "draft":
      draft.value = message.text;
      break;
    case "sent":
      batch(() => {
        // The extension has cleared its own copy, and may since have moved on to another thread's draft.
        if (draft.value === message.text) draft.value = "";
        else if (draft.value.startsWith(message.text)) setDraft(draft.value.slice(message.text.length));
        sentMessages.value++;
      });
      break;
    case "focus":
      focusRequests.value++;
      break;
  }
}

export function connect(): void {
  window.addEventListener("message", (event: MessageEvent<ToView[]>) => {
    for (const message of event.data) receive(message);
  });
  void ask("ready");
}
