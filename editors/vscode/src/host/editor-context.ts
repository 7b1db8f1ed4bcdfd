// Bringing a selection, a file or a diagnostic from the editor to the composer.

import * as vscode from "vscode";
import type { UserInput } from "../shared/protocol";
import { oneLine } from "../shared/words";

const LINES_AROUND_A_PROBLEM = 3;

/** The selected lines, or the whole file if nothing is selected. */
export function selectionParts(): UserInput[] {
  const editor = vscode.window.activeTextEditor;
  if (!editor) throw new Error("Open a file first.");
  const { document } = editor;
  const selections = editor.selections.filter((selection) => !selection.isEmpty);
  if (selections.length === 0) return fileParts([document.uri]);
  return selections.map((range) => {
    const place = placeOf(document, range);
    return attachment(place, `${place}${unsavedMark(document)}\n${fenced(document, range)}`);
  });
}

export function fileParts(uris: vscode.Uri[]): UserInput[] {
  return uris.map((uri) => {
    const name = nameOf(uri);
    const document = vscode.workspace.textDocuments.find((open) => open.uri.toString() === uri.toString());
    if (uri.scheme !== "file" && document) return attachment(name, `${name}\n${fenced(document)}`);
    if (/\.(png|jpe?g|gif|webp)$/i.test(name)) return { type: "localImage", path: uri.fsPath };
    return { type: "mention", name, path: uri.fsPath };
  });
}

/** The problems at the cursor, or else all those of the file. */
export function problemsHere(): { document: vscode.TextDocument; problems: vscode.Diagnostic[] } {
  const editor = vscode.window.activeTextEditor;
  const all = editor ? vscode.languages.getDiagnostics(editor.document.uri).filter(isProblem) : [];
  if (!editor || all.length === 0) throw new Error("The open file has no errors or warnings.");
  const atCursor = all.filter(({ range }) => range.intersection(editor.selection));
  return { document: editor.document, problems: atCursor.length > 0 ? atCursor : all };
}

export function problemsPart(document: vscode.TextDocument, problems: vscode.Diagnostic[]): UserInput {
  const texts = problems.map(({ range, message, severity, source }) => {
    const first = Math.max(0, range.start.line - LINES_AROUND_A_PROBLEM);
    const around = document.validateRange(new vscode.Range(first, 0, range.end.line + LINES_AROUND_A_PROBLEM + 1, 0));
    const kind = [source, vscode.DiagnosticSeverity[severity].toLowerCase()].filter(Boolean).join(" ");
    return `${placeOf(document, range)}${unsavedMark(document)}: ${kind}: ${message}\n${fenced(document, around)}`;
  });
  const [only] = problems;
  const name =
    only && problems.length === 1
      ? `${placeOf(document, only.range)} ${oneLine(only.message, 60)}`
      : `${problems.length} problems in ${nameOf(document.uri)}`;
  return attachment(name, texts.join("\n\n"));
}

export const quickFix: vscode.CodeActionProvider = {
  provideCodeActions(document, _range, { diagnostics }) {
    const problems = diagnostics.filter(isProblem);
    if (problems.length === 0) return [];
    const action = new vscode.CodeAction("Fix with Threadkeep", vscode.CodeActionKind.QuickFix);
    action.diagnostics = problems;
    action.command = { title: action.title, command: "threadkeep.fix", arguments: [{ document, problems }] };
    return [action];
  },
};

function isProblem({ severity }: vscode.Diagnostic): boolean {
  return severity <= vscode.DiagnosticSeverity.Warning;
}

/** Clients show the name in place of the text. */
function attachment(name: string, text: string): UserInput {
  const byteRange = { start: 0, end: Buffer.byteLength(text) };
  return { type: "text", text, text_elements: [{ byteRange, placeholder: name }] };
}

/** With several folders open, a relative path could mean any of them. */
function nameOf(uri: vscode.Uri): string {
  return vscode.workspace.workspaceFolders?.length === 1 ? vscode.workspace.asRelativePath(uri) : uri.fsPath;
}

function placeOf(document: vscode.TextDocument, { start, end }: vscode.Range): string {
  // A selection of whole lines ends at the start of the next.
  const last = end.character === 0 ? end.line - 1 : end.line;
  return `${nameOf(document.uri)}:${start.line + 1}${last > start.line ? `-${last + 1}` : ""}`;
}

function unsavedMark(document: vscode.TextDocument): string {
  return document.isDirty ? " (unsaved)" : "";
}

function fenced(document: vscode.TextDocument, range?: vscode.Range): string {
  const code = document.getText(range).trimEnd();
  const longest = (code.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${fence}${document.languageId}\n${code}\n${fence}`;
}
