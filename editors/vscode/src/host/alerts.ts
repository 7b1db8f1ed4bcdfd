// A notification for each thread that waits for the user out of sight.

import * as vscode from "vscode";
import { title } from "../shared/words";
import { plain } from "./messages";
import type { ThreadList } from "./thread-list";
import type { Views } from "./views";

export function alertToQuestions(list: ThreadList, views: Views): void {
  const dismissals = new Map<string, () => void>();
  const update = () => {
    const unseen = list.waiting.filter(({ id }) => !list.lineage(id).some((thread) => views.isVisible(thread)));
    for (const [id, dismiss] of dismissals) {
      if (unseen.some((thread) => thread.id === id)) continue;
      dismiss();
      dismissals.delete(id);
    }
    for (const thread of unseen.filter(({ id }) => !dismissals.has(id))) {
      const link = `[Show](command:threadkeep.open?${encodeURIComponent(JSON.stringify([thread.id]))})`;
      const text = `“${plain(title(thread))}” waits for your answer. ${link}`;
      // Only this kind of notification can be taken away again, as it must be when another client answers.
      const dismissed = new Promise<void>((resolve) => dismissals.set(thread.id, resolve));
      void vscode.window.withProgress({ location: vscode.ProgressLocation.Notification, title: text }, () => dismissed);
    }
  };
  list.onDidChangeTreeData(update);
  views.onDidChange(update);
}
