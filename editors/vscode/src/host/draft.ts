import type { UserInput } from "../shared/protocol";
import type { Memory } from "./memory";

/** The unsent message of one thread, or of a folder's next thread. Images are kept apart, so that typing stays cheap. */
export class Draft {
  private parts: UserInput[];

  constructor(
    private readonly memory: Memory,
    private readonly owner: string,
  ) {
    this.parts = JSON.parse(memory.read(`attachments ${owner}`) || "[]");
  }

  get text(): string {
    return this.memory.read(`text ${this.owner}`);
  }

  set text(text: string) {
    this.memory.write(`text ${this.owner}`, text);
  }

  get attachments(): UserInput[] {
    return this.parts;
  }

  set attachments(parts: UserInput[]) {
    this.parts = parts;
    this.memory.write(`attachments ${this.owner}`, parts.length > 0 ? JSON.stringify(parts) : "");
  }

  moveTo(other: Draft): void {
    other.text = this.text;
    other.attachments = this.attachments;
    this.clear();
  }

  clear(): void {
    this.text = "";
    this.attachments = [];
  }
}
