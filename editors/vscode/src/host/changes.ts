// What a thread did to files: looking at it, taking it back, and merging it from a worktree.

import { resolve } from "node:path";
import { parsePatch, reversePatch } from "diff";
import { type Question, runningTurn } from "../shared/conversation";
import { hunkLines } from "../shared/diffs";
import type { FileUpdateChange, PathProblem, ThreadRevertResponse } from "../shared/protocol";
import { plural, shortPath, shortTitle } from "../shared/words";
import type { DiskPatch, Documents } from "./documents";
import { confirm, confirmBeside, inform, showError, warn } from "./messages";
import { plannedPatches } from "./planned";
import type { Session } from "./session";
import { saveFirst } from "./unsaved";

/** Undo, redo and merge all answer in one shape, and all can be tried first. */
type Operation = (options: { dryRun?: boolean; force?: boolean }) => Promise<ThreadRevertResponse>;

/** What a turn and those after it changed, or only one file of that. */
export async function openChanges(documents: Documents, session: Session, turnId: string, only?: string) {
  let patches: DiskPatch[];
  if (session.liveDiff?.turnId === turnId) {
    patches = session.liveDiff.files.map(({ path, patch }) => ({
      path: resolve(session.cwd, path),
      patch: reversePatch(patch),
    }));
  } else {
    const plan = await revert(session, turnId)({ dryRun: true });
    if (plan.conflicts.length > 0) void warn(`Some changes may be missing. ${problems(session, plan.conflicts)[0]}`);
    patches = session.withoutAgentsWorktrees(plannedPatches(session.cwd, plan));
  }
  if (only) patches = patches.filter(({ path }) => path === resolve(session.cwd, only));
  if (patches.length === 0) return void inform("No file has changed since that turn began.");
  await documents.showChanges(`Changes: ${only ?? shortTitle(session.state.thread)}`, patches, "past");
}

/** A patch that waits for approval. */
export async function openProposal(documents: Documents, { item }: Question): Promise<void> {
  if (item?.type !== "fileChange") return;
  await documents.showChanges("Proposed changes", item.changes.map(proposed), "future");
}

/** Takes back a turn and those after it, or what they did to some files. Returns whether it did. */
export async function undo(session: Session, turnId: string, only?: string[]): Promise<boolean> {
  const { turns } = session.state;
  const later = turns.slice(turns.findIndex((turn) => turn.id === turnId) + 1);
  let whole = "the last turn";
  if (later.some((turn) => !turn.woken)) whole = `this turn and ${plural(later.length, "later turn")}`;
  else if (later.length > 0) whole += ` and ${plural(later.length, "turn")} that a sub-agent or job began`;
  const what = only ? `the changes to ${only.join(", ")}` : whole;
  if (!(await carryOut(session, "Undo", what, revert(session, turnId, only)))) return false;
  void inform(`Took back ${what}.`, "Redo").then((again) => again && redo(session).catch(showError));
  return true;
}

/** Takes back a merge that came last, or else the last turn. A woken turn counts with the one before it. */
export async function undoLast(session: Session, only?: string[]): Promise<void> {
  const { thread } = await session.daemon.call("thread/read", { threadId: session.id });
  if (!only && thread.worktree?.mergedLast) return redo(session);
  const findLast = () => session.state.turns.findLast((turn) => !turn.woken);
  while (!findLast() && session.state.olderCursor) await session.loadOlder();
  const last = findLast();
  if (!last) throw new Error("This thread has no turn to take back.");
  await undo(session, last.id, only);
}

export async function redo(session: Session): Promise<void> {
  const operation: Operation = (options) =>
    session.daemon.call("thread/revert/undo", { threadId: session.id, ...options });
  await carryOut(session, "Take back", "the last undo or merge", operation);
}

export async function merge(documents: Documents, session: Session): Promise<void> {
  const { worktree } = session.state.thread;
  if (!worktree) throw new Error("This thread has no worktree.");
  const operation: Operation = ({ dryRun }) =>
    session.daemon.call("thread/worktree/merge", { threadId: session.id, dryRun });
  const plan = await operation({ dryRun: true });
  if (plan.files.length + plan.conflicts.length === 0) return void inform("The worktree has nothing to merge.");
  if (plan.conflicts.length === 0) {
    await documents.showChanges(
      `Merge: ${shortTitle(session.state.thread)}`,
      plannedPatches(worktree.project, plan),
      "future",
    );
    if (!(await confirmBeside(`Merge ${plural(plan.files.length, "file")} into ${worktree.project}?`, "Merge"))) return;
  }
  if (!(await carryOut(session, "Merge", "the worktree", operation, { isConfirmed: true }))) return;
  if (await inform("The worktree was merged.", "Take back")) await redo(session);
}

function revert(session: Session, beforeTurnId: string, paths?: string[]): Operation {
  const part = paths ? { paths, keepTurns: true } : {};
  return (options) =>
    session.daemon.call("thread/revert", {
      threadId: session.id,
      beforeTurnId,
      restoreFiles: true,
      ...part,
      ...options,
    });
}

/** Says what would happen, asks, and does it. */
async function carryOut(
  session: Session,
  verb: string,
  what: string,
  operation: Operation,
  { isConfirmed = false } = {},
) {
  if (runningTurn(session.state)) throw new Error("A turn is running. Stop it first, or wait for its end.");
  const { files } = await operation({ dryRun: true });
  if (!(await saveFirst(files.map(({ path }) => path)))) return false;

  const plan = await operation({ dryRun: true });
  const force = plan.conflicts.length > 0;
  const forced = force ? await operation({ dryRun: true, force }) : plan;
  if (forced.conflicts.length > 0) {
    await confirm(`Cannot ${verb.toLowerCase()} ${what}. Nothing was changed.`, problems(session, plan.conflicts));
    return false;
  }
  const details = [
    ...problems(session, plan.conflicts),
    ...forced.files.map(({ action, path }) => `${action} ${shortPath(path, session.cwd)}`),
    ...problems(session, forced.skipped).map((line) => `leave ${line}`),
  ];
  const button = force ? `${verb} anyway` : verb;
  if ((force || !isConfirmed) && !(await confirm(`${verb} ${what}?`, details, button))) return false;

  const { conflicts } = await operation({ force });
  if (conflicts.length > 0) throw new Error(`Nothing was changed. ${problems(session, conflicts).join("; ")}`);
  return true;
}

function problems(session: Session, list: PathProblem[]): string[] {
  return list.map(({ path, reason }) => `${shortPath(path, session.cwd)}: ${reason}`);
}

function proposed(change: FileUpdateChange): DiskPatch {
  const lines = hunkLines(change);
  const { type } = change.kind;
  const header = { add: [`@@ -0,0 +1,${lines.length} @@`], delete: [`@@ -1,${lines.length} +0,0 @@`], update: [] }[
    type
  ];
  const hunks = parsePatch([...header, ...lines, ""].join("\n"))[0]?.hunks ?? [];
  const names = { oldFileName: change.path, newFileName: change.path, oldHeader: "", newHeader: "" };
  return { path: change.path, patch: { ...names, hunks, isCreate: type === "add", isDelete: type === "delete" } };
}
