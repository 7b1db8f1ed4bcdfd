// JSON-RPC with one `threadkeep app-server` process.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type {
  Method,
  Params,
  RequestId,
  Result,
  RpcError,
  ServerNotification,
  ServerRequest,
} from "../shared/protocol";

export interface Listener {
  notification(notification: ServerNotification): void;
  request(id: RequestId, request: ServerRequest): void;
  /** The process has ended by itself. */
  closed(): void;
}

type Incoming =
  | { id: number; method?: undefined; result?: unknown; error?: RpcError }
  | ({ id: RequestId } & ServerRequest)
  | ({ id?: undefined } & ServerNotification);

const METHOD_NOT_FOUND = -32601;
const MAX_STDERR = 4096;

export class Connection {
  private readonly process: ChildProcessWithoutNullStreams;
  private readonly pending = new Map<number, { resolve(result: unknown): void; reject(error: Error): void }>();
  private nextId = 1;
  private unfinishedLine = "";
  private stderr = "";
  private endedBecause: Error | undefined;

  constructor(
    program: string,
    options: { cwd: string; env: NodeJS.ProcessEnv },
    private readonly listener: Listener,
  ) {
    this.process = spawn(program, ["app-server"], options);
    this.process.stdout.setEncoding("utf8").on("data", (text: string) => this.read(text));
    this.process.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.stderr = (this.stderr + text).slice(-MAX_STDERR);
    });
    // A write fails only when the process has gone, which "close" reports with the reason.
    this.process.stdin.on("error", () => {});
    this.process.on("error", (error) => this.lose(error.message));
    this.process.on("close", (code) => this.lose(this.stderr.trim() || `${program} exited with code ${code}`));
  }

  /** `onResult` runs before any later message is handled, which a promise cannot ensure. A snapshot needs that. */
  call<M extends Method>(method: M, params: Params<M>, onResult?: (result: Result<M>) => void): Promise<Result<M>> {
    return new Promise((resolve, reject) => {
      if (this.endedBecause) return reject(this.endedBecause);
      const id = this.nextId++;
      const finish = (result: Result<M>) => {
        onResult?.(result);
        resolve(result);
      };
      this.pending.set(id, { resolve: finish, reject });
      this.write({ id, method, params });
    });
  }

  respond(id: RequestId, result: unknown): void {
    this.write({ id, result });
  }

  refuse(id: RequestId): void {
    this.write({ id, error: { code: METHOD_NOT_FOUND, message: "the VS Code extension cannot answer this" } });
  }

  /** Turns go on in the daemon. */
  close(): void {
    this.end("The connection to Threadkeep was closed.");
    this.process.kill();
  }

  private write(message: object): void {
    this.process.stdin.write(`${JSON.stringify(message)}\n`);
  }

  // Node's readline also splits at U+2028, which JSON leaves unescaped.
  private read(text: string): void {
    const lines = text.split("\n");
    lines[0] = this.unfinishedLine + lines[0];
    this.unfinishedLine = lines.pop() ?? "";
    for (const line of lines) {
      if (this.endedBecause) return;
      let message: Incoming;
      try {
        message = JSON.parse(line);
      } catch {
        this.lose(`This is not Threadkeep's protocol: ${line.slice(0, 200)}`);
        this.process.kill();
        return;
      }
      this.handle(message);
    }
  }

  private handle(message: Incoming): void {
    if (message.method === undefined) {
      const call = this.pending.get(message.id);
      this.pending.delete(message.id);
      if (message.error) call?.reject(new Error(message.error.message));
      else call?.resolve(message.result);
    } else if (message.id === undefined) {
      this.listener.notification(message);
    } else {
      this.listener.request(message.id, message);
    }
  }

  private lose(reason: string): void {
    if (this.endedBecause) return;
    this.end(reason);
    this.listener.closed();
  }

  private end(reason: string): void {
    this.endedBecause ??= new Error(reason);
    for (const call of this.pending.values()) call.reject(this.endedBecause);
    this.pending.clear();
  }
}
