// The CPU time that the page's main thread spends on each frame. Unlike the time between frames, it does not count waiting.

import assert from "node:assert/strict";
import type { Editor } from "./editor";

const MARK = "threadkeep frame";

interface TraceEvent {
  /** The thread's CPU clock, in microseconds. */
  tts?: number;
  args?: { data?: { message?: string } };
}

/** The milliseconds of each frame, from a turn's start to its end. `begin` starts the turn. */
export async function frameCosts(editor: Editor, begin: () => Promise<void>): Promise<number[]> {
  const browser = editor.page.context().browser();
  assert.ok(browser);
  await browser.startTracing(editor.page, { categories: ["devtools.timeline"] });
  const marked = editor.view.getByRole("status").evaluate(async (status, mark) => {
    const isWorking = () => status.textContent === "The agent is working.";
    while (!isWorking()) await new Promise(requestAnimationFrame);
    do {
      console.timeStamp(mark);
      await new Promise(requestAnimationFrame);
    } while (isWorking());
    console.timeStamp(mark);
  }, MARK);
  await begin();
  await marked;
  const events: TraceEvent[] = JSON.parse((await browser.stopTracing()).toString()).traceEvents;
  const clock = events.flatMap(({ tts, args }) => (tts && args?.data?.message === MARK ? [tts] : []));
  assert.ok(clock.length > 1, "The trace has no CPU times.");
  clock.sort((a, b) => a - b);
  return clock.slice(1).map((time, index) => (time - (clock[index] ?? 0)) / 1000);
}
