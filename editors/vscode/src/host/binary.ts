// Finding the `threadkeep` program. Nothing in a workspace has a say in it.

import { accessSync, constants, statSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, isAbsolute, join } from "node:path";
import * as vscode from "vscode";

/** Throws if there is none. */
export function findBinary(): string {
  // Only the user's own value counts.
  const configured = vscode.workspace.getConfiguration("threadkeep").inspect<string>("path")?.globalValue?.trim();
  if (configured) {
    const path = configured.replace(/^~(?=\/)/, homedir());
    if (isAbsolute(path) && isProgram(path)) return path;
    throw new Error(`The setting threadkeep.path is ${configured}, which is not the full path of a program.`);
  }
  // An editor that was started from the desktop often lacks the last two. A relative entry would mean the workspace.
  const folders = [
    ...(process.env.PATH ?? "").split(delimiter).filter(isAbsolute),
    join(homedir(), ".cargo", "bin"),
    join(homedir(), ".local", "bin"),
  ];
  const found = folders.map((folder) => join(folder, "threadkeep")).find(isProgram);
  if (!found) throw new Error("There is no threadkeep on the PATH, in ~/.cargo/bin or in ~/.local/bin.");
  return found;
}

export async function locateBinary(): Promise<void> {
  const [chosen] = (await vscode.window.showOpenDialog({ title: "Where is threadkeep?", openLabel: "Use" })) ?? [];
  if (!chosen) return;
  await vscode.workspace
    .getConfiguration("threadkeep")
    .update("path", chosen.fsPath, vscode.ConfigurationTarget.Global);
}

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}
