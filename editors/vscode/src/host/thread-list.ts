// This project's threads, whichever client began them, as a tree.

import { realpath } from "node:fs/promises";
import * as vscode from "vscode";
import type { ServerNotification, Thread, ThreadListParams } from "../shared/protocol";
import { byAge, isActive, needsAnswer, oneLine, plural, title } from "../shared/words";
import { coalesce } from "./coalesce";
import type { Daemon } from "./daemon";

const MAX_LISTED = 200;
/** Many agents at once change their status faster than anybody reads. */
const REST_MS = 200;
const CHANGES: ReadonlySet<string> = new Set<ServerNotification["method"]>([
  "thread/list/changed",
  "thread/status/changed",
  "thread/name/updated",
  "thread/archived",
  "thread/unarchived",
  "thread/deleted",
]);

type Found = { id: string; isArchived: boolean };

/** An element is a thread's id. */
export class ThreadList implements vscode.TreeDataProvider<string>, vscode.Disposable {
  private readonly changes = new vscode.EventEmitter<undefined>();
  readonly onDidChangeTreeData = this.changes.event;
  private readonly view = vscode.window.createTreeView("threadkeep.threads", { treeDataProvider: this });
  private readonly clock = setInterval(() => this.changes.fire(undefined), 60_000);
  /** The most recently used first, and then their sub-agents. */
  private threads = new Map<string, Thread>();
  private selected: string | undefined;

  constructor(private readonly daemon: Daemon) {
    daemon.onDidChange(this.refresh);
    daemon.onNotification(({ method }) => CHANGES.has(method) && this.refresh());
  }

  dispose(): void {
    clearInterval(this.clock);
    this.view.dispose();
  }

  /** The threads that wait for the user. */
  get waiting(): Thread[] {
    return [...this.threads.values()].filter(needsAnswer);
  }

  /** Marks the thread that the side bar shows, once it is in the list. */
  select(id: string | undefined): void {
    this.selected = id;
    if (!id || !this.threads.has(id) || !this.view.visible || this.view.selection[0] === id) return;
    // It fails if the thread has left the list meanwhile.
    this.view.reveal(id).then(undefined, () => {});
  }

  /** A thread and those above it. */
  lineage(id: string): string[] {
    const parent = this.getParent(id);
    return parent ? [id, ...this.lineage(parent)] : [id];
  }

  getParent(id: string): string | undefined {
    return this.threads.get(id)?.parentThreadId ?? undefined;
  }

  getChildren(parent?: string): string[] {
    return [...this.threads.keys()].filter((id) => this.getParent(id) === parent);
  }

  private descendants(id: string): Thread[] {
    const children = [...this.threads.values()].filter(({ parentThreadId }) => parentThreadId === id);
    return children.flatMap((child) => [child, ...this.descendants(child.id)]);
  }

  getTreeItem(id: string): vscode.TreeItem {
    const thread = this.threads.get(id);
    if (!thread) return { id };
    const below = this.descendants(id);
    const { word, icon, color } = describe(thread, below);
    const facts = [word ?? age(thread.updatedAt), ...(thread.worktree ? ["worktree"] : [])];
    const { Collapsed, Expanded, None } = vscode.TreeItemCollapsibleState;
    const folding = below.some(isActive) ? Expanded : Collapsed;
    const kind = thread.worktree ? "thread worktree" : "thread";
    return {
      id,
      label: title(thread),
      description: facts.join(" · "),
      tooltip: [title(thread), thread.waiting?.message, thread.model, thread.cwd].filter(Boolean).join("\n"),
      accessibilityInformation: { label: [title(thread), ...facts].join(", ") },
      iconPath: new vscode.ThemeIcon(icon, color ? new vscode.ThemeColor(color) : undefined),
      collapsibleState: below.length > 0 ? folding : None,
      contextValue: thread.parentThreadId ? "agent" : kind,
      command: { title: "Open", command: "threadkeep.open", arguments: [id] },
    };
  }

  /** Searches all that was said in any thread, archived ones too. */
  search(): Promise<Found | undefined> {
    const picker = vscode.window.createQuickPick<vscode.QuickPickItem & Found>();
    picker.placeholder = "Search names, messages and commands in every project";
    const entry = (thread: Thread, snippet: string, isArchived: boolean) => ({
      id: thread.id,
      isArchived,
      label: title(thread),
      description: [age(thread.updatedAt), thread.worktree?.project ?? thread.cwd, isArchived && "archived"]
        .filter(Boolean)
        .join(" · "),
      detail: oneLine(snippet, 200),
      alwaysShow: true,
    });
    const find = async (searchTerm: string, archived: boolean) => {
      const { data } = await this.daemon.call("thread/search", { searchTerm, archived, sortKey: "updated_at" });
      return data.map(({ thread, snippet }) => entry(thread, snippet, archived));
    };
    const update = coalesce(async () => {
      const term = picker.value.trim();
      const listed = [...this.threads.values()].filter(({ parentThreadId }) => !parentThreadId);
      picker.items = term
        ? (await Promise.all([find(term, false), find(term, true)])).flat()
        : listed.map((thread) => entry(thread, "", false));
    });
    return new Promise<Found | undefined>((resolve) => {
      picker.onDidChangeValue(update);
      picker.onDidAccept(() => resolve(picker.selectedItems[0]));
      picker.onDidHide(() => resolve(undefined));
      picker.show();
      update();
    }).finally(() => picker.dispose());
  }

  private readonly refresh = coalesce(async () => {
    if (!this.daemon.isConnected) return;
    const { folders } = this.daemon;
    const roots = [...folders, ...(await Promise.all(folders.map((folder) => realpath(folder))))];
    const list = async (filter: ThreadListParams) =>
      (await this.daemon.call("thread/list", { sortKey: "updated_at", limit: MAX_LISTED, ...filter })).data;
    // The filter by folder is exact, so threads that began in a subfolder are found among the recent ones.
    const [here, recent, children] = await Promise.all([
      list({ cwd: roots }),
      list({}),
      list({ sourceKinds: ["subAgent"] }),
    ]);
    const isInside = ({ cwd }: Thread) => roots.some((root) => cwd.startsWith(`${root}/`));
    const tops = [...here, ...recent.filter(isInside)].sort((a, b) => b.updatedAt - a.updatedAt);
    const ids = new Set(tops.map(({ id }) => id));
    // Sub-agents keep their places while they work.
    const agents = children.filter(({ sessionId }) => ids.has(sessionId)).sort(byAge);
    const all = [...tops, ...agents];
    const wasListed = this.threads.has(this.selected ?? "");
    const begun = agents.filter((agent) => isActive(agent) && this.threads.get(agent.id)?.status.type !== "active");
    this.threads = new Map(all.map((thread) => [thread.id, thread]));

    const value = this.waiting.length;
    this.view.badge = value > 0 ? { value, tooltip: `${plural(value, "thread")} waiting for you` } : undefined;
    this.changes.fire(undefined);
    // A row that is there already stays closed, whatever its item says. It fails if the row has left meanwhile.
    for (const parent of new Set(begun.map(({ parentThreadId }) => parentThreadId))) {
      if (parent && this.view.visible)
        await this.view.reveal(parent, { select: false, expand: true }).then(undefined, () => {});
    }
    if (!wasListed || begun.length > 0) this.select(this.selected);
    await new Promise((resolve) => setTimeout(resolve, REST_MS));
  });
}

function describe(thread: Thread, descendants: Thread[]): { word?: string; icon: string; color?: string } {
  if ([thread, ...descendants].some(needsAnswer)) {
    return { word: "waits for you", icon: "bell-dot", color: "list.warningForeground" };
  }
  const atWork = descendants.filter(isActive).length;
  if (atWork > 0) return { word: `${plural(atWork, "agent")} running`, icon: "loading~spin" };
  if (thread.waiting) return { word: "waiting", icon: "watch" };
  if (thread.status.type === "active") return { word: "running", icon: "loading~spin" };
  if (thread.status.type === "systemError") return { word: "failed", icon: "error", color: "list.errorForeground" };
  if (thread.parentThreadId) return { icon: "hubot" };
  return { icon: thread.worktree ? "git-branch" : "comment" };
}

function age(unixSeconds: number): string {
  const minutes = Math.floor((Date.now() / 1000 - unixSeconds) / 60);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes} min`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h` : plural(Math.floor(minutes / (24 * 60)), "day");
}
