// Small parts that look like VS Code's own.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { ask } from "./store";

/** A codicon. Without a label it is only decoration. */
export function Icon({ name, label, tone }: { name: string; label?: string; tone?: "good" | "bad" | "warning" }) {
  const classes = `codicon codicon-${name} ${name === "loading" ? "spin" : ""} ${tone ?? ""}`;
  if (!label) return <i class={classes} aria-hidden="true" />;
  return <i class={classes} role="img" aria-label={label} title={label} />;
}

export function Label({ icon, text }: { icon: string; text: string }) {
  return (
    <>
      <Icon name={icon} />
      <span class="label">{text}</span>
    </>
  );
}

export function Line(props: { icon: string; text: string }) {
  return (
    <div class="line">
      <Label {...props} />
    </div>
  );
}

export function Button(props: { onClick(): unknown; primary?: boolean; children: ComponentChildren }) {
  return (
    <button type="button" class={props.primary ? "button primary" : "button"} onClick={props.onClick}>
      {props.children}
    </button>
  );
}

export function IconButton({ icon, label, onClick }: { icon: string; label: string; onClick(): unknown }) {
  return (
    <button type="button" class="quiet" aria-label={label} title={label} onClick={onClick}>
      <Icon name={icon} />
    </button>
  );
}

export function CopyButton({ text, label }: { text: string; label: string }) {
  const [isCopied, setCopied] = useState(false);
  async function copy() {
    await ask("copy", text);
    setCopied(true);
    setTimeout(() => setCopied(false), 1500);
  }
  return <IconButton icon={isCopied ? "check" : "copy"} label={label} onClick={copy} />;
}

/** A line that opens. It follows `startsOpen` until the user has chosen. What is closed is not drawn. */
export function Fold(props: { summary: ComponentChildren; startsOpen?: boolean; children: ComponentChildren }) {
  const [choice, setChoice] = useState<boolean>();
  const isOpen = choice ?? props.startsOpen ?? false;
  return (
    <div class="fold">
      <button type="button" class="line" aria-expanded={isOpen} onClick={() => setChoice(!isOpen)}>
        {props.summary}
        <Icon name={isOpen ? "chevron-down" : "chevron-right"} />
      </button>
      {isOpen && <div class="inside">{props.children}</div>}
    </div>
  );
}

/** A sentence of the daemon's, which puts commands in backticks. */
export function Prose({ text }: { text: string }) {
  return (
    <span class="prose">
      {text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}
    </span>
  );
}

export function Counts({ added, removed }: { added: number; removed: number }) {
  return (
    <span class="counts">
      {added > 0 && <span class="added">+{added}</span>}
      {removed > 0 && <span class="removed">−{removed}</span>}
    </span>
  );
}
