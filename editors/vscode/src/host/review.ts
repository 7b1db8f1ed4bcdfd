// Starting a review, and showing its findings as comments on their lines.

import { resolve } from "node:path";
import { marked, type Token, type Tokens } from "marked";
import * as vscode from "vscode";
import { LOCATION, parseLocation } from "../shared/locations";
import type { ReviewTarget } from "../shared/protocol";
import { isFile } from "./message";
import type { Sessions } from "./sessions";

/** The words after `/review`. */
export function parseReviewTarget(words: string): ReviewTarget {
  const [, kind, name = ""] = /^(branch|commit) (\S+)$/.exec(words) ?? [];
  if (kind === "branch") return { type: "baseBranch", branch: name };
  return kind === "commit" ? { type: "commit", sha: name } : { type: "custom", instructions: words };
}

export async function chooseReviewTarget(): Promise<ReviewTarget | undefined> {
  const choices = [
    { label: "Uncommitted changes", type: "uncommittedChanges" },
    { label: "This branch, against another…", type: "baseBranch" },
    { label: "One commit…", type: "commit" },
  ] as const;
  const type = (await vscode.window.showQuickPick(choices, { title: "Review" }))?.type;
  if (type === "baseBranch") {
    const branch = await vscode.window.showInputBox({ title: "The base branch", value: "main" });
    return branch ? { type, branch } : undefined;
  }
  if (type === "commit") {
    const sha = await vscode.window.showInputBox({ title: "The commit", value: "HEAD" });
    return sha ? { type, sha } : undefined;
  }
  return type && { type };
}

/** The comments of the latest review. */
export class Findings implements vscode.Disposable {
  private readonly controller = vscode.comments.createCommentController("threadkeep", "Threadkeep");
  private shown: vscode.CommentThread[] = [];

  constructor(sessions: Sessions) {
    sessions.onEvent(({ session, notification: { method, params } }) => {
      if (method === "item/completed" && params.item.type === "exitedReviewMode") {
        this.show(params.item.review, session.cwd);
      }
    });
  }

  show(review: string, cwd: string): void {
    for (const thread of this.shown) thread.dispose();
    this.shown = splitFindings(review).flatMap((finding) => {
      const places = (finding.match(LOCATION) ?? []).map(parseLocation);
      const place = places.find(({ path }) => isFile(resolve(cwd, path)));
      if (!place?.line) return [];
      // A string is shown as text. Markdown could load an image from anywhere.
      const comment = { body: finding, mode: vscode.CommentMode.Preview, author: { name: "Threadkeep" } };
      const range = new vscode.Range(place.line - 1, 0, place.line - 1, 0);
      const thread = this.controller.createCommentThread(vscode.Uri.file(resolve(cwd, place.path)), range, [comment]);
      thread.label = "Review finding";
      thread.canReply = false;
      thread.collapsibleState = vscode.CommentThreadCollapsibleState.Expanded;
      return [thread];
    });
  }

  dispose(): void {
    this.controller.dispose();
  }
}

/** A review is prose. A finding is a section if it has several, and otherwise an item of a list or a paragraph. */
function splitFindings(review: string): string[] {
  const blocks = marked.lexer(review);
  const hasPlace = (text: string) => text.search(LOCATION) >= 0;
  const starts = blocks.flatMap((block, index) => (block.type === "heading" ? [index] : []));
  const sections = starts.map((start, index) => blocks.slice(start, starts[index + 1]));
  const text = (tokens: Token[]) => tokens.map((token) => token.raw).join("");
  const findings = sections.map(text).filter(hasPlace);
  if (findings.length > 1) return findings.map(tidy);
  const items = (block: Token) =>
    block.type === "list" ? (block as Tokens.List).items.map((item) => item.text) : [block.raw];
  return blocks.flatMap(items).map(tidy);
}

function tidy(markdown: string): string {
  return markdown
    .replace(/^#+ /, "")
    .replace(/\*\*(\S.*?)\*\*/g, "$1")
    .trim();
}
