// Whether a new thread could run, and signing in.

import * as vscode from "vscode";
import type { Problem } from "../shared/bridge";
import type { Settings } from "../shared/conversation";
import type { AskForApproval, SandboxMode } from "../shared/protocol";
import { errorText } from "../shared/words";
import { coalesce } from "./coalesce";
import type { Daemon } from "./daemon";
import { inform } from "./messages";
import { PROBLEMS } from "./problems";

/** The keys of `config/read` that the composer shows before there is a thread. */
interface Config {
  model?: string | null;
  model_reasoning_effort?: string | null;
  sandbox_mode?: SandboxMode | null;
  approval_policy?: AskForApproval | null;
}

const SANDBOXES = {
  "read-only": "readOnly",
  "workspace-write": "workspaceWrite",
  "danger-full-access": "dangerFullAccess",
} as const;

export class Account {
  private readonly changes = new vscode.EventEmitter<void>();
  readonly onDidChange = this.changes.event;
  problem: Problem | null = null;
  defaults: Settings | null = null;

  constructor(private readonly daemon: Daemon) {
    daemon.onDidChange(this.refresh);
    daemon.onNotification(({ method }) => method === "account/updated" && this.refresh());
  }

  readonly refresh = coalesce(async () => {
    if (!this.daemon.isConnected) return;
    try {
      this.problem = await this.read();
    } catch (error) {
      this.problem = this.daemon.isConnected ? PROBLEMS.badSettings(errorText(error)) : null;
    }
    this.changes.fire();
  });

  async login(): Promise<void> {
    const ways = [
      { label: "Sign in with ChatGPT", run: () => this.loginWithChatGpt() },
      { label: "Use an API key", run: () => this.loginWithKey() },
    ];
    await (await vscode.window.showQuickPick(ways, { title: "Sign in" }))?.run();
  }

  async loginWithKey(): Promise<void> {
    const { data } = await this.daemon.call("account/list", {});
    const providers = data
      .filter((provider) => provider.keyVariable)
      .map(({ name, modelProvider, account }) => ({
        label: name,
        description: account ? "signed in" : undefined,
        modelProvider,
      }));
    const provider = await vscode.window.showQuickPick(providers, { title: "Whose key is it?" });
    if (!provider) return;
    const apiKey = await vscode.window.showInputBox({
      title: `API key for ${provider.label}`,
      prompt: "It is stored in Threadkeep's home, where the sandbox hides it from the agent.",
      password: true,
      ignoreFocusOut: true,
    });
    if (!apiKey) return;
    await this.daemon.call("account/login/start", { type: "apiKey", apiKey, modelProvider: provider.modelProvider });
  }

  async loginWithChatGpt(): Promise<void> {
    const login = await this.daemon.call("account/login/start", { type: "chatgpt" });
    if (login.type === "chatgpt") await finishInBrowser(this.daemon, login.loginId, login.authUrl);
  }

  async logout(): Promise<void> {
    const { modelProvider, removed, warning } = await this.daemon.call("account/logout", {});
    void inform(warning ?? (removed ? `Signed out of ${modelProvider}.` : `No login is stored for ${modelProvider}.`));
  }

  private async read(): Promise<Problem | null> {
    const [{ config }, { account, requiresOpenaiAuth, modelProvider }, accounts] = await Promise.all([
      this.daemon.call("config/read", {}),
      this.daemon.call("account/read", {}),
      this.daemon.call("account/list", {}),
    ]);
    const { model, model_reasoning_effort, sandbox_mode, approval_policy } = config as Config;
    this.defaults = {
      model: model ?? "Default model",
      provider: modelProvider ?? "",
      effort: model_reasoning_effort ?? null,
      sandbox: SANDBOXES[sandbox_mode ?? "workspace-write"],
      approvals: approval_policy ?? "on-request",
      mode: "default",
    };
    if (account) return null;
    if (requiresOpenaiAuth) return PROBLEMS.noAccount;
    const provider = accounts.data.find((provider) => provider.modelProvider === modelProvider);
    return provider?.keyVariable ? PROBLEMS.noKey(provider.name, provider.keyVariable) : null;
  }
}

/** Opens a sign-in's page and waits for its end. A browser on another machine cannot report that, so it can be pasted. */
export async function finishInBrowser(daemon: Daemon, loginId: string, url: string): Promise<void> {
  const ended = new vscode.CancellationTokenSource();
  let failure: string | undefined;
  const listener = daemon.onNotification(({ method, params }) => {
    if (method !== "account/login/completed" && method !== "mcpServer/oauthLogin/completed") return;
    if (params.loginId !== loginId) return;
    if (!params.success) failure = params.error ?? "The sign-in failed.";
    ended.cancel();
  });
  try {
    // A `Uri` would encode the query's own addresses again, and `openExternal` passes a string on as it is.
    void vscode.env.openExternal(url as unknown as vscode.Uri);
    const redirectUrl = await vscode.window.showInputBox(
      {
        title: "Finish signing in with your browser",
        prompt: "If it ends at a page that does not load, paste that page's address here.",
        ignoreFocusOut: true,
      },
      ended.token,
    );
    if (failure) throw new Error(failure);
    if (redirectUrl) await daemon.call("account/login/redirect", { loginId, redirectUrl });
    else if (!ended.token.isCancellationRequested) await daemon.call("account/login/cancel", { loginId });
  } finally {
    listener.dispose();
  }
}
