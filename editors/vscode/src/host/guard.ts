// Reading what the guard has disabled, and putting it back.

import * as vscode from "vscode";
import { plural, reveal, shortPath } from "../shared/words";
import type { Daemon } from "./daemon";
import type { Documents } from "./documents";
import { confirmBeside, inform } from "./messages";

export async function guard(daemon: Daemon, documents: Documents, cwd: string, words?: string): Promise<void> {
  const given = /^restore\s+(\S+)$/.exec(words ?? "")?.[1];
  if (words && !given) throw new Error("The command is /guard or /guard restore ID.");
  const id = given ?? (await choose(daemon, documents, cwd));
  if (!id) return;
  const { files } = (await daemon.call("guard/restore", { id })).restored;
  void inform(`Put back ${names(files, cwd)}.`);
}

/** The id of the files that the user has read and wants back. */
async function choose(daemon: Daemon, documents: Documents, cwd: string): Promise<string | undefined> {
  const { data } = await daemon.call("guard/list", {});
  if (data.length === 0) return void inform("The guard has disabled nothing.");
  const choices = data.map(({ id, at, files }) => ({
    label: names(files, cwd),
    detail: reveal(`${[...new Set(files.map((file) => file.description))].join(", ")} · ${id}`),
    description: new Date(at * 1000).toLocaleString(),
    id,
    files,
  }));
  const options = { title: "Disabled by the guard", placeHolder: "Choose one to read it, and then to put it back" };
  const chosen = await vscode.window.showQuickPick(choices, { ...options, matchOnDetail: true });
  if (!chosen) return undefined;
  await documents.showDisabled(chosen.files);
  const question = `Put back ${plural(chosen.files.length, "file")}? Such a file can run outside the sandbox.`;
  return (await confirmBeside(question, "Put back")) ? chosen.id : undefined;
}

function names(files: { path: string }[], cwd: string): string {
  return reveal(files.map(({ path }) => shortPath(path, cwd)).join(", "));
}
