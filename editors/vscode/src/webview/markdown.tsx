// A model's Markdown. It is the only text that becomes HTML, so it is sanitized here.

import DOMPurify, { type Config } from "dompurify";
import highlighter from "highlight.js/lib/common";
import { Marked, type Token } from "marked";
import { memo } from "preact/compat";
import { useMemo } from "preact/hooks";
import { LOCATION } from "../shared/locations";
import { CopyButton } from "./controls";
import { ask } from "./store";

/** Longer code is not highlighted, since that is done again at each frame while it streams. */
const MAX_HIGHLIGHTED = 20_000;
const PIECE_LENGTH = 2000;
const WEB_ADDRESS = /^https?:\/\//i;
const FILE_IN_CODE = /^[\w@.~-]*(\/[\w@.-]+)+\.\w+$/;

const marked = new Marked({
  extensions: [
    {
      // Markdown would make `__init__.py` bold, and lose its underscores.
      name: "fileName",
      level: "inline",
      tokenizer(source) {
        const raw = /^__\w+__(?=[./]\w)/.exec(source)?.[0];
        return raw ? { type: "text", raw, text: raw } : undefined;
      },
    },
  ],
  renderer: {
    html: ({ text }) => escapeHtml(text),
    image: ({ href, text }) => link(href, escapeHtml(`[image: ${text || href}]`)),
    link({ href, tokens }) {
      return link(href, this.parser.parseInline(tokens));
    },
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    code: ({ text, lang }) => `<pre tabindex="0"><code>${highlight(text, lang)}</code></pre>`,
  },
});

const ALLOWED = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["align", "class", "data-location", "href", "start", "tabindex", "title"],
  ADD_URI_SAFE_ATTR: ["align", "data-location", "start", "tabindex"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|#$)/i,
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
} satisfies Config;

/** Each block is drawn again only if its own text has changed, which while streaming is the last. */
export function Markdown({ text }: { text: string }) {
  const blocks = useMemo(() => marked.lexer(text).filter(({ type }) => type !== "space"), [text]);
  return (
    <div class="markdown">
      {blocks.map((token, index) => (
        <Block key={index} token={token} />
      ))}
    </div>
  );
}

const Block = memo(
  ({ token }: { token: Token }) => {
    if (token.type !== "code") return <div ref={fillWith(marked.parser([token]))} />;
    return (
      <div class="code-block">
        {/* biome-ignore lint/a11y/noNoninteractiveTabindex: The keyboard must be able to scroll it. */}
        <pre tabIndex={0}>
          <code>
            {pieces(highlight(token.text, token.lang)).map((html, index) => (
              <Piece key={index} html={html} />
            ))}
          </code>
        </pre>
        <CopyButton text={token.text} label="Copy the code" />
      </div>
    );
  },
  (before, after) => before.token.raw === after.token.raw,
);

const Piece = memo(({ html }: { html: string }) => <span class="piece" ref={fillWith(html)} />);

function fillWith(html: string) {
  return (element: HTMLElement | null) => {
    if (!element) return;
    element.replaceChildren(DOMPurify.sanitize(html, ALLOWED) ?? "");
    linkLocations(element);
    element.onclick = openLocation;
  };
}

/** Cuts highlighted code between lines where no span is open, so that only its end is drawn again as it grows. */
function pieces(html: string): string[] {
  const all: string[] = [];
  let [start, depth] = [0, 0];
  for (const { 0: mark, index } of html.matchAll(/<\/?|\n/g)) {
    if (mark === "<") depth++;
    else if (mark === "</") depth--;
    else if (depth === 0 && index - start >= PIECE_LENGTH) {
      all.push(html.slice(start, index + 1));
      start = index + 1;
    }
  }
  return [...all, html.slice(start)];
}

function escapeHtml(text: string): string {
  return text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** Only the web and files can be linked to. Any other scheme, such as `command:`, leaves just the label. */
function link(href: string, label: string): string {
  if (WEB_ADDRESS.test(href)) return `<a href="${escapeHtml(href)}" title="${escapeHtml(href)}">${label}</a>`;
  const path = href.replace(/^file:\/\//, "").replaceAll("%20", " ");
  if (/^(#|[a-z][a-z\d+.-]*:(?!\d))/i.test(path)) return label;
  return `<a href="#" data-location="${escapeHtml(path)}" title="${escapeHtml(path)}">${label}</a>`;
}

function highlight(code: string, info = ""): string {
  const [language = ""] = info.split(/\s/);
  if (code.length > MAX_HIGHLIGHTED || !highlighter.getLanguage(language)) return escapeHtml(code);
  return highlighter.highlight(code, { language, ignoreIllegals: true }).value;
}

function linkLocations(root: HTMLElement): void {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const texts: Text[] = [];
  while (walker.nextNode()) texts.push(walker.currentNode as Text);
  for (const text of texts) {
    if (text.parentElement?.closest("a, pre")) continue;
    const isFileName = text.parentElement?.tagName === "CODE" && FILE_IN_CODE.test(text.data);
    // Going backwards keeps the earlier matches' places true.
    for (const match of [...text.data.matchAll(isFileName ? /.+/g : LOCATION)].reverse()) {
      const range = new Range();
      range.setStart(text, match.index);
      range.setEnd(text, match.index + match[0].length);
      const anchor = Object.assign(document.createElement("a"), { href: "#" });
      anchor.dataset.location = match[0];
      range.surroundContents(anchor);
    }
  }
}

function openLocation(event: MouseEvent): void {
  const location = (event.target as Element).closest("a")?.dataset.location;
  if (location === undefined) return;
  event.preventDefault();
  event.stopPropagation();
  void ask("openLocation", location);
}
