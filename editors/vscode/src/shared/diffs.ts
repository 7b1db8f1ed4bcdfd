// Reading the daemon's diffs.

import { parsePatch, type StructuredPatch } from "diff";
import type { FileUpdateChange } from "./protocol";

/** How much a diff changes one file. */
export interface FileSummary {
  path: string;
  added: number;
  removed: number;
}

/** One file of a diff in git's format. Its path is as the diff has it. */
export interface FilePatch {
  path: string;
  patch: StructuredPatch;
}

export function parseDiff(diff: string): FilePatch[] {
  return parsePatch(diff).flatMap((patch) => {
    const name = patch.newFileName === "/dev/null" ? patch.oldFileName : patch.newFileName;
    return name ? [{ path: name.replace(/^[ab]\//, ""), patch }] : [];
  });
}

export function count(lines: string[]): Omit<FileSummary, "path"> {
  const starting = (sign: string) => lines.filter((line) => line.startsWith(sign)).length;
  return { added: starting("+"), removed: starting("-") };
}

/** A change as the lines of unified hunks. The protocol gives an added or a deleted file as plain text. */
export function hunkLines({ kind, diff }: FileUpdateChange): string[] {
  const lines = diff === "" ? [] : diff.replace(/\n$/, "").split("\n");
  const sign = { add: "+", delete: "-", update: "" }[kind.type];
  return lines.map((line) => sign + line);
}
