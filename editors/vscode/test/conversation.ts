// What the conversation shows.

import assert from "node:assert/strict";
import { call, say, TASK } from "../src/shared/sample";
import { eventually } from "./editor";
import { fillThread } from "./long-thread";
import { SCENES } from "./scenes";
import type { Tests } from "./suite";

const HOSTILE = `<img src="http://127.0.0.1:9/a.png" onerror="document.title='ran'"><script>document.title='ran'</script>

![pixel](http://127.0.0.1:9/b.png) [run](command:workbench.action.reloadWindow) [js](javascript:alert(1))
[app](vscode://threadkeep.threadkeep/x) <command:workbench.action.reloadWindow> <button>Yes</button> End.`;

export const conversation: Tests = {
  async "a long block of code keeps its lines, and a string of many lines its colour"(editor, world) {
    const text = `"""${"A line of <b>text</b>.\n".repeat(150)}"""`;
    const code = `${"if a < 1:\n\n".repeat(150)}${text}\nreturn 1`;
    await world.play([say(`\`\`\`python\n${code}\n\`\`\`\n\nWritten.`)]);
    await editor.send("Write a lot");
    await editor.see("Written.");
    const block = editor.log.locator("pre code");
    assert.equal(await block.textContent(), code);
    assert.equal(await block.locator(".hljs-string").textContent(), text);
    const lines = await block.evaluate(
      (code) => code.getBoundingClientRect().height / Number.parseFloat(getComputedStyle(code).lineHeight),
    );
    assert.equal(Math.round(lines), code.split("\n").length);
  },

  async "a turn shows reasoning, its plan, commands in colour, a patch and the cost"(editor, world) {
    await editor.look("welcome");
    await world.play(SCENES["Reasoning, a plan, commands and a patch"]);
    await editor.send(TASK);
    await editor.finish("All three checks pass");
    await editor.see("sum=$((sum + price))");
    assert.match((await editor.log.getByText("FAIL", { exact: true }).getAttribute("style")) ?? "", /terminal-ansiRed/);
    await editor.view.getByTitle(/^5% context · 95% cached · cost 0\.\d+$/).waitFor();
    await editor.log.getByRole("link", { name: "cart.sh:5" }).click();
    await editor.page.locator(".statusbar").getByText("Ln 5, Col 1").waitFor();
    await editor.look("turn");

    await editor.button("Reproducing the failure").click();
    await editor.see("The test's own output");
    await editor.button(/^Plan 3 of 3/).click();
    assert.equal(await editor.view.getByRole("list", { name: "Plan" }).getByRole("img", { name: "Done" }).count(), 3);
    await editor.look("unfolded");
  },

  async "Markdown has tables, highlighted code and links, in every theme"(editor, world) {
    await world.play(SCENES["A search, an image and Markdown"]);
    await editor.send("Explain it");
    await editor.finish("What I found");
    await editor.see("Searched the web: cents in sh");
    await editor.see("Looked at dot.png");
    await editor.log.getByRole("cell", { name: "375" }).waitFor();
    await editor.log.getByRole("link", { name: "shop/__init__.py:3" }).waitFor();
    await editor.look("markdown");
    const colours = new Set<string>();
    for (const theme of ["light", "high-contrast", "dark"] as const) {
      await editor.setTheme(theme);
      colours.add(
        await editor.log
          .locator(".hljs-keyword")
          .first()
          .evaluate((word) => getComputedStyle(word).color),
      );
    }
    assert.ok(colours.size > 1);
    await editor.log.getByRole("link", { name: "the test" }).click();
    await editor.page.locator(".statusbar").getByText("Ln 8, Col 1").waitFor();
  },

  async "text from a model or a command stays text"(editor, world) {
    await world.play([{ reply: [{ shell: "echo '<b>bold</b>'; false" }] }, say(HOSTILE)]);
    await editor.send("<i>Mine too</i>");
    await editor.finish("End.");
    await editor.see("<script>document.title='ran'</script>");
    await editor.see("<i>Mine too</i>");
    assert.equal(await editor.log.locator("img, script, b, .markdown button, .user i").count(), 0);
    const links = await editor.log.locator("a").evaluateAll((all) => all.map((link) => link.getAttribute("href")));
    assert.deepEqual(links, ["http://127.0.0.1:9/b.png"]);

    const refused = await editor.log.evaluate(
      () =>
        new Promise((resolve) => {
          document.addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
          new Image().src = "http://127.0.0.1:9/c.png";
        }),
    );
    assert.equal(refused, "img-src");
  },

  async "a failed turn says why, and can be continued"(editor, world) {
    await world.play([...SCENES["A failure"], say("Here after all.")]);
    await editor.send("Fail");
    await editor.see(/The key has expired/);
    await editor.button("Sign in").waitFor();
    await editor.look("failure");
    await editor.button("Continue").click();
    await editor.finish("Here after all.");
  },

  async "a goal goes on until the model completes it"(editor, world) {
    await world.play([say("Not yet."), { reply: [call("update_goal", { status: "complete" })] }, say("It is met.")]);
    await editor.send("/goal Make the test pass");
    await editor.finish("It is met.");
    await editor.view.getByRole("region", { name: "Goal" }).getByText("done").waitFor();
    await editor.look("goal");
    await editor.button("Clear the goal").click();
    await editor.view.getByRole("region", { name: "Goal" }).waitFor({ state: "detached" });
  },

  async "a long thread draws only its end, and scrolls back to its start"(editor, world) {
    await fillThread(world, "Long", 40, 4);
    await editor.thread(/^Long/).click();
    await editor.see("Turn 39, part 2");
    assert.equal(await editor.log.getByText("Message 20", { exact: true }).count(), 0);
    await eventually(async () => {
      await editor.log.evaluate((log) => log.scrollTo(0, 0));
      assert.equal(await editor.log.locator(".user").count(), 40);
    });
    await editor.button("Latest").click();
    await eventually(async () => assert.ok((await editor.log.locator(".user").count()) < 20));
  },
};
