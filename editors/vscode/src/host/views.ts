// The side bar's conversation and those in editor tabs, and bringing each back after a reload.

import * as vscode from "vscode";
import type { Actions, ToExtension } from "../shared/bridge";
import { shortTitle, title } from "../shared/words";
import { Draft } from "./draft";
import { showError } from "./messages";
import type { Services } from "./services";
import { type Frame, View } from "./view";

const SIDE_BAR = "threadkeep.conversation";
const TAB = "threadkeep.tab";

export class Views {
  private readonly changes = new vscode.EventEmitter<void>();
  /** What is in sight may have changed. */
  readonly onDidChange = this.changes.event;
  readonly sideBar: View;
  private readonly tabs = new Map<View, vscode.WebviewPanel>();
  private lastUsed: View;
  private remembered: string | undefined;
  /** The threads that views showed before a reload, until there is a connection to open them with. */
  private readonly toRestore = new Map<View, string>();

  constructor(
    private readonly services: Services,
    private readonly extension: vscode.Uri,
    private readonly actionsOf: (view: View) => Actions,
  ) {
    this.sideBar = new View(services, () => vscode.commands.executeCommand(`${SIDE_BAR}.focus`));
    this.lastUsed = this.sideBar;
    this.sideBar.onDidChange(() => {
      const id = this.sideBar.session?.id;
      // A change of status must not undo what another window has remembered since.
      if (id !== this.remembered && !this.toRestore.has(this.sideBar)) services.memory.write(this.shownKey, id ?? "");
      this.remembered = id;
      services.list.select(id);
      this.changes.fire();
    });
    this.restore(this.sideBar, services.memory.read(this.shownKey));
    services.account.onDidChange(() => this.showSurroundings());
    services.daemon.onDidChange(() => {
      for (const [view, threadId] of this.toRestore) this.restore(view, threadId);
      this.showSurroundings();
    });
    services.daemon.onNotification(({ method, params }) => {
      if (method === "thread/deleted") new Draft(services.memory, params.threadId).clear();
      if (method !== "thread/archived" && method !== "thread/deleted") return;
      for (const view of this.all.filter(({ session }) => session?.id === params.threadId)) void view.open(undefined);
    });
  }

  /** The view that a command from the palette or an editor is meant for. */
  get current(): View {
    const activeTab = [...this.tabs].find(([, panel]) => panel.active)?.[0];
    return activeTab ?? (this.lastUsed.frame?.visible ? this.lastUsed : this.sideBar);
  }

  /** As `current`. A sub-agent takes no messages, so its view gives way to the thread at the top. */
  async withComposer(): Promise<View> {
    const thread = this.current.session?.state.thread;
    return thread?.parentThreadId ? this.show(thread.sessionId) : this.current;
  }

  register(): vscode.Disposable {
    const options = { webviewOptions: { retainContextWhenHidden: true } };
    return vscode.Disposable.from(
      vscode.window.registerWebviewViewProvider(
        SIDE_BAR,
        { resolveWebviewView: (bar) => this.mountSideBar(bar) },
        options,
      ),
      vscode.window.registerWebviewPanelSerializer(TAB, {
        deserializeWebviewPanel: async (panel, state?: { threadId?: string }) =>
          this.restore(this.mountTab(panel), state?.threadId ?? ""),
      }),
      vscode.workspace.onDidChangeTextDocument(() => this.showSurroundings()),
      vscode.workspace.onDidSaveTextDocument(() => this.showSurroundings()),
      vscode.workspace.onDidCloseTextDocument(() => this.showSurroundings()),
    );
  }

  isVisible(threadId: string): boolean {
    return this.all.some((view) => view.frame?.visible && (this.toRestore.get(view) ?? view.session?.id) === threadId);
  }

  /** Shows a thread where it is already, or else in the side bar. */
  async show(threadId: string): Promise<View> {
    const view = this.all.findLast(({ session }) => session?.id === threadId) ?? this.sideBar;
    if (view.session?.id !== threadId) await view.open(threadId);
    await view.focus();
    return view;
  }

  /** Moves a thread to a tab. Two composers for one draft would overwrite each other. */
  async openInTab(from: View): Promise<void> {
    const { id } = await from.ensureSession();
    if (this.tabs.has(from)) return;
    const options = { retainContextWhenHidden: true, enableFindWidget: true };
    const view = this.mountTab(vscode.window.createWebviewPanel(TAB, "Threadkeep", vscode.ViewColumn.Active, options));
    await view.open(id);
    await from.open(undefined);
    await view.focus();
  }

  /** Leaves every thread, before the window moves to another daemon. */
  reset(): void {
    for (const view of this.all) view.leave();
    for (const panel of this.tabs.values()) panel.dispose();
    this.services.sessions.forgetAll();
  }

  private get all(): View[] {
    return [this.sideBar, ...this.tabs.keys()];
  }

  private get shownKey(): string {
    return `shown ${this.services.daemon.folders[0]}`;
  }

  private showSurroundings(): void {
    for (const view of this.all) view.showSurroundings();
  }

  private restore(view: View, threadId: string): void {
    if (!threadId) return;
    this.toRestore.set(view, threadId);
    if (!this.services.daemon.isConnected) return;
    // A thread that has been deleted since leaves the view empty.
    const settle = () => this.services.daemon.isConnected && this.toRestore.delete(view);
    view.open(threadId).then(settle, settle);
  }

  private mountSideBar(bar: vscode.WebviewView): void {
    const describe = () => {
      bar.description = this.sideBar.session && title(this.sideBar.session.state.thread);
    };
    const listener = this.sideBar.onDidChange(describe);
    describe();
    bar.onDidChangeVisibility(() => this.changes.fire());
    bar.onDidDispose(() => {
      listener.dispose();
      this.sideBar.unmount();
      this.changes.fire();
    });
    this.mount(this.sideBar, bar);
  }

  private mountTab(panel: vscode.WebviewPanel): View {
    const view = new View(this.services, async () => panel.reveal());
    this.tabs.set(view, panel);
    view.onDidChange(() => {
      panel.title = view.session ? shortTitle(view.session.state.thread) : "Threadkeep";
      this.changes.fire();
    });
    panel.onDidChangeViewState(() => this.changes.fire());
    panel.onDidDispose(() => {
      this.tabs.delete(view);
      this.toRestore.delete(view);
      view.unmount();
      view.leave();
      this.changes.fire();
    });
    this.mount(view, panel);
    return view;
  }

  private mount(view: View, frame: Frame): void {
    const actions = this.actionsOf(view);
    const files = vscode.Uri.joinPath(this.extension, "dist", "view");
    view.frame = frame;
    frame.webview.options = { enableScripts: true, enableForms: true, localResourceRoots: [files] };
    frame.webview.onDidReceiveMessage(async ({ id, action, args }: ToExtension) => {
      if (action !== "ready") this.lastUsed = view;
      try {
        view.post({ type: "result", id, value: await Reflect.apply(actions[action], actions, args) });
      } catch (error) {
        view.post({ type: "result", id });
        showError(error);
      }
    });
    frame.webview.html = page(frame.webview, files);
    this.changes.fire();
  }
}

function page(webview: vscode.Webview, files: vscode.Uri): string {
  const nonce = crypto.randomUUID();
  const url = (name: string) => webview.asWebviewUri(vscode.Uri.joinPath(files, name));
  const policy = [
    "default-src 'none'",
    `script-src 'nonce-${nonce}'`,
    `style-src 'nonce-${nonce}'`,
    "font-src data:",
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
  ];
  return `<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy.join("; ")}">
<title>Threadkeep</title>
<link rel="stylesheet" nonce="${nonce}" href="${url("main.css")}">
</head>
<body><script nonce="${nonce}" src="${url("main.js")}"></script></body>
</html>`;
}
