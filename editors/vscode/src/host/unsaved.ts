// Files whose latest text is only in an editor. The agent works on the disk, so the user and the model are told.

import { resolve } from "node:path";
import * as vscode from "vscode";
import { parseDiff } from "../shared/diffs";
import type { AdditionalContextEntry } from "../shared/protocol";
import { shortPath } from "../shared/words";
import type { Daemon } from "./daemon";
import { confirm, warn } from "./messages";

function unsavedDocuments(): vscode.TextDocument[] {
  return vscode.workspace.textDocuments.filter((document) => document.isDirty && document.uri.scheme === "file");
}

/** Their paths from `folder`. */
export function unsavedIn(folder: string): string[] {
  const paths = unsavedDocuments().map((document) => document.fileName);
  return paths.filter((path) => path.startsWith(`${folder}/`)).map((path) => shortPath(path, folder));
}

/** Names the unsaved files for the model. It gets the text of only those that the user has pointed it to. */
export function unsavedContext(folder: string, mentioned: string[]): Record<string, AdditionalContextEntry> {
  const context: Record<string, AdditionalContextEntry> = {};
  const names = unsavedIn(folder);
  if (names.length > 0) {
    const value = `These files have unsaved changes in the user's editor, which the disk lacks:\n${names.join("\n")}`;
    context.unsaved_files = { kind: "untrusted", value };
  }
  const wanted = unsavedDocuments().filter((document) => mentioned.includes(document.fileName));
  for (const [index, document] of wanted.entries()) {
    const value = `${shortPath(document.fileName, folder)}, as it is in the editor:\n${document.getText()}`;
    context[`unsaved_text_${index + 1}`] = { kind: "untrusted", value };
  }
  return context;
}

/** Whether these files may be written: none has unsaved changes, or the user has just saved them. */
export async function saveFirst(paths: string[]): Promise<boolean> {
  const documents = unsavedDocuments().filter((document) => paths.includes(document.fileName));
  if (documents.length === 0) return true;
  const names = documents.map((document) => vscode.workspace.asRelativePath(document.uri));
  if (!(await confirm("Save these files first?", names, "Save"))) return false;
  return (await Promise.all(documents.map((document) => document.save()))).every(Boolean);
}

/** VS Code keeps an unsaved text when its file changes, but says nothing until the next save. */
export function warnOfChangesUnderEditors(daemon: Daemon): void {
  const warnedInTurn = new WeakMap<vscode.TextDocument, string>();
  daemon.onNotification(async ({ method, params }) => {
    if (method !== "turn/diff/updated" || unsavedDocuments().length === 0) return;
    // It may be a sub-agent, which no session follows.
    const { cwd } = (await daemon.call("thread/read", { threadId: params.threadId })).thread;
    const changed = parseDiff(params.diff).map(({ path }) => resolve(cwd, path));
    const isNews = (document: vscode.TextDocument) =>
      changed.includes(document.fileName) && warnedInTurn.get(document) !== params.turnId;
    const tell = async (document: vscode.TextDocument) => {
      warnedInTurn.set(document, params.turnId);
      const name = shortPath(document.fileName, cwd);
      if (await warn(`The agent changed ${name} on disk. Your unsaved changes to it are kept.`, "Compare")) {
        await vscode.commands.executeCommand("workbench.files.action.compareWithSaved", document.uri);
      }
    };
    await Promise.all(unsavedDocuments().filter(isNews).map(tell));
  });
}
