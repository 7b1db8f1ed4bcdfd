import { reveal } from "../shared/words";
import type { Documents } from "./documents";
import { confirm, confirmBeside, MAX_LISTED } from "./messages";

/** A longer text could push part of itself out of the dialog. */
const MAX_IN_DIALOG = 1500;

/** Whether the user trusts something. If its `details` do not fit the dialog, the yes comes only beside its `text`. */
export async function askForTrust(documents: Documents, question: string, details: string[], text: string) {
  const all = details.join("\n");
  const fits = all.length <= MAX_IN_DIALOG && all.split("\n").length <= MAX_LISTED;
  // The dialog comes up as Enter sends a message, and a second Enter takes its first button.
  const answer = await confirm(question, details.map(reveal), "Read them first", ...(fits ? ["Trust"] : []));
  if (answer !== "Read them first") return answer !== undefined;
  await documents.show("What needs your trust", reveal(text.replaceAll("\r\n", "\n")));
  return confirmBeside(question, "Trust");
}
