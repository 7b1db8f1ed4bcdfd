// The commands that say how things stand.

import * as vscode from "vscode";
import type { UsageRow } from "../shared/protocol";
import { isActive, needsAnswer, oneLine, permissions, plural, reveal, shortPath, title } from "../shared/words";
import type { Daemon } from "./daemon";
import { inform } from "./messages";
import type { Session } from "./session";
import type { View } from "./view";

interface Row extends vscode.QuickPickItem {
  /** What choosing it does. */
  run?(): unknown;
}

export async function showStatus({ daemon, id, cwd, state, instructionSources }: Session): Promise<void> {
  const { thread, settings, goal } = state;
  const { sandboxLevel, sandboxNote } = await daemon.call("daemon/status", {});
  const accounts = (await daemon.call("account/list", {})).data;
  const account = accounts.find(({ modelProvider }) => modelProvider === settings.provider)?.account;
  const rows = facts({
    Thread: thread.name ? `${thread.name} (${id})` : id,
    Directory: cwd,
    "Worktree of": thread.worktree?.project,
    Model: `${settings.model}, from ${settings.provider}`,
    Account: account && (account.type === "apiKey" ? "API key" : `ChatGPT ${account.email ?? ""}`),
    Permissions: permissions(settings) + (settings.mode === "plan" ? ", in plan mode" : ""),
    Sandbox: sandboxNote ? `${sandboxLevel}: ${sandboxNote}` : sandboxLevel,
    Instructions: instructionSources.map((path) => shortPath(path, cwd)).join(", "),
    Goal: goal?.objective,
  });
  await show("Status", [...rows, ...(await limits(daemon, settings.provider))]);
}

export async function showUsage(daemon: Daemon, session: Session | undefined): Promise<void> {
  const thread = session && (await daemon.call("usage/read", { groupBy: "model", threadId: session.id }));
  const today = await daemon.call("usage/read", { groupBy: "model", since: new Date().setHours(0, 0, 0, 0) / 1000 });
  const breaks = thread?.prefixBreaks.toSorted((a, b) => b.at - a.at) ?? [];
  const rows = [
    ...(thread?.rows ?? []).map((row) => spending("This thread", row)),
    ...today.rows.map((row) => spending("All today", row)),
    ...facts({ "Cache restarts": breaks[0] && `${breaks.length}, the last because ${breaks[0].cause}` }),
    ...(await limits(daemon, session?.state.settings.provider)),
  ];
  if (rows.length === 0) return void inform("No request has been made today.");
  await show("Usage", rows);
}

export async function showWork(daemon: Daemon, view: View): Promise<void> {
  const rows = (await daemon.call("daemon/ps", {})).data.flatMap(({ thread, jobs, totalTokens }): Row[] => {
    const run = () => view.open(thread.id);
    const unasked = thread.waiting ? "waiting" : isActive(thread) ? "running" : "idle";
    return [
      {
        label: `$(${thread.parentThreadId ? "hubot" : "comment"}) ${title(thread)}`,
        description: `${needsAnswer(thread) ? "waits for you" : unasked} · ${plural(totalTokens, "token")}`,
        run,
      },
      ...jobs.map(({ processId, command, ports = [] }) => ({
        label: `$(terminal) Job ${processId}`,
        description: ports.map((port) => `localhost:${port}`).join(", "),
        detail: reveal(oneLine(command, 200)),
        run,
      })),
    ];
  });
  if (rows.length === 0) return void inform("Nothing runs.");
  await show("At work", rows, "Choose one to open its thread");
}

export async function showSkills(daemon: Daemon, view: View): Promise<void> {
  const open = (path: string) => vscode.window.showTextDocument(vscode.Uri.file(path));
  async function use(name: string): Promise<void> {
    view.addToDraft(`$${name} `);
    await view.focus();
  }
  const { data } = await daemon.call("skills/list", { cwds: [view.cwd] });
  const rows = data.flatMap(({ skills, errors }): Row[] => [
    ...skills.map(({ name, description, enabled, path }) => ({
      label: `$${name}`,
      description: enabled ? undefined : "disabled",
      detail: oneLine(description, 200),
      run: () => (enabled ? use(name) : open(path)),
    })),
    ...errors.map(({ path, message }) => ({
      label: shortPath(path, view.cwd),
      description: "skipped",
      detail: message,
      run: () => open(path),
    })),
  ]);
  if (rows.length === 0) return void inform("There are no skills. One is a folder with a SKILL.md in .agents/skills.");
  await show("Skills", rows, "Choose one to use it, or to mend one that was skipped");
}

async function show(title: string, rows: Row[], placeHolder = "Choose a line to copy it"): Promise<void> {
  await (await vscode.window.showQuickPick(rows, { title, placeHolder, matchOnDescription: true }))?.run?.();
}

function facts(values: Record<string, string | null | undefined>): Row[] {
  return Object.entries(values).flatMap(([label, value]) => (value ? [fact(label, value)] : []));
}

function fact(label: string, description: string): Row {
  return { label, description, run: () => vscode.env.clipboard.writeText(description) };
}

function spending(scope: string, row: UsageRow): Row {
  const cached = Math.floor((100 * row.cachedInputTokens) / Math.max(row.inputTokens, 1));
  const [input, output] = [row.inputTokens, row.outputTokens].map((count) => count.toLocaleString("en"));
  const amount = row.cost?.toFixed(2);
  const cost = row.usesListPrices ? `, about $${amount} at list prices` : `, cost ${amount}`;
  return fact(`${scope}, ${row.key}`, `${input} in (${cached}% cached), ${output} out${row.cost ? cost : ""}`);
}

async function limits(daemon: Daemon, modelProvider: string | undefined): Promise<Row[]> {
  const { primary, secondary } = (await daemon.call("account/rateLimits/read", { modelProvider })).rateLimits;
  return [primary, secondary].flatMap((limit) => {
    if (!limit) return [];
    const hours = Math.floor((limit.windowDurationMins ?? 0) / 60);
    const span = hours >= 24 ? `${Math.floor(hours / 24)}-day` : `${hours}-hour`;
    const reset = limit.resetsAt ? `, resets ${new Date(limit.resetsAt * 1000).toLocaleString()}` : "";
    return [fact(`${hours > 0 ? span : "Rate"} limit`, `${limit.usedPercent}% used${reset}`)];
  });
}
