// A first look with no account: a real daemon in a scratch home and project, whose model is a script.

import { type ChildProcess, spawn } from "node:child_process";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { FILES, FIX_THE_TEST, say } from "../shared/sample";

export class Demo {
  readonly project: string;
  /** None of the user's settings, keys or skills can be reached from it. */
  readonly env: NodeJS.ProcessEnv;
  private readonly scratch = mkdtempSync(join(tmpdir(), "threadkeep-demo-"));
  private readonly home = join(this.scratch, "home");
  private model: ChildProcess | undefined;

  constructor(private readonly program: string) {
    this.project = join(this.scratch, "shop");
    this.env = { PATH: process.env.PATH, HOME: this.scratch, THREADKEEP_HOME: this.home };
  }

  async start(): Promise<void> {
    mkdirSync(this.home, { mode: 0o700 });
    for (const [name, text] of Object.entries(FILES)) {
      mkdirSync(dirname(join(this.project, name)), { recursive: true });
      writeFileSync(join(this.project, name), text);
    }
    const script = join(this.scratch, "script.json");
    const otherwise = say("The demo's script has ended. Leave the demo and sign in to work with a real model.");
    writeFileSync(script, JSON.stringify({ steps: FIX_THE_TEST, otherwise }));

    const model = spawn(this.program, ["scripted", script], { env: this.env, stdio: ["ignore", "pipe", "ignore"] });
    this.model = model;
    // It prints its configuration in one write, once it listens.
    const config = await new Promise<Buffer>((resolve, reject) => {
      model.stdout.once("data", resolve);
      model.once("error", reject).once("close", () => reject(new Error("The scripted model did not start.")));
    });
    writeFileSync(join(this.home, "config.toml"), config);
  }

  /** The clean-up is a process of its own, since VS Code may be closing. */
  dispose(): void {
    this.model?.kill();
    const script = '"$0" daemon stop --force; rm -rf -- "$1"';
    spawn("sh", ["-c", script, this.program, this.scratch], { env: this.env, stdio: "ignore", detached: true }).unref();
  }
}
