// This window's link to the daemon, which it makes again whenever it breaks.

import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import * as vscode from "vscode";
import type { Problem } from "../shared/bridge";
import type { Method, Params, RequestId, Result, ServerNotification, ServerRequest } from "../shared/protocol";
import { errorText } from "../shared/words";
import { findBinary } from "./binary";
import { Connection } from "./connection";
import type { Demo } from "./demo";
import { PROBLEMS } from "./problems";

/** A daemon that dies this often within the period is not started again unasked. */
const MAX_DEATHS = 5;
const DEATHS_PERIOD_MS = 30_000;
const WATCH_STOPPED_MS = 1000;

export class Daemon implements vscode.Disposable {
  private readonly changes = new vscode.EventEmitter<void>();
  private readonly notifications = new vscode.EventEmitter<ServerNotification>();
  private readonly requests = new vscode.EventEmitter<{ id: RequestId; request: ServerRequest }>();
  /** `isConnected` or `problem` has changed. A new connection has no subscriptions and no open requests. */
  readonly onDidChange = this.changes.event;
  readonly onNotification = this.notifications.event;
  readonly onRequest = this.requests.event;

  isConnected = false;
  problem: Problem | null = null;
  /** While there is one, it takes the place of the user's home and folders. */
  demo: Demo | undefined;
  private connection: Connection | undefined;
  private attempt: Promise<void> = Promise.resolve();
  private reportedHome: string | undefined;
  private deaths: number[] = [];
  private watch: NodeJS.Timeout | undefined;

  constructor(private readonly version: string) {}

  get folders(): string[] {
    if (this.demo) return [this.demo.project];
    const folders = vscode.workspace.workspaceFolders ?? [];
    return folders.filter(({ uri }) => uri.scheme === "file").map(({ uri }) => uri.fsPath);
  }

  get env(): NodeJS.ProcessEnv {
    return this.demo?.env ?? process.env;
  }

  /** A daemon that does not start cannot say where its home is. */
  get home(): string {
    const { THREADKEEP_HOME, CODEX_HOME } = this.env;
    const usual = CODEX_HOME ? join(CODEX_HOME, "threadkeep") : join(homedir(), ".threadkeep");
    return this.reportedHome ?? (THREADKEEP_HOME || usual);
  }

  connect(): Promise<void> {
    this.disconnect();
    this.reportedHome = undefined;
    this.attempt = this.open();
    return this.attempt;
  }

  /** Waits for a connection that is being made. */
  async call<M extends Method>(
    method: M,
    params: Params<M>,
    onResult?: (result: Result<M>) => void,
  ): Promise<Result<M>> {
    if (!this.isConnected) await this.attempt;
    if (!this.connection) throw new Error(`${this.problem?.title}. ${this.problem?.detail}`);
    return this.connection.call(method, params, onResult);
  }

  respond(id: RequestId, result: unknown): void {
    this.connection?.respond(id, result);
  }

  refuse(id: RequestId): void {
    this.connection?.refuse(id);
  }

  dispose(): void {
    this.disconnect();
    this.demo?.dispose();
  }

  private async open(): Promise<void> {
    const [cwd] = this.folders;
    if (!vscode.workspace.isTrusted) return this.fail(PROBLEMS.untrusted);
    let program: string;
    try {
      program = findBinary();
    } catch (error) {
      return this.fail(PROBLEMS.noBinary(errorText(error)));
    }
    if (!cwd) return this.fail(PROBLEMS.noFolder);

    const connection = new Connection(
      program,
      { cwd, env: this.env },
      {
        notification: (notification) => this.notifications.fire(notification),
        request: (id, request) => this.requests.fire({ id, request }),
        closed: () => this.recover(),
      },
    );
    this.connection = connection;
    this.problem = null;
    this.changes.fire();
    try {
      const clientInfo = { name: "threadkeep_vscode", title: "Threadkeep for VS Code", version: this.version };
      const { codexHome } = await connection.call("initialize", { clientInfo, capabilities: { watchThreads: true } });
      this.reportedHome = codexHome;
      this.isConnected = true;
      this.changes.fire();
    } catch (error) {
      if (this.connection === connection) this.fail(PROBLEMS.noDaemon(errorText(error)));
    }
  }

  private recover(): void {
    if (!this.isConnected) return;
    // A daemon that was stopped takes its socket away. One that died leaves it behind.
    const socket = join(this.home, "daemon.sock");
    if (!existsSync(socket)) {
      this.fail(PROBLEMS.stopped);
      this.watch = setInterval(() => existsSync(socket) && this.connect(), WATCH_STOPPED_MS);
      return;
    }
    this.deaths = [...this.deaths.filter((time) => time > Date.now() - DEATHS_PERIOD_MS), Date.now()];
    if (this.deaths.length < MAX_DEATHS) void this.connect();
    else this.fail(PROBLEMS.noDaemon(`It keeps dying. Its log is ${join(this.home, "daemon.log")}.`));
  }

  private fail(problem: Problem): void {
    this.disconnect();
    this.problem = problem;
    this.changes.fire();
  }

  private disconnect(): void {
    clearInterval(this.watch);
    this.connection?.close();
    this.connection = undefined;
    this.isConnected = false;
  }
}
