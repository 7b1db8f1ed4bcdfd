// `test/run measure`: how long threads of 500 and 5,000 items take to open, and how smoothly they then stream.

import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { typed } from "../src/shared/sample";
import { Editor, launch } from "./editor";
import { frameCosts } from "./frames";
import { fillThread } from "./long-thread";
import { World } from "./world";

const OPENINGS = 5;
const SHAPES = [
  [10, 50],
  [100, 50],
  [10, 500],
] as const;
const PARAGRAPH = 'Some **more** words about `cart.sh:5`, which go on for a while.\n\n```sh\necho "$sum"\n```\n\n';
const FUNCTION = 'def total(prices):\n    # Cents need no rounding.\n    return sum(prices, 0) or int("0")\n\n';
const ANSWERS = {
  "Paragraphs and short blocks of code": PARAGRAPH.repeat(150),
  "One long block of code": `\`\`\`python\n${FUNCTION.repeat(150)}\`\`\``,
};

/** The CPU time of Chromium, VS Code and the daemon, which are all else that is in this network namespace. */
function cpuMilliseconds(): number {
  const own = readlinkSync("/proc/self/ns/net");
  let ticks = 0;
  for (const pid of readdirSync("/proc").filter((name) => Number(name) > 0 && Number(name) !== process.pid)) {
    try {
      if (readlinkSync(`/proc/${pid}/ns/net`) !== own) continue;
      const fields = readFileSync(`/proc/${pid}/stat`, "utf8").replace(/.*\) /s, "").split(" ");
      ticks += Number(fields[11]) + Number(fields[12]);
    } catch {
      // It has ended, or is another user's.
    }
  }
  return ticks * 10;
}

async function measureOpening(editor: Editor, name: string): Promise<void> {
  const times: number[] = [];
  const cpuTimes: number[] = [];
  for (let run = 0; run < OPENINGS; run++) {
    await editor.command("Threadkeep: New Thread");
    await editor.view.getByText("What shall we work on?").waitFor();
    const drawn = editor.view.locator("main").evaluate(async (main) => {
      do await new Promise(requestAnimationFrame);
      while (!main.querySelector(".turn-end"));
      await new Promise(requestAnimationFrame);
      return Date.now();
    });
    const clicked = editor.page.evaluate(
      () => new Promise<number>((resolve) => addEventListener("mousedown", () => resolve(Date.now()), true)),
    );
    const cpuBefore = cpuMilliseconds();
    await editor.thread(new RegExp(`^${name}`)).click();
    times.push((await drawn) - (await clicked));
    cpuTimes.push(cpuMilliseconds() - cpuBefore);
  }
  console.log(`${name}: opened in ${times.join(", ")} ms, with ${cpuTimes.join(", ")} ms of CPU`);
}

async function measureStreaming(editor: Editor, name: string, answer: string): Promise<void> {
  await editor.world.play([{ reply: typed(answer, 2) }]);
  const costs = (await frameCosts(editor, () => editor.send("Stream"))).sort((a, b) => a - b);
  const at = (share: number) => costs[Math.floor((costs.length - 1) * share)]?.toFixed(1);
  const late = costs.filter((cost) => cost > 1000 / 60).length;
  console.log(`${name}, ${answer.length} characters: ${late} of ${costs.length} frames took over a 60th of a second`);
  console.log(`  CPU for a frame: median ${at(0.5)} ms, 99% ${at(0.99)} ms, most ${at(1)} ms`);
}

async function main(): Promise<void> {
  const world = new World();
  const { browser, context } = await launch();
  try {
    await world.play([]);
    world.configure();
    world.install();
    const url = await world.startEditor("--auth=none", "--disable-workspace-trust");
    for (const [turns, items] of SHAPES) await fillThread(world, `${turns} turns of ${items} items`, turns, items);
    // So the first opening of each reads it from the disk.
    world.threadkeep("daemon", "stop");
    const editor = await Editor.open(world, context, url);
    for (const [turns, items] of SHAPES) await measureOpening(editor, `${turns} turns of ${items} items`);
    for (const [name, answer] of Object.entries(ANSWERS)) await measureStreaming(editor, name, answer);
  } finally {
    await browser.close();
    await world.close();
  }
}

void main();
