// A whole client: it starts or resumes a thread, streams the answer and asks for approvals.
// Usage: node client.js PROMPT [THREAD_ID]

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import type { ClientRequest, ClientRequestResults, ServerNotification, ServerRequest } from "../schemas/threadkeep.js";

type Method = ClientRequest["method"];
type Params<M extends Method> = Extract<ClientRequest, { method: M }>["params"];
type Reply = { id: number; result?: unknown; error?: { message: string } };
type Message = Reply | (ServerRequest & { id: number }) | ServerNotification;

const server = spawn("threadkeep", ["app-server"], { stdio: ["pipe", "pipe", "inherit"] });
const keyboard = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const waiting = new Map<number, (reply: Reply) => void>();
let lastId = 0;

function send(message: object): void {
  server.stdin.write(`${JSON.stringify(message)}\n`);
}

async function request<M extends Method>(method: M, params: Params<M>): Promise<ClientRequestResults[M]> {
  const id = ++lastId;
  send({ id, method, params });
  const reply = await new Promise<Reply>((resolve) => waiting.set(id, resolve));
  waiting.delete(id);
  if (reply.error) throw new Error(reply.error.message);
  return reply.result as ClientRequestResults[M];
}

// The model chose this text, so its control characters must not reach the terminal.
function show(text: string): void {
  process.stdout.write(text.replace(/[^\P{Cc}\n\t]/gu, "\ufffd"));
}

async function approve(id: number, what: string): Promise<void> {
  show(`Allow ${what}? [y/N] `);
  const answer = await keyboard.next();
  send({ id, result: { decision: answer.value === "y" ? "accept" : "decline" } });
}

const changedFiles = new Map<string, string[]>();

async function receive(message: Message): Promise<void> {
  if (!("method" in message)) return waiting.get(message.id)?.(message);
  switch (message.method) {
    case "item/agentMessage/delta":
      return show(message.params.delta);
    case "item/started": {
      const { item } = message.params;
      if (item.type !== "fileChange") return;
      const paths = item.changes.map((change) => change.path);
      return void changedFiles.set(item.id, paths);
    }
    case "item/commandExecution/requestApproval":
      return approve(message.id, `${message.params.command}`);
    case "item/fileChange/requestApproval":
      return approve(message.id, `changes to ${changedFiles.get(message.params.itemId)}`);
    case "turn/completed": {
      const { status, error } = message.params.turn;
      show(`${error?.message ?? ""}\n`);
      return void process.exit(status === "completed" ? 0 : 1);
    }
    default:
      if ("id" in message) send({ id: message.id, error: { code: -32601, message: "not supported" } });
  }
}

createInterface({ input: server.stdout }).on("line", (line) => receive(JSON.parse(line)));
// The daemon has gone. The thread is kept, so run this again with its id.
server.on("close", () => process.exit(1));

const [text, threadId] = process.argv.slice(2);
await request("initialize", { clientInfo: { name: "example", version: "1" } });
const { thread } = await (threadId ? request("thread/resume", { threadId }) : request("thread/start", {}));
show(`Thread ${thread.id}, ${thread.turns.length} earlier turns\n`);
await request("turn/start", { threadId: thread.id, input: [{ type: "text", text }] });
