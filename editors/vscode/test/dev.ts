// `npm run dev`: VS Code in a browser, with the extension, a scratch project, and a model that plays every scene.

import { randomBytes } from "node:crypto";
import { SCENES } from "./scenes";
import { World } from "./world";

async function main(): Promise<void> {
  const world = new World();
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => world.close().then(() => process.exit()));
  await world.play(Object.values(SCENES).flat());
  world.configure();
  world.install();
  // Other users of this machine can reach the port too.
  world.env.PASSWORD = randomBytes(8).toString("hex");
  const url = await world.startEditor("--auth=password", "--disable-workspace-trust");
  const scenes = Object.keys(SCENES).map((name, index) => `${String(index + 1).padStart(4)}. ${name}`);
  console.log(`Open ${url}\nThe password is ${world.env.PASSWORD}. Each message plays the next scene:\n`);
  console.log(`${scenes.join("\n")}\n\nCtrl-C ends it and removes the scratch folder.`);
}

void main();
