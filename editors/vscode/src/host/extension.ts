// The extension's entry point, which joins its parts.

import { join } from "node:path";
import * as vscode from "vscode";
import type { Command } from "../shared/bridge";
import type { UserInput } from "../shared/protocol";
import { Account } from "./account";
import { createActions, type RunCommand, submit } from "./actions";
import { alertToQuestions } from "./alerts";
import { createCommands } from "./commands";
import { Daemon } from "./daemon";
import { Documents } from "./documents";
import { fileParts, problemsHere, problemsPart, quickFix, selectionParts } from "./editor-context";
import { Memory } from "./memory";
import { showError } from "./messages";
import { Findings } from "./review";
import { Sessions } from "./sessions";
import { ThreadList } from "./thread-list";
import { warnOfChangesUnderEditors } from "./unsaved";
import { Views } from "./views";

export function activate(context: vscode.ExtensionContext): void {
  const daemon = new Daemon(context.extension.packageJSON.version);
  const sessions = new Sessions(daemon);
  const services = {
    daemon,
    sessions,
    account: new Account(daemon),
    documents: new Documents(),
    findings: new Findings(sessions),
    list: new ThreadList(daemon),
    memory: new Memory(join(context.globalStorageUri.fsPath, "memory")),
  };
  const run: RunCommand = async (command, view, argument) => {
    await commands[command](view, argument);
  };
  const views: Views = new Views(services, context.extensionUri, (view) => createActions(services, view, run));
  const commands = createCommands(services, views, context.extensionUri);
  alertToQuestions(services.list, views);
  warnOfChangesUnderEditors(daemon);

  function register<Args extends unknown[]>(name: string, handler: (...args: Args) => Promise<unknown>): void {
    const guarded = (...args: Args) => handler(...args).then(() => {}, showError);
    context.subscriptions.push(vscode.commands.registerCommand(`threadkeep.${name}`, guarded));
  }

  for (const command of Object.keys(commands) as Command[]) {
    // The list's menu passes the thread that was clicked.
    register(command, async (clicked?: unknown) => {
      const isAboutIt = typeof clicked === "string" && !["new", "worktree", "resume"].includes(command);
      await run(command, isAboutIt ? await views.show(clicked) : views.current);
    });
  }
  async function attach(parts: UserInput[]): Promise<void> {
    const view = await views.withComposer();
    view.attach(parts);
    await view.focus();
  }
  register("open", (threadId: string) => views.show(threadId));
  register("focus", () => views.current.focus());
  register("addSelection", async () => attach(selectionParts()));
  register("addFile", async (clicked?: vscode.Uri, selected?: unknown) => {
    const uri = clicked ?? vscode.window.activeTextEditor?.document.uri;
    if (!uri) throw new Error("Open a file first.");
    await attach(fileParts(Array.isArray(selected) ? selected : [uri]));
  });
  register("addProblem", async () => {
    const { document, problems } = problemsHere();
    await attach([problemsPart(document, problems)]);
  });
  register("fix", async ({ document, problems } = problemsHere()) => {
    const part = problemsPart(document, problems);
    const view = await views.withComposer();
    await view.focus();
    await submit(await view.ensureSession(), [{ type: "text", text: "Fix this." }, part], "afterTurn");
  });
  register("dismissFinding", async (finding: vscode.CommentThread) => finding.dispose());

  context.subscriptions.push(
    daemon,
    services.list,
    services.findings,
    services.documents.register(),
    views.register(),
    vscode.languages.registerCodeActionsProvider({ scheme: "file" }, quickFix, {
      providedCodeActionKinds: [vscode.CodeActionKind.QuickFix],
    }),
    vscode.workspace.onDidGrantWorkspaceTrust(() => daemon.connect()),
    vscode.workspace.onDidChangeWorkspaceFolders(() => daemon.connect()),
    vscode.workspace.onDidChangeConfiguration(
      (change) => change.affectsConfiguration("threadkeep") && daemon.connect(),
    ),
    vscode.workspace.onDidSaveTextDocument(({ fileName }) => {
      if (!fileName.endsWith("config.toml")) return;
      if (daemon.problem) void daemon.connect();
      else services.account.refresh();
    }),
  );
  void daemon.connect();
}
