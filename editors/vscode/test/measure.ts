// `test/run measure`: how long a thread of 5,000 items takes to open, and how smoothly it then streams.

import { typed } from "../src/shared/sample";
import { Editor, launch } from "./editor";
import { fillThread } from "./long-thread";
import { World } from "./world";

const OPENINGS = 5;
const PARAGRAPH = 'Some **more** words about `cart.sh:5`, which go on for a while.\n\n```sh\necho "$sum"\n```\n\n';

async function measure(editor: Editor, name: string): Promise<void> {
  const times: number[] = [];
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
    await editor.thread(new RegExp(`^${name}`)).click();
    times.push((await drawn) - (await clicked));
  }

  await editor.world.play([{ reply: typed(`${PARAGRAPH.repeat(150)}The end.`, 2) }]);
  await editor.send("Stream");
  const frames = await editor.log.evaluate(async (log) => {
    const stamps: number[] = [];
    while (!log.textContent?.includes("The end.")) stamps.push(await new Promise(requestAnimationFrame));
    return stamps.slice(1).map((stamp, index) => stamp - (stamps[index] ?? 0));
  });
  const at = (share: number) => frames.toSorted((a, b) => a - b)[Math.floor((frames.length - 1) * share)]?.toFixed(0);
  console.log(`${name}: opened in ${times.join(", ")} ms`);
  console.log(
    `  ${frames.length} frames while streaming: median ${at(0.5)} ms, 99% ${at(0.99)} ms, longest ${at(1)} ms`,
  );
}

async function main(): Promise<void> {
  const world = new World();
  const { browser, context } = await launch();
  try {
    await world.play([]);
    world.configure();
    world.install();
    const url = await world.startEditor("--auth=none", "--disable-workspace-trust");
    await fillThread(world, "100 turns of 50 items", 100, 50);
    await fillThread(world, "10 turns of 500 items", 10, 500);
    const editor = await Editor.open(world, context, url);
    await measure(editor, "100 turns of 50 items");
    await measure(editor, "10 turns of 500 items");
  } finally {
    await browser.close();
    await world.close();
  }
}

void main();
