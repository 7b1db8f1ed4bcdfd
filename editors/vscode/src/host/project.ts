// What a project or the user's settings would run: its own settings and MCP servers.

import * as vscode from "vscode";
import { plural, shortPath } from "../shared/words";
import { finishInBrowser } from "./account";
import type { Daemon } from "./daemon";
import type { Documents } from "./documents";
import { inform } from "./messages";
import { askForTrust } from "./trust";

/** The contents that the user has been asked about in this window. */
const asked = new Set<string>();

/** Asks about a project's own settings, unless they need no trust or were declined before. */
export async function offerTrust(daemon: Daemon, documents: Documents, cwd: string): Promise<void> {
  const { needsTrust, hash } = await daemon.call("project/trust/read", { cwd });
  if (needsTrust && !asked.has(hash)) await reviewTrust(daemon, documents, cwd);
}

export async function reviewTrust(daemon: Daemon, documents: Documents, cwd: string): Promise<void> {
  const { project, needsTrust, hash, files } = await daemon.call("project/trust/read", { cwd });
  if (!needsTrust) return void inform("Nothing in this project waits for your trust.");
  asked.add(hash);
  const pending = files.filter((file) => file.leftOut.length > 0);
  const details = pending.map(({ path, leftOut }) => `${shortPath(path, project)}: ${leftOut.join(", ")}`);
  const question = "Trust this project's own settings? They can run programs and widen the sandbox.";
  const texts = pending.map(({ path, text }) => `# ${path}\n\n${text}`).join("\n\n");
  if (!(await askForTrust(documents, question, details, texts))) return;
  await daemon.call("project/trust/write", { cwd, trusted: true, expectedHash: hash });
}

export async function showMcpServers(daemon: Daemon, threadId: string | undefined): Promise<void> {
  const choices = daemon.call("mcpServerStatus/list", { threadId, detail: "toolsAndAuthOnly" }).then(({ data }) => [
    ...data.map(({ name, authStatus, runtimeStatus, tools, toolsError }) => {
      const needsLogin = authStatus === "notLoggedIn";
      const state = `${runtimeStatus ?? "configured"} · ${plural(Object.keys(tools).length, "tool")}`;
      return {
        label: name,
        description: needsLogin ? "Select to sign in" : state,
        detail: toolsError ?? undefined,
        async run(): Promise<void> {
          if (!needsLogin) return;
          const { loginId, authorizationUrl } = await daemon.call("mcpServer/oauth/login", { name, threadId });
          await finishInBrowser(daemon, loginId, authorizationUrl);
        },
      };
    }),
    {
      label: "$(refresh) Restart the servers",
      run: async (): Promise<void> => void (await daemon.call("config/mcpServer/reload", {})),
    },
  ]);
  await (await vscode.window.showQuickPick(choices, { title: "MCP servers" }))?.run();
}
