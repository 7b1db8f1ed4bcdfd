// The threads that this window follows, and the questions that the daemon has put to it.

import * as vscode from "vscode";
import type { Question } from "../shared/conversation";
import type { RequestId, ServerNotification, ServerRequest, Thread } from "../shared/protocol";
import { isGuardWarning, SEE_DISABLED } from "../shared/words";
import type { Daemon } from "./daemon";
import { showError, warn } from "./messages";
import { Session } from "./session";

interface Followed {
  session: Session;
  joined: Promise<void>;
  views: number;
}

interface OpenQuestion {
  question: Question;
  /** The thread that asks, and those above it, once they are known. Each shows the question. */
  threads: string[];
}

const QUESTIONS: ReadonlySet<string> = new Set<Question["request"]["method"]>([
  "item/commandExecution/requestApproval",
  "item/fileChange/requestApproval",
  "item/tool/requestUserInput",
  "mcpServer/elicitation/request",
]);

export class Sessions {
  private readonly followed = new Map<string, Followed>();
  private readonly questions = new Map<RequestId, OpenQuestion>();
  private readonly events = new vscode.EventEmitter<{ session: Session; notification: ServerNotification }>();
  /** A notification that its session has already taken in. */
  readonly onEvent = this.events.event;
  private readonly toldOnce = new Set<string>();

  constructor(private readonly daemon: Daemon) {
    daemon.onNotification((notification) => this.route(notification));
    daemon.onRequest(({ id, request }) =>
      this.ask(id, request).catch((error) => daemon.isConnected && showError(error)),
    );
    daemon.onDidChange(() => this.rejoin());
  }

  /** Follows a thread until `release`, and after that for as long as it is busy. */
  async acquire(id: string): Promise<Session> {
    let followed = this.followed.get(id);
    if (!followed) {
      const session = new Session(this.daemon, id);
      followed = { session, joined: session.join(), views: 0 };
      this.followed.set(id, followed);
      session.onUpdate(() => this.dropIfUnused(id));
    }
    followed.views++;
    try {
      await followed.joined;
    } catch (error) {
      this.forget(id);
      throw error;
    }
    this.showQuestions();
    return followed.session;
  }

  release({ id }: Session): void {
    const followed = this.followed.get(id);
    if (followed) followed.views--;
    this.dropIfUnused(id);
  }

  forgetAll(): void {
    for (const id of [...this.followed.keys()]) this.forget(id);
  }

  question(id: RequestId): Question | undefined {
    return this.questions.get(id)?.question;
  }

  answer(id: RequestId, result: unknown): void {
    if (!this.questions.delete(id)) return;
    this.daemon.respond(id, result);
    this.showQuestions();
  }

  private dropIfUnused(id: string): void {
    const followed = this.followed.get(id);
    if (!followed || followed.views > 0 || followed.session.isBusy) return;
    this.forget(id);
    // It fails only with the connection, which ends every subscription anyway.
    this.daemon.call("thread/unsubscribe", { threadId: id }).catch(() => {});
  }

  private forget(id: string): void {
    this.followed.get(id)?.session.close();
    this.followed.delete(id);
  }

  private rejoin(): void {
    this.questions.clear();
    this.showQuestions();
    if (!this.daemon.isConnected) return;
    for (const { session } of this.followed.values()) {
      session.join().catch((error) => this.daemon.isConnected && showError(error));
    }
  }

  private route(notification: ServerNotification): void {
    const { method, params } = notification;
    if (method === "serverRequest/resolved") {
      if (this.questions.delete(params.requestId)) this.showQuestions();
      return;
    }
    if (method === "thread/list/changed") {
      for (const { session } of this.followed.values()) if (session.state?.agents.length) session.refreshAgents();
      return;
    }
    const threadId = "threadId" in params ? params.threadId : undefined;
    const session = threadId ? this.followed.get(threadId)?.session : undefined;
    if (session) {
      session.hear(notification);
      this.events.fire({ session, notification });
    } else if (method === "warning") {
      this.tellOnce(params.message);
    } else if (method === "configWarning") {
      this.tellOnce(params.summary);
    }
  }

  /** Each new connection gets the warnings about settings again. */
  private tellOnce(text: string): void {
    if (this.toldOnce.has(text)) return;
    this.toldOnce.add(text);
    const buttons = isGuardWarning(text) ? [SEE_DISABLED] : [];
    void warn(text, ...buttons).then((chosen) => chosen && vscode.commands.executeCommand("threadkeep.guard"));
  }

  private async ask(id: RequestId, request: ServerRequest): Promise<void> {
    if (!isQuestion(request)) return this.daemon.refuse(id);
    const { threadId, turnId } = request.params;
    const itemId = itemOf(request);
    const session = this.followed.get(threadId)?.session;
    const open: OpenQuestion = { question: { id, request }, threads: [] };
    this.questions.set(id, open);

    let item = itemId && session?.state ? session.findItem(itemId) : undefined;
    if (itemId && !item) {
      const { data } = await this.daemon.call("thread/items/list", {
        threadId,
        turnId,
        sortDirection: "desc",
        limit: 200,
      });
      item = data.find((entry) => entry.item.id === itemId)?.item;
    }
    const lineage = await this.lineage(threadId);
    open.question = { id, request, item, agent: lineage.length > 1 ? lineage[0] : undefined };
    open.threads = lineage.map((thread) => thread.id);
    this.showQuestions();
  }

  /** A thread and those above it. */
  private async lineage(threadId: string): Promise<Thread[]> {
    const known = this.followed.get(threadId)?.session.state?.thread;
    const thread = known ?? (await this.daemon.call("thread/read", { threadId })).thread;
    return [thread, ...(thread.parentThreadId ? await this.lineage(thread.parentThreadId) : [])];
  }

  private showQuestions(): void {
    for (const { session } of this.followed.values()) {
      if (!session.state) continue;
      const shown = [...this.questions.values()].filter(({ threads }) => threads.includes(session.id));
      if (shown.length + session.state.questions.length > 0) {
        session.set({ questions: shown.map(({ question }) => question) });
      }
    }
  }
}

function isQuestion(request: ServerRequest): request is Question["request"] {
  return QUESTIONS.has(request.method);
}

function itemOf({ method, params }: Question["request"]): string | undefined {
  if (method === "item/tool/requestUserInput") return undefined;
  if (method !== "mcpServer/elicitation/request") return params.itemId;
  return (params._meta as { itemId?: string } | null | undefined)?.itemId;
}
