// Drafts, and which thread the side bar shows.
//
// They are files, written at once. VS Code's own storage is flushed only now and then, so a crash would lose the last
// words, and a second window would not see them.

import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

export class Memory {
  constructor(private readonly folder: string) {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
  }

  read(key: string): string {
    try {
      return readFileSync(this.path(key), "utf8");
    } catch {
      return "";
    }
  }

  /** An empty value leaves no file. */
  write(key: string, value: string): void {
    const path = this.path(key);
    if (value === "") {
      rmSync(path, { force: true });
      return;
    }
    const temporary = `${path}.${process.pid}`;
    writeFileSync(temporary, value, { mode: 0o600 });
    renameSync(temporary, path);
  }

  private path(key: string): string {
    return join(this.folder, createHash("sha256").update(key).digest("hex").slice(0, 32));
  }
}
