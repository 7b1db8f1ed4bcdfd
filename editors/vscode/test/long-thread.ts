import assert from "node:assert/strict";
import type { Part } from "../src/shared/sample";
import { eventually } from "./editor";
import type { World } from "./world";

/** Stores a thread whose turns each have a message and then replies and reasoning by turns. */
export async function fillThread(world: World, name: string, turns: number, itemsInTurn: number): Promise<void> {
  const part = (turn: number, index: number): Part =>
    index % 2
      ? { reasoning: { summary: `**Thought ${index}**\n\nIt needs a closer look.` } }
      : { text: `Turn ${turn}, part ${index}, with **weight** and cart.sh:5.\n\n\`\`\`sh\necho "$sum"\n\`\`\`` };
  const reply = (turn: number) => Array.from({ length: itemsInTurn - 1 }, (_, index) => part(turn, index));
  await world.play(Array.from({ length: turns }, (_, turn) => ({ reply: reply(turn) })));

  const { connection, heard } = await world.otherClient();
  const threadId = (await connection.call("thread/start", {})).thread.id;
  for (let turn = 0; turn < turns; turn++) {
    heard.length = 0;
    await connection.call("turn/start", { threadId, input: [{ type: "text", text: `Message ${turn}` }] });
    await eventually(() => assert.ok(heard.some(({ method }) => method === "turn/completed")));
  }
  await connection.call("thread/name/set", { threadId, name });
  connection.close();
}
