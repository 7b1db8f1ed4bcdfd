// Runs tests one after another in one window, since starting VS Code takes far longer than any of them.

import { join } from "node:path";
import { after, describe, it } from "node:test";
import type { Browser } from "playwright-core";
import { Editor, launch } from "./editor";
import { World } from "./world";

export type Tests = Record<string, (editor: Editor, world: World) => Promise<void>>;

interface Plan {
  prepare(world: World): Promise<void>;
  flags: string[];
  /** It runs before each test. Without it, each test goes on from the one before. */
  reset?(editor: Editor): Promise<void>;
}

export function suite(name: string, { prepare, flags, reset }: Plan, tests: Tests): void {
  describe(name, () => {
    let world: World | undefined;
    let browser: Browser | undefined;
    let opening: Promise<Editor> | undefined;
    let hasFailed = false;
    async function open(): Promise<Editor> {
      world = new World();
      await prepare(world);
      const [url, launched] = await Promise.all([world.startEditor("--auth=none", ...flags), launch()]);
      browser = launched.browser;
      return Editor.open(world, launched.context, url);
    }
    after(async () => {
      await browser?.close();
      await world?.close();
    });
    for (const [title, test] of Object.entries(tests)) {
      it(title, async (context) => {
        // A suite whose tests are all filtered out starts nothing.
        opening ??= open();
        const editor = await opening;
        if (hasFailed && !reset) return context.skip("an earlier step failed");
        try {
          await reset?.(editor);
          await test(editor, editor.world);
        } catch (error) {
          hasFailed = true;
          await editor.page.screenshot({ path: join(__dirname, "../failures", `${title.slice(0, 40)}.png`) });
          throw error;
        }
      });
    }
  });
}
