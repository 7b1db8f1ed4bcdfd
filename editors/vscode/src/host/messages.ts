// VS Code's notifications and dialogs, made safe for text that a model or a file wrote.

import * as vscode from "vscode";
import { errorText } from "../shared/words";

export const MAX_LISTED = 15;

/** A notification makes a link of `[label](command:…)`, and has no way to escape one. */
export function plain(text: string): string {
  return text.replaceAll("](", "] (");
}

export function showError(error: unknown): void {
  void vscode.window.showErrorMessage(plain(errorText(error)));
}

export async function inform<Button extends string>(text: string, ...buttons: Button[]): Promise<Button | undefined> {
  return vscode.window.showInformationMessage(plain(text), ...buttons);
}

export async function warn<Button extends string>(text: string, ...buttons: Button[]): Promise<Button | undefined> {
  return vscode.window.showWarningMessage(plain(text), ...buttons);
}

/** A dialog, with a line for each of the first `details`. */
export async function confirm<Button extends string>(
  question: string,
  details: string[],
  ...buttons: Button[]
): Promise<Button | undefined> {
  const rest = details.length > MAX_LISTED ? [`and ${details.length - MAX_LISTED} more`] : [];
  const detail = plain([...details.slice(0, MAX_LISTED), ...rest].join("\n"));
  return vscode.window.showWarningMessage(plain(question), { modal: true, detail }, ...buttons);
}

/** A question about what an editor shows. A dialog would keep the user from reading, and a notification would fade. */
export async function confirmBeside(question: string, button: string): Promise<boolean> {
  return (await vscode.window.showQuickPick(["Not now", button], { title: question, ignoreFocusOut: true })) === button;
}
