// One window of VS Code, driven as a user drives it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import axe from "axe-core";
import type { Page } from "playwright-core";
import { type Browser, type BrowserContext, chromium, type FrameLocator, type Locator } from "playwright-core";
import type { World } from "./world";

/** Only a failure waits this long. */
export const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 120_000);
export const STARTUP_MS = 3 * PATIENCE_MS;
/** The narrowest side bar that VS Code allows. */
const NARROW = "170px";
const SIDE_BAR = 'iframe.webview.ready[src*="purpose=webviewView"]';
/** VS Code is set to follow the system. */
const THEMES = {
  light: { colorScheme: "light", forcedColors: "none" },
  "high-contrast": { colorScheme: "dark", forcedColors: "active" },
  dark: { colorScheme: "dark", forcedColors: "none" },
} as const;

export async function launch(): Promise<{ browser: Browser; context: BrowserContext }> {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
  const context = await browser.newContext({ viewport: { width: 1100, height: 800 }, ...THEMES.dark });
  context.setDefaultTimeout(PATIENCE_MS);
  context.setDefaultNavigationTimeout(STARTUP_MS);
  return { browser, context };
}

/** Tries a check until it passes. It is for what gives no event, such as a file. */
export async function eventually(check: () => unknown, patience = PATIENCE_MS): Promise<void> {
  const deadline = Date.now() + patience;
  for (;;) {
    try {
      await check();
      return;
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(50);
    }
  }
}

export class Editor {
  /** The conversation in the side bar. */
  readonly view: FrameLocator;
  readonly composer: Locator;
  readonly log: Locator;

  constructor(
    readonly world: World,
    readonly page: Page,
  ) {
    this.view = page.frameLocator(SIDE_BAR).frameLocator("#active-frame");
    this.composer = this.view.getByRole("textbox", { name: "Message" });
    this.log = this.view.getByRole("log");
  }

  static async open(world: World, context: BrowserContext, url: string): Promise<Editor> {
    const editor = new Editor(world, await context.newPage());
    await editor.page.goto(url);
    await editor.showSideBar();
    return editor;
  }

  async reload(): Promise<void> {
    const loaded = this.page.waitForEvent("load", { timeout: STARTUP_MS });
    await this.command("Developer: Reload Window");
    await loaded;
    await this.showSideBar();
  }

  async showSideBar(): Promise<void> {
    const tab = this.page.locator(".activitybar").getByRole("tab", { name: /^Threadkeep/ });
    // VS Code may restore the bar just as it is clicked, and the click then closes it.
    await eventually(async () => {
      if ((await tab.getAttribute("aria-expanded")) !== "true") await tab.click();
      await this.view.getByRole("main").waitFor({ timeout: 2000 });
    }, STARTUP_MS);
  }

  /** Runs a command from the palette. */
  async command(title: string): Promise<void> {
    await this.quickOpen(`>${title}`);
    await this.pick(title);
  }

  /** Runs a command that changes the side bar's thread. The composer gets the focus when that is done. */
  async switchThread(title: string): Promise<void> {
    await this.command(title);
    await this.view.locator("textarea:focus").waitFor();
  }

  async openFile(name: string): Promise<void> {
    await this.quickOpen(join(this.world.project, name));
    await this.pick(name);
    await this.page.locator(`.monaco-editor.focused[data-uri$="/${name}"]`).waitFor();
  }

  private async quickOpen(text: string): Promise<void> {
    const input = this.page.locator(".quick-input-box input");
    // A webview or a terminal would take the key, and may take the focus at any moment.
    await eventually(async () => {
      await this.page.locator(".part.statusbar").press("F1");
      await input.waitFor({ timeout: 5000 });
    });
    await input.fill(text);
  }

  async pick(label: string): Promise<void> {
    const hasText = new RegExp(`^${label.replace(/[.()]/g, "\\$&")}$`);
    await this.page.locator(".quick-input-list .label-name", { hasText }).first().click();
  }

  async closePicker(): Promise<void> {
    await this.page.locator(".quick-input-box input").press("Escape");
    await this.page.locator(".quick-input-widget").waitFor({ state: "hidden" });
  }

  /** Answers the input box that has this title. */
  async type(title: string, text: string): Promise<void> {
    await this.page.locator(".quick-input-title", { hasText: title }).waitFor();
    await this.page.locator(".quick-input-box input").fill(text);
    await this.page.locator(".quick-input-box input").press("Enter");
  }

  async send(text: string, key = "Enter"): Promise<void> {
    await this.composer.fill(text);
    await this.composer.press(key);
    await eventually(async () => assert.equal(await this.composer.inputValue(), ""));
  }

  /** Waits for some text in the conversation. */
  async see(text: string | RegExp): Promise<void> {
    await this.log.getByText(text).first().waitFor();
  }

  /** Waits for the turn that says this to end. */
  async finish(text: string): Promise<void> {
    await this.view
      .getByRole("status")
      .filter({ hasText: /^Done\./ })
      .filter({ hasText: text })
      .waitFor();
  }

  button(name: string | RegExp): Locator {
    return this.view.getByRole("button", { name, exact: true });
  }

  question(title: string): Locator {
    return this.view.getByRole("group", { name: title });
  }

  thread(label: string | RegExp): Locator {
    return this.page.locator(".sidebar").getByRole("treeitem", { name: label });
  }

  toast(text: string): Locator {
    return this.page.locator(".notification-toast", { hasText: text });
  }

  dialog(text: string | RegExp): Locator {
    return this.page.locator(".monaco-dialog-box", { hasText: text });
  }

  async answerDialog(text: string, button: string): Promise<void> {
    await this.dialog(text).getByRole("button", { name: button, exact: true }).click();
  }

  async setTheme(theme: keyof typeof THEMES): Promise<void> {
    await this.page.emulateMedia(THEMES[theme]);
    await this.view.locator(`body[data-vscode-theme-kind="vscode-${theme}"]`).waitFor();
  }

  /** Checks that a state is accessible and fits a narrow bar. With SCREENSHOTS set, it saves it there in each theme. */
  async look(name: string): Promise<void> {
    await this.checkAccessibility();
    const folder = process.env.SCREENSHOTS;
    await this.setWidth(NARROW);
    assert.deepEqual(await this.view.locator("main").evaluate(tooWide), []);
    if (folder) await this.page.screenshot({ path: join(folder, `${name}-narrow.png`) });
    await this.setWidth("");
    if (!folder) return;
    for (const theme of Object.keys(THEMES) as (keyof typeof THEMES)[]) {
      await this.setTheme(theme);
      await this.page.screenshot({ path: join(folder, `${name}-${theme}.png`) });
    }
  }

  /** Dragging the bar's edge would take the focus, and close a menu. */
  private async setWidth(maxWidth: string): Promise<void> {
    const width = await this.page.locator(SIDE_BAR).evaluate((frame, maxWidth) => {
      frame.style.maxWidth = maxWidth;
      return frame.clientWidth;
    }, maxWidth);
    const inner = () => this.view.locator("main").evaluate(() => innerWidth);
    await eventually(async () => assert.ok(Math.abs((await inner()) - width) <= 1));
  }

  private async checkAccessibility(): Promise<void> {
    const faults = await this.view.locator("main").evaluate(async (main, source) => {
      const page = window as unknown as { axe?: typeof axe };
      // biome-ignore lint/security/noGlobalEval: The page's policy lets no script be added.
      if (!page.axe) globalThis.eval(source);
      // The colours are the theme's own, and the headings a model's.
      const rules = { "color-contrast": { enabled: false }, "heading-order": { enabled: false } };
      const violations = (await page.axe?.run(main, { rules }))?.violations ?? [];
      return violations.map(({ help, nodes }) => `${help}: ${nodes[0]?.html}`);
    }, axe.source);
    assert.deepEqual(faults, []);
  }
}

function tooWide(main: Element): string[] {
  const parts = [main, ...main.querySelectorAll("[role=log], .panels, .problem, .card")];
  return parts.filter((part) => part.scrollWidth > part.clientWidth).map((part) => part.outerHTML.slice(0, 100));
}
