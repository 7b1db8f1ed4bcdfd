// Showing files, diffs and output in VS Code's own editors.

import { readFile, readlink } from "node:fs/promises";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { applyPatch, reversePatch, type StructuredPatch } from "diff";
import * as vscode from "vscode";
import { parseLocation } from "../shared/locations";
import type { DisabledFile } from "../shared/protocol";
import { isFile } from "./message";

const SCHEME = "threadkeep";
/** Past this many characters, the oldest texts are let go. */
const MAX_KEPT = 64 << 20;

/** A patch that applies to a file as it is on disk now. */
export interface DiskPatch {
  path: string;
  patch: StructuredPatch;
}

/** Read-only texts that are in no file. */
export class Documents implements vscode.TextDocumentContentProvider {
  private readonly texts = new Map<string, string>();
  private size = 0;

  register(): vscode.Disposable {
    return vscode.workspace.registerTextDocumentContentProvider(SCHEME, this);
  }

  provideTextDocumentContent(uri: vscode.Uri): string {
    return this.texts.get(uri.query) ?? "This text is no longer kept. Open it again from the conversation.";
  }

  async show(name: string, text: string): Promise<void> {
    await vscode.window.showTextDocument(this.add(`/${name}`, text));
  }

  /** The patches lead to the `past` or the `future` of the files. The other side is the file itself, to be edited. */
  async showChanges(title: string, patches: DiskPatch[], leadTo: "past" | "future"): Promise<void> {
    const entries = await Promise.all(
      patches.map(async ({ path, patch }) => {
        const [now, then] = await this.sides(path, patch);
        return [vscode.Uri.file(path), ...(leadTo === "past" ? [then, now] : [now, then])];
      }),
    );
    await vscode.commands.executeCommand("vscode.changes", title, entries);
  }

  /** What putting these files back would change. */
  async showDisabled(files: DisabledFile[]): Promise<void> {
    const side = async (path: string) => {
      const target = await readlink(path).catch(() => undefined);
      if (target !== undefined) return this.add(path, `A link to ${target}`);
      return isFile(path) ? vscode.Uri.file(path) : undefined;
    };
    const entries = await Promise.all(
      files.map(async ({ path, keptAt, description }) => [
        vscode.Uri.file(path),
        await side(path),
        (await side(keptAt)) ?? this.add(path, `It cannot be shown: ${description}, kept at ${keptAt}`),
      ]),
    );
    await vscode.commands.executeCommand("vscode.changes", "Disabled by the guard", entries);
  }

  /** A side is undefined where the file does not exist. */
  private async sides(path: string, patch: StructuredPatch): Promise<(vscode.Uri | undefined)[]> {
    const current = await readFile(path, "utf8").catch(() => undefined);
    const file = current === undefined ? undefined : vscode.Uri.file(path);
    if (patch.isDelete) return [file ?? this.add(path, newLines(reversePatch(patch))), undefined];
    if (patch.hunks.length === 0) {
      const note = "No difference can be shown: the file is empty, binary or very large, or only its mode changed.";
      return [undefined, this.add(`${path}.txt`, note)];
    }
    const patched = patch.isCreate && file ? false : applyPatch(current ?? "", patch);
    if (patched !== false) return [file, this.add(path, patched)];
    // The file has changed since, or the diff masks a secret in it, so only the hunks are known.
    return [this.add(path, newLines(reversePatch(patch))), this.add(path, newLines(patch))];
  }

  private add(path: string, text: string): vscode.Uri {
    for (const [key, old] of this.texts) {
      if (this.size <= MAX_KEPT) break;
      this.texts.delete(key);
      this.size -= old.length;
    }
    const query = crypto.randomUUID();
    this.texts.set(query, text);
    this.size += text.length;
    return vscode.Uri.from({ scheme: SCHEME, path, query });
  }
}

function newLines({ hunks }: StructuredPatch): string {
  const text = (lines: string[]) => lines.flatMap((line) => (/^[+ ]/.test(line) ? [`${line.slice(1)}\n`] : []));
  return hunks.map(({ lines }) => text(lines).join("")).join("⋯\n");
}

/** Opens `path:line`. A model often gives only the end of a path, which is then searched for. */
export async function openLocation(text: string, cwd: string): Promise<void> {
  const { path, line, column } = parseLocation(text);
  const exact = resolve(cwd, path.replace(/^~(?=\/)/, homedir()));
  const [uri] = isFile(exact)
    ? [vscode.Uri.file(exact)]
    : await vscode.workspace.findFiles(new vscode.RelativePattern(cwd, `**/${path}`), "**/node_modules/**", 1);
  if (!uri) throw new Error(`There is no file ${path} in ${cwd}.`);
  const position = new vscode.Position(Math.max(0, (line ?? 1) - 1), Math.max(0, (column ?? 1) - 1));
  const selection = line === undefined ? undefined : new vscode.Range(position, position);
  await vscode.commands.executeCommand("vscode.open", uri, { selection });
}
