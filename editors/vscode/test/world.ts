// A scratch user with a project, a scripted model, and code-server with the packaged extension.

import { type ChildProcess, execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { Connection } from "../src/host/connection";
import type { RequestId, ServerNotification } from "../src/shared/protocol";
import { FILES, type Step, say } from "../src/shared/sample";

export const BINARY = required("THREADKEEP");
const CODE_SERVER = required("CODE_SERVER");

const SETTINGS = {
  "window.autoDetectColorScheme": true,
  "workbench.preferredDarkColorTheme": "Dark Modern",
  "workbench.preferredLightColorTheme": "Light Modern",
  "workbench.startupEditor": "none",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  // An editor takes the focus once it has loaded, which on a busy machine may be after the palette has opened.
  "workbench.quickOpen.closeOnFocusLost": false,
  "workbench.reduceMotion": "on",
  "workbench.tips.enabled": false,
  "editor.minimap.enabled": false,
  "editor.cursorBlinking": "solid",
  "files.autoSave": "off",
  "git.enabled": false,
  "chat.disableAIFeatures": true,
  "telemetry.telemetryLevel": "off",
  "extensions.autoCheckUpdates": false,
  "security.workspace.trust.startupPrompt": "never",
  "security.workspace.trust.banner": "never",
  "terminal.integrated.gpuAcceleration": "off",
  "terminal.integrated.confirmOnKill": "never",
};

export class World {
  readonly scratch = realpathSync(mkdtempSync(join(tmpdir(), "threadkeep-vscode-")));
  readonly project = join(this.scratch, "shop");
  readonly home = join(this.scratch, "home");
  readonly env: NodeJS.ProcessEnv = {
    PATH: "/usr/bin:/bin",
    HOME: join(this.scratch, "user"),
    THREADKEEP_HOME: this.home,
    // Without this, VS Code takes its environment from a login shell.
    VSCODE_CLI: "1",
  };
  /** It stands for the whole network, so no name is ever looked up. */
  private readonly proxy = createServer((_, response) => response.end("rates: 1.08\n"));
  private model: ChildProcess | undefined;
  private modelConfig = "";
  private server: ChildProcess | undefined;

  constructor() {
    mkdirSync(this.home, { mode: 0o700 });
    mkdirSync(join(this.scratch, "user"));
    for (const [name, text] of Object.entries(FILES)) this.write(name, text);
    this.write(".agents/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies a script\n---\nIndent by two.\n");
    this.git("init", "--quiet");
    this.git("add", ".");
    this.git("-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message=Begin");
  }

  write(path: string, text: string): string {
    const whole = resolve(this.project, path);
    mkdirSync(dirname(whole), { recursive: true });
    writeFileSync(whole, text);
    return whole;
  }

  read(path: string): string {
    return readFileSync(resolve(this.project, path), "utf8");
  }

  git(...args: string[]): void {
    execFileSync("git", args, { cwd: this.project, env: this.env });
  }

  /** Runs the program as a user would in the project's terminal. */
  threadkeep(...args: string[]): string {
    return execFileSync(BINARY, args, { cwd: this.project, env: this.env, encoding: "utf8", stdio: "pipe" });
  }

  /** Puts the program where the extension looks for it. */
  install(): void {
    const folder = join(this.scratch, "user/.local/bin");
    mkdirSync(folder, { recursive: true });
    symlinkSync(BINARY, join(folder, "threadkeep"));
  }

  /** Writes a config.toml that selects the scripted model. `provider` goes into that provider's table. */
  configure(provider = ""): void {
    const server = `command = "${process.execPath}"\nargs = ["${join(__dirname, "mcp-server.js")}"]`;
    const facts = "context_window = 200000\nprice = { input = 3, cached_input = 0.3, output = 15 }";
    const tables = `[models.scripted]\n${facts}\n\n[mcp_servers.tickets]\n${server}\n`;
    this.write(join(this.home, "config.toml"), `allow_login_shell = false\n${this.modelConfig}${provider}\n${tables}`);
  }

  /** Gives the model a new script, at the same address. */
  async play(steps: Step[]): Promise<void> {
    await end(this.model);
    const record = this.write(join(this.scratch, "requests.jsonl"), "");
    const script = JSON.stringify({ steps, record, otherwise: say("The script has ended.") });
    const port = /:(\d+)\/v1/.exec(this.modelConfig)?.[1] ?? "0";
    const args = ["scripted", this.write(join(this.scratch, "script.json"), script), "--port", port];
    this.model = spawn(BINARY, args, { env: this.env });
    [this.modelConfig = ""] = await printed(this.model, /.*base_url.*\n/s);
  }

  /** The model's latest request, as JSON. */
  lastRequest(): string {
    return this.read(join(this.scratch, "requests.jsonl")).trimEnd().split("\n").at(-1) ?? "";
  }

  /** Another editor on the same daemon. */
  async otherClient() {
    const heard: ServerNotification[] = [];
    const asked: RequestId[] = [];
    const connection = new Connection(
      BINARY,
      { cwd: this.project, env: this.env },
      { notification: (notification) => heard.push(notification), request: (id) => asked.push(id), closed() {} },
    );
    await connection.call("initialize", { clientInfo: { name: "other", version: "1" } });
    return { connection, heard, asked };
  }

  /** Returns the address of the project's window. */
  async startEditor(...flags: string[]): Promise<string> {
    await once(this.proxy.listen(0, "127.0.0.1"), "listening");
    this.env.HTTP_PROXY = `http://127.0.0.1:${(this.proxy.address() as AddressInfo).port}`;
    this.env.NO_PROXY = "127.0.0.1,localhost";
    this.write(join(this.scratch, "data/User/settings.json"), JSON.stringify(SETTINGS));
    const node = join(CODE_SERVER, "bin/node");
    const entry = [
      join(CODE_SERVER, "share/code-server/out/node/entry.js"),
      `--user-data-dir=${this.scratch}/data`,
      `--extensions-dir=${this.scratch}/extensions`,
    ];
    execFileSync(node, [...entry, "--install-extension", join(__dirname, "../threadkeep.vsix")], { env: this.env });
    const quiet = ["--disable-telemetry", "--disable-update-check", "--disable-proxy"];
    const args = [...entry, "--bind-addr=127.0.0.1:0", ...quiet, ...flags];
    this.server = spawn(node, args, { env: this.env, detached: true });
    const [, url] = await printed(this.server, /listening on (http:\S+)/);
    return `${url}?folder=${this.project}`;
  }

  async close(): Promise<void> {
    if (this.server?.pid) process.kill(-this.server.pid, "SIGKILL");
    spawnSync(BINARY, ["daemon", "stop", "--force"], { env: this.env });
    await end(this.model);
    this.proxy.close();
    rmSync(this.scratch, { recursive: true, force: true, maxRetries: 10 });
  }
}

function required(variable: string): string {
  const value = process.env[variable];
  if (!value) throw new Error(`${variable} is not set. Start this with test/run.`);
  return resolve(value);
}

function printed(child: ChildProcess, pattern: RegExp): Promise<RegExpExecArray> {
  let output = "";
  let errors = "";
  return new Promise((resolve, reject) => {
    child.stderr?.on("data", (data) => (errors += data));
    child.stdout?.on("data", (data) => {
      output += data;
      const match = pattern.exec(output);
      if (match) resolve(match);
    });
    child.on("error", reject).on("close", () => reject(new Error(`${child.spawnfile} ended:\n${output}${errors}`)));
  });
}

async function end(child: ChildProcess | undefined): Promise<void> {
  if (child?.kill()) await once(child, "exit");
}
