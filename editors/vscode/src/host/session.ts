// One thread that this window follows.

import * as vscode from "vscode";
import { apply, type Conversation, type Notice, runningTurn, type Update } from "../shared/conversation";
import { count, type FilePatch, parseDiff } from "../shared/diffs";
import type { ServerNotification, ThreadItem, ThreadResumeResponse } from "../shared/protocol";
import { byAge, isActive, mayWrite, shortPath } from "../shared/words";
import { coalesce } from "./coalesce";
import type { Daemon } from "./daemon";
import { plannedPatches } from "./planned";

const TURNS_IN_A_PAGE = 30;
const MAX_AGENTS = 200;
/** This many turns back, it stops looking for the latest that changed files. */
const MAX_TURNS_TRIED = 5;
/** Nothing announces that a job has opened a port. */
const WATCH_JOBS_MS = 2000;

export class Session {
  private readonly updates = new vscode.EventEmitter<Update>();
  /** A snapshot comes as one update that sets everything. */
  readonly onUpdate = this.updates.event;
  /** It is set once `join` has finished. */
  state!: Conversation;
  /** The latest diff that a turn has sent, unless a revert has outdated it. */
  liveDiff: { turnId: string; files: FilePatch[] } | undefined;
  instructionSources: string[] = [];
  private jobsTimer: NodeJS.Timeout | undefined;
  private readonly earlyNotices: Notice[] = [];
  private isClosed = false;

  constructor(
    readonly daemon: Daemon,
    readonly id: string,
  ) {}

  get cwd(): string {
    return this.state.thread.cwd;
  }

  /** Whether a question could still come. With no subscriber, one about the network would be refused. */
  get isBusy(): boolean {
    const { agents, jobs, queue, goal } = this.state;
    if (runningTurn(this.state) || agents.some(isActive)) return true;
    return jobs.length + queue.length > 0 || goal?.status === "active";
  }

  /** Subscribes, and replaces what was known with a snapshot. What follows it has no gap and no repeat. */
  async join(): Promise<void> {
    const initialTurnsPage = { limit: TURNS_IN_A_PAGE, itemsView: "full" } as const;
    const params = { threadId: this.id, excludeTurns: true, initialTurnsPage };
    await this.daemon.call("thread/resume", params, (snapshot) => this.reset(snapshot));
    this.refreshJobs();
    this.refreshQueue();
    // The changes depend on which worktrees are its sub-agents'.
    void this.readAgents().then(this.refreshChanges, this.refreshChanges);
  }

  close(): void {
    this.isClosed = true;
    clearTimeout(this.jobsTimer);
  }

  set(fields: Partial<Conversation>): void {
    this.update({ method: "set", params: fields });
  }

  findItem(id: string): ThreadItem | undefined {
    return this.state.turns.flatMap((turn) => turn.items).findLast((item) => item.id === id);
  }

  /** What a sub-agent did in a worktree of its own counts once it is merged. */
  withoutAgentsWorktrees<File extends { path: string }>(files: File[]): File[] {
    const own = this.state.thread.worktree?.path;
    const folders = this.state.agents.flatMap(({ worktree }) =>
      worktree && worktree.path !== own ? [worktree.path] : [],
    );
    return files.filter(({ path }) => !folders.some((folder) => path.startsWith(`${folder}/`)));
  }

  async loadOlder(): Promise<void> {
    const cursor = this.state.olderCursor;
    if (!cursor) return;
    const params = { threadId: this.id, cursor, limit: TURNS_IN_A_PAGE, itemsView: "full" } as const;
    const { data, nextCursor } = await this.daemon.call("thread/turns/list", params);
    if (this.state.olderCursor !== cursor) return;
    this.update({ method: "older", params: { turns: data.toReversed(), cursor: nextCursor ?? null } });
  }

  hear(notification: ServerNotification): void {
    if (!this.state) {
      // The snapshot that is on its way covers everything else.
      if (notification.method === "warning") this.earlyNotices.push({ after: null, text: notification.params.message });
      return;
    }
    if (notification.method === "turn/diff/updated") {
      const { turnId, diff } = notification.params;
      this.liveDiff = { turnId, files: parseDiff(diff) };
      this.showChanges(turnId, this.liveDiff.files, "forward");
      return;
    }
    this.update(notification);
    switch (notification.method) {
      case "thread/reverted":
        this.liveDiff = undefined;
        this.rejoin();
        break;
      case "thread/tokenUsage/updated":
        this.refreshCost();
        break;
      case "thread/queue/changed":
        this.refreshQueue();
        break;
      case "item/completed":
        if (notification.params.item.type === "commandExecution") this.refreshJobs();
        if (notification.params.item.type === "subAgentActivity") this.refreshAgents();
        break;
      case "turn/completed":
        this.refreshQueue();
        this.refreshJobs();
        // A turn's own diff leaves out what its sub-agents did.
        if (this.state.agents.length > 0) {
          this.liveDiff = undefined;
          this.refreshChanges();
        }
        break;
    }
  }

  readonly rejoin = coalesce(() => this.join());

  readonly refreshAgents = coalesce(() => this.readAgents());

  private async readAgents(): Promise<void> {
    const params = { ancestorThreadId: this.id, sortKey: "created_at", limit: MAX_AGENTS } as const;
    const { data } = await this.daemon.call("thread/list", params);
    if (data.length + this.state.agents.length > 0) this.set({ agents: data.toSorted(byAge) });
  }

  readonly refreshJobs = coalesce(async () => {
    clearTimeout(this.jobsTimer);
    if (this.isClosed) return;
    const { data } = await this.daemon.call("thread/backgroundTerminals/list", { threadId: this.id });
    if (JSON.stringify(data) !== JSON.stringify(this.state.jobs)) this.set({ jobs: data });
    if (data.length > 0) this.jobsTimer = setTimeout(this.refreshJobs, WATCH_JOBS_MS);
  });

  private readonly refreshQueue = coalesce(async () => {
    const { data, held } = await this.daemon.call("thread/queue/list", { threadId: this.id, limit: 100 });
    this.set({ queue: data, isQueueHeld: held });
  });

  private readonly refreshCost = coalesce(async () => {
    const { rows } = await this.daemon.call("usage/read", { threadId: this.id, groupBy: "thread" });
    const isPriced = rows.length > 0 && rows.every((row) => typeof row.cost === "number");
    const amount = rows.reduce((sum, row) => sum + (row.cost ?? 0), 0);
    this.set({ cost: isPriced ? { amount, isEstimate: rows.some((row) => row.usesListPrices) } : null });
  });

  /** A snapshot has no diff, but what an undo would do is that diff backwards. */
  private readonly refreshChanges = coalesce(async () => {
    if (runningTurn(this.state)) return;
    const turns = this.state.turns.filter((turn) => turn.items.some(mayWrite)).slice(-MAX_TURNS_TRIED);
    for (const { id } of turns.toReversed()) {
      const params = { threadId: this.id, beforeTurnId: id, restoreFiles: true, dryRun: true };
      const plan = await this.daemon.call("thread/revert", params);
      if (this.liveDiff) return;
      const patches = this.withoutAgentsWorktrees(plannedPatches(this.cwd, plan));
      const named = patches.map(({ path, patch }) => ({ path: shortPath(path, this.cwd), patch }));
      if (named.length > 0) return this.showChanges(id, named, "backward");
    }
    this.set({ changes: null });
  });

  private showChanges(turnId: string, patches: FilePatch[], direction: "forward" | "backward"): void {
    const files = patches.map(({ path, patch }) => {
      const { added, removed } = count(patch.hunks.flatMap((hunk) => hunk.lines));
      return direction === "forward" ? { path, added, removed } : { path, added: removed, removed: added };
    });
    this.set({ changes: files.length > 0 ? { turnId, files } : null });
  }

  private reset(snapshot: ThreadResumeResponse): void {
    const { thread, initialTurnsPage: page } = snapshot;
    const before: Conversation | undefined = this.state;
    this.liveDiff = undefined;
    this.instructionSources = snapshot.instructionSources;
    this.state = {
      thread,
      settings: {
        model: snapshot.model,
        provider: snapshot.modelProvider,
        effort: snapshot.reasoningEffort ?? null,
        sandbox: snapshot.sandbox.type,
        approvals: snapshot.approvalPolicy,
        mode: snapshot.collaborationMode?.mode ?? "default",
      },
      turns: page?.data.toReversed() ?? [],
      olderCursor: page?.nextCursor ?? null,
      questions: before?.questions ?? [],
      notices: before?.notices ?? this.earlyNotices,
      plan: [],
      changes: null,
      activity: null,
      usage: null,
      cost: null,
      agents: before?.agents ?? [],
      jobs: [],
      queue: [],
      isQueueHeld: false,
      goal: null,
    };
    this.set(this.state);
  }

  private update(update: Update): void {
    this.state = apply(this.state, update);
    this.updates.fire(update);
  }
}
