// One place that shows a conversation: the side bar, or an editor tab.

import * as vscode from "vscode";
import type { Surroundings, ToView } from "../shared/bridge";
import type { ThreadStartParams, UserInput } from "../shared/protocol";
import { Draft } from "./draft";
import { offerHookTrust } from "./hooks";
import { offerTrust } from "./project";
import type { Services } from "./services";
import type { Session } from "./session";
import { unsavedIn } from "./unsaved";

/** A message crosses several processes on its way to the page, so deltas go in batches. */
const DELTAS_WAIT_MS = 30;

/** What VS Code has put the webview in. */
export interface Frame {
  readonly webview: vscode.Webview;
  readonly visible: boolean;
}

export class View {
  private readonly changes = new vscode.EventEmitter<void>();
  /** It shows another thread, or its thread has another title or status. */
  readonly onDidChange = this.changes.event;
  /** The side bar has none until the user first opens it. */
  frame: Frame | undefined;
  /** A new thread has none until it is first needed, so that no empty threads pile up. */
  session: Session | undefined;
  draft: Draft;
  private subscription: vscode.Disposable | undefined;
  private starting: Promise<Session> | undefined;
  private requestedThread: string | undefined;
  private shownSurroundings = "";
  private shownAttachments: UserInput[] | undefined;
  private readonly outbox: ToView[] = [];
  private flushTimer: NodeJS.Timeout | undefined;
  private isReady = false;
  private wantsFocus = false;

  constructor(
    private readonly services: Services,
    private readonly reveal: () => Thenable<unknown>,
  ) {
    this.draft = this.draftOf(undefined);
  }

  /** The thread's folder, or else that of the file being edited. */
  get cwd(): string {
    return this.session?.cwd ?? this.workspaceFolder;
  }

  private get workspaceFolder(): string {
    const { folders } = this.services.daemon;
    const file = vscode.window.activeTextEditor?.document.fileName;
    return folders.find((folder) => file?.startsWith(`${folder}/`)) ?? folders[0] ?? "";
  }

  requireSession(): Session {
    if (!this.session) throw new Error("There is no thread here yet. Send a message first.");
    return this.session;
  }

  /** Shows a thread, or with none the empty state of a new one. */
  async open(threadId: string | undefined, { keepDraft = false } = {}): Promise<void> {
    this.requestedThread = threadId;
    const session = threadId ? await this.services.sessions.acquire(threadId) : undefined;
    if (this.requestedThread !== threadId) {
      if (session) this.services.sessions.release(session);
      return;
    }
    this.leave();
    this.session = session;
    let thread = session?.state.thread;
    this.subscription = session?.onUpdate((update) => {
      this.post({ type: "update", update });
      if (thread !== session.state.thread) this.changes.fire();
      thread = session.state.thread;
    });
    const before = this.draft;
    this.draft = this.draftOf(threadId);
    if (keepDraft) before.moveTo(this.draft);
    else this.post({ type: "draft", text: this.draft.text });
    this.post({ type: "conversation", conversation: session?.state ?? null });
    this.showSurroundings();
    this.changes.fire();
  }

  /** The view's thread, which is started now if there is none. */
  ensureSession(): Promise<Session> {
    if (this.session) return Promise.resolve(this.session);
    this.starting ??= this.start({}).finally(() => {
      this.starting = undefined;
    });
    return this.starting;
  }

  async start(params: ThreadStartParams): Promise<Session> {
    const { daemon, documents } = this.services;
    const cwd = this.workspaceFolder;
    await offerTrust(daemon, documents, cwd);
    await offerHookTrust(daemon, documents, cwd);
    const { thread } = await daemon.call("thread/start", { cwd, ...params });
    await this.open(thread.id, { keepDraft: !this.session });
    // A message must not go to a thread that the user has moved to meanwhile.
    if (this.session?.id !== thread.id) throw new Error("Nothing was sent, since another thread was opened.");
    return this.session;
  }

  attach(parts: UserInput[]): void {
    const known = new Set(this.draft.attachments.map((part) => JSON.stringify(part)));
    this.draft.attachments = [...this.draft.attachments, ...parts.filter((part) => !known.has(JSON.stringify(part)))];
    this.showSurroundings();
  }

  /** Adds to the draft, and never replaces what the user has typed. */
  addToDraft(text: string): void {
    this.draft.text = [this.draft.text, text].filter(Boolean).join("\n\n");
    this.post({ type: "draft", text: this.draft.text });
  }

  async focus(): Promise<void> {
    this.wantsFocus = !this.isReady;
    await this.reveal();
    this.post({ type: "focus" });
  }

  /** The page has loaded, for the first time or again, and knows nothing. */
  ready(): void {
    this.isReady = true;
    this.shownSurroundings = "";
    this.post({ type: "draft", text: this.draft.text });
    this.post({ type: "conversation", conversation: this.session?.state ?? null });
    this.showSurroundings();
    if (this.wantsFocus) this.post({ type: "focus" });
    this.wantsFocus = false;
  }

  /** It is called at each keystroke in any editor, so it sends only what has changed. */
  showSurroundings(): void {
    const { daemon, account } = this.services;
    const rest: Omit<Surroundings, "attachments"> = {
      isConnected: daemon.isConnected,
      // A thread that exists may use another provider than a new one would.
      problem: daemon.problem ?? (this.session ? null : account.problem),
      isDemo: daemon.demo !== undefined,
      defaults: account.defaults,
      unsaved: unsavedIn(this.cwd),
    };
    const { attachments } = this.draft;
    if (JSON.stringify(rest) === this.shownSurroundings && attachments === this.shownAttachments) return;
    this.shownSurroundings = JSON.stringify(rest);
    this.shownAttachments = attachments;
    this.post({ type: "surroundings", surroundings: { ...rest, attachments } });
  }

  post(message: ToView): void {
    if (!this.isReady) return;
    this.outbox.push(message);
    const isDelta = message.type === "update" && /delta$/i.test(message.update.method);
    if (isDelta) this.flushTimer ??= setTimeout(() => this.flush(), DELTAS_WAIT_MS);
    else this.flush();
  }

  private flush(): void {
    clearTimeout(this.flushTimer);
    this.flushTimer = undefined;
    void this.frame?.webview.postMessage(this.outbox.splice(0));
  }

  /** VS Code has taken the page away. */
  unmount(): void {
    this.frame = undefined;
    this.isReady = false;
  }

  leave(): void {
    this.subscription?.dispose();
    if (this.session) this.services.sessions.release(this.session);
    this.session = undefined;
  }

  private draftOf(threadId: string | undefined): Draft {
    return new Draft(this.services.memory, threadId ?? this.services.daemon.folders[0] ?? "");
  }
}
