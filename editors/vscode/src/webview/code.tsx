// Commands, their output and diffs. All of it stays text.

import Anser from "anser";
import type { ComponentChildren } from "preact";
import { reveal } from "../shared/words";

/** Titles and links, which only a terminal can use. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: These are escape sequences.
const OPERATING_SYSTEM_COMMAND = /\u001b\][^\u0007\u001b]*(\u0007|\u001b\\)?/g;
const MAX_OUTPUT_SHOWN = 20_000;

/** Long lines wrap, so nothing is out of sight. */
export function Code({ children }: { children: ComponentChildren }) {
  return <pre class="code">{children}</pre>;
}

/** The last lines of some output, and whether there is more of it. */
export function tail(output: string, count: number): { text: string; isCut: boolean } {
  const lines = output
    .slice(-MAX_OUTPUT_SHOWN)
    .replace(/^[\r\n]+/, "")
    .trimEnd()
    .split(/\r*\n/);
  // A progress bar redraws its line after a carriage return.
  const shown = lines.slice(-count).map((line) => line.slice(line.lastIndexOf("\r") + 1));
  return { text: shown.join("\n"), isCut: lines.length > count || output.length > MAX_OUTPUT_SHOWN };
}

/** Output in the theme's terminal colours. */
export function Coloured({ text }: { text: string }) {
  const runs = Anser.ansiToJson(text.replace(OPERATING_SYSTEM_COMMAND, ""), { use_classes: true, remove_empty: true });
  return (
    <>
      {runs.map(({ content, fg, decorations }, index) => (
        <span key={index} class={decorations.map((name) => `ansi-${name}`).join(" ")} style={{ color: colour(fg) }}>
          {content}
        </span>
      ))}
    </>
  );
}

/**
 * A theme has the 16 named colours. Others could be unreadable on it, and are left out. VS Code's terminal raises
 * their contrast as it draws them, which mixing in the text's colour stands in for.
 */
function colour(name: string | null): string | undefined {
  if (!name || /palette|truecolor|^ansi-(black|white|bright-white)$/.test(name)) return undefined;
  const variable = `--vscode-terminal-${name.replace(/-(\w)/g, (_, letter: string) => letter.toUpperCase())}`;
  return `color-mix(in srgb, var(${variable}) 70%, var(--vscode-foreground))`;
}

export function Diff({ lines }: { lines: string[] }) {
  const kind = (line: string) => ({ "+": "added", "-": "removed", "@": "hunk" })[line.charAt(0)] ?? "";
  return (
    <pre class="code diff">
      {lines.map((line, index) => (
        <div key={index} class={kind(line)}>
          {reveal(line.replace(/\r$/, ""))}
        </div>
      ))}
    </pre>
  );
}
