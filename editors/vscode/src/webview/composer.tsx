// Where a message is written, with its menu, its attachments and the thread's settings.

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Suggestion, Surroundings } from "../shared/bridge";
import { type Conversation, runningTurn } from "../shared/conversation";
import { typedText } from "../shared/words";
import { Icon, IconButton } from "./controls";
import { Chip } from "./items";
import { ModelPickers, ModePickers, Usage } from "./status";
import { ask, draft, focusRequests, sentMessages, setDraft } from "./store";

/** A command counts only at the start of the message. */
const WORD_AT_CARET = /(?:^\/[\w:.-]*|(?<!\S)[@$]\S*)$/;

interface Menu {
  word: string;
  suggestions: Suggestion[];
  chosen: number;
}

export function Composer({ state, around }: { state: Conversation | null; around: Surroundings }) {
  const input = useRef<HTMLTextAreaElement>(null);
  const isSending = useRef(false);
  const [menu, setMenu] = useState<Menu | null>(null);
  const text = draft.value;
  const isRunning = state !== null && runningTurn(state) !== undefined;
  const isEmpty = text.trim() === "" && around.attachments.length === 0;
  const settings = state?.settings ?? around.defaults;

  useEffect(() => {
    if (focusRequests.value > 0) input.current?.focus();
  }, [focusRequests.value]);
  useLayoutEffect(() => {
    isSending.current = false;
  }, [sentMessages.value]);
  useLayoutEffect(() => {
    if (text === "") setMenu(null);
  }, [text]);
  useLayoutEffect(
    () => document.getElementById(`suggestion-${menu?.chosen}`)?.scrollIntoView({ block: "nearest" }),
    [menu],
  );

  const wordAtCaret = () => WORD_AT_CARET.exec(draft.value.slice(0, input.current?.selectionStart))?.[0];

  async function offer() {
    const word = wordAtCaret();
    if (!word) return setMenu(null);
    const suggestions = await ask("suggest", word);
    if (word === wordAtCaret()) setMenu(suggestions?.length ? { word, suggestions, chosen: 0 } : null);
  }

  async function send(when: "now" | "afterTurn") {
    if (isSending.current || (draft.value.trim() === "" && around.attachments.length === 0)) return;
    isSending.current = true;
    setMenu(null);
    await ask("send", draft.value, when);
    isSending.current = false;
  }

  function take(suggestion: Suggestion, andSend: boolean) {
    const [element, word] = [input.current, wordAtCaret()];
    setMenu(null);
    if (!element || !word) return;
    element.setRangeText(`${suggestion.text} `, element.selectionStart - word.length, element.selectionStart, "end");
    setDraft(element.value);
    if (andSend && suggestion.text.startsWith("/") && !suggestion.text.includes(":")) void send("now");
  }

  /** Returns whether the key meant something here. */
  function press({ key, shiftKey, altKey }: KeyboardEvent): boolean {
    // A menu for an earlier word is about to be replaced.
    const suggestion = menu && menu.word === wordAtCaret() ? menu.suggestions[menu.chosen] : undefined;
    if (menu && (key === "ArrowDown" || key === "ArrowUp")) {
      const { length } = menu.suggestions;
      setMenu({ ...menu, chosen: (menu.chosen + (key === "ArrowDown" ? 1 : length - 1)) % length });
    } else if (suggestion && !shiftKey && (key === "Enter" || key === "Tab")) {
      take(suggestion, key === "Enter");
    } else if (key === "Escape" && menu) {
      setMenu(null);
    } else if (key === "Escape" && isRunning) {
      void ask("run", "interrupt");
    } else if (key === "Enter" && !shiftKey) {
      void send(altKey ? "afterTurn" : "now");
    } else if (key === "ArrowUp" && draft.value === "" && state) {
      const last = state.turns.flatMap((turn) => turn.items).findLast((item) => item.type === "userMessage");
      setDraft(typedText(last?.content ?? []));
    } else {
      return false;
    }
    return true;
  }

  return (
    <div class="composer">
      {around.unsaved.length > 0 && (
        <p class="notice">
          <Icon name="warning" tone="warning" />
          <span>
            Not saved: {around.unsaved.join(", ")}. The agent works on the saved text.{" "}
            <button type="button" class="link" onClick={() => ask("run", "saveAll")}>
              Save all
            </button>
          </span>
        </p>
      )}
      {text.startsWith("!") && <p class="note">This runs as your own command, outside the sandbox.</p>}
      <div class="box">
        {menu && <Suggestions menu={menu} take={(suggestion) => take(suggestion, true)} />}
        {around.attachments.length > 0 && (
          <ul class="chips" aria-label="Attachments">
            {around.attachments.map((part, index) => (
              <Chip key={index} part={part} onRemove={() => ask("detach", index)} />
            ))}
          </ul>
        )}
        <textarea
          ref={input}
          rows={2}
          value={text}
          aria-label="Message"
          aria-autocomplete="list"
          aria-controls={menu ? "suggestions" : undefined}
          aria-activedescendant={menu ? `suggestion-${menu.chosen}` : undefined}
          placeholder={isRunning ? "Steer, or queue with Alt+Enter" : "Ask, or describe a change"}
          onInput={(event) => {
            setDraft(event.currentTarget.value);
            void offer();
          }}
          onKeyDown={(event) => {
            if (event.isComposing || !press(event)) return;
            event.preventDefault();
            event.stopPropagation();
          }}
          onBlur={() => setMenu(null)}
          onPaste={(event) => attachImages(event, event.clipboardData)}
          onDrop={(event) => attachImages(event, event.dataTransfer)}
        />
        <div class="tools">
          {settings && <ModelPickers settings={settings} />}
          {isRunning && !isEmpty && <IconButton icon="list-ordered" label="Queue" onClick={() => send("afterTurn")} />}
          {isRunning && isEmpty ? (
            <IconButton icon="stop-circle" label="Stop" onClick={() => ask("run", "interrupt")} />
          ) : (
            <IconButton icon="send" label={isRunning ? "Steer" : "Send"} onClick={() => send("now")} />
          )}
        </div>
      </div>
      <div class="footer">
        {settings && <ModePickers settings={settings} />}
        {state && <Usage state={state} />}
      </div>
    </div>
  );
}

function Suggestions({ menu, take }: { menu: Menu; take(suggestion: Suggestion): void }) {
  return (
    <div id="suggestions" class="menu" role="listbox" aria-label="Suggestions" tabIndex={-1}>
      {menu.suggestions.map((suggestion, index) => (
        <div
          key={suggestion.text}
          id={`suggestion-${index}`}
          role="option"
          tabIndex={-1}
          aria-selected={index === menu.chosen}
          onMouseDown={(event) => {
            // The composer keeps the focus.
            event.preventDefault();
            take(suggestion);
          }}
        >
          {suggestion.label} <span class="note">{suggestion.detail}</span>
        </div>
      ))}
    </div>
  );
}

function attachImages(event: Event, data: DataTransfer | null): void {
  // Spreadsheets copy a picture of their cells along with the text.
  if (!data || data.types.includes("text/plain")) return;
  for (const file of [...data.files].filter(({ type }) => type.startsWith("image/"))) {
    event.preventDefault();
    const reader = new FileReader();
    reader.onload = () => ask("attachImage", String(reader.result));
    reader.readAsDataURL(file);
  }
}
