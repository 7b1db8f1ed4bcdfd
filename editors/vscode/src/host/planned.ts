import { resolve } from "node:path";
import { type FilePatch, parseDiff } from "../shared/diffs";
import type { ThreadRevertResponse } from "../shared/protocol";

/** What a dry run would do, with whole paths. Its diff's paths start at some folder, and its list has them whole. */
export function plannedPatches(folder: string, { diff, files }: ThreadRevertResponse): FilePatch[] {
  const paths = new Set(files.map(({ path }) => path));
  return parseDiff(diff).map(({ path: name, patch }) => {
    const usual = resolve(folder, name);
    const path = paths.has(usual) ? usual : files.find(({ path }) => path.endsWith(`/${name}`))?.path;
    return { path: path ?? usual, patch };
  });
}
