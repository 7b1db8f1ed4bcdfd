// Runs one turn with the TypeScript SDK as the JSON argument describes, and prints the events that it yields.

import { Codex, type CodexOptions, type Input, type ThreadOptions } from "@openai/codex-sdk";

interface Plan {
  codex: CodexOptions;
  thread?: ThreadOptions;
  resume?: string;
  input: Input;
  outputSchema?: unknown;
  abortOn?: string;
}

const plan: Plan = JSON.parse(process.argv[2]);
const codex = new Codex(plan.codex);
const thread = plan.resume ? codex.resumeThread(plan.resume, plan.thread) : codex.startThread(plan.thread);
const abort = new AbortController();
const { events } = await thread.runStreamed(plan.input, { outputSchema: plan.outputSchema, signal: abort.signal });
for await (const event of events) {
  console.log(JSON.stringify(event));
  if (event.type === plan.abortOn) abort.abort();
}
