import type { Account } from "./account";
import type { Daemon } from "./daemon";
import type { Documents } from "./documents";
import type { Memory } from "./memory";
import type { Findings } from "./review";
import type { Sessions } from "./sessions";
import type { ThreadList } from "./thread-list";

/** What a window has one of. */
export interface Services {
  account: Account;
  daemon: Daemon;
  documents: Documents;
  findings: Findings;
  list: ThreadList;
  memory: Memory;
  sessions: Sessions;
}
