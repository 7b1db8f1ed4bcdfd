// The thread's settings and what it has used.

import type { ComponentChildren } from "preact";
import type { Command } from "../shared/bridge";
import type { Conversation, Settings } from "../shared/conversation";
import { permissions } from "../shared/words";
import { Icon } from "./controls";
import { ask } from "./store";

function Picker(props: { command: Command; name: string; value: string; children?: ComponentChildren }) {
  const label = `${props.name}: ${props.value}`;
  return (
    <button type="button" class="quiet" title={label} aria-label={label} onClick={() => ask("run", props.command)}>
      {props.children}
      <span class="label">{props.value}</span>
    </button>
  );
}

export function ModelPickers({ settings }: { settings: Settings }) {
  return (
    <div class="pickers">
      <Picker command="model" name="Model" value={settings.model} />
      <Picker command="effort" name="Reasoning effort" value={settings.effort ?? "default"}>
        <Icon name="lightbulb" />
      </Picker>
    </div>
  );
}

export function ModePickers({ settings }: { settings: Settings }) {
  return (
    <div class="pickers">
      <Picker command="permissions" name="Permissions" value={permissions(settings)}>
        {settings.sandbox === "dangerFullAccess" ? <Icon name="warning" tone="warning" /> : <Icon name="shield" />}
      </Picker>
      <button
        type="button"
        class="quiet"
        title="In plan mode the agent only reads, and proposes a plan"
        aria-pressed={settings.mode === "plan"}
        onClick={() => ask("run", "plan")}
      >
        Plan
      </button>
    </div>
  );
}

/** A narrow bar has room for only the share of the context and the cost. */
export function Usage({ state: { usage, cost } }: { state: Conversation }) {
  if (!usage || usage.last.totalTokens === 0) return null;
  const { last, modelContextWindow: window } = usage;
  const percent = (part: number, whole: number) => `${Math.round((100 * part) / Math.max(whole, 1))}%`;
  const used = window ? percent(last.totalTokens, window) : last.totalTokens.toLocaleString("en");
  const detail = ` ${window ? "context" : "tokens"} · ${percent(last.cachedInputTokens, last.inputTokens)} cached`;
  // List prices are in dollars. The user's own are in whatever currency they chose.
  const spent =
    cost && cost.amount >= 0.0005
      ? ` · ${cost.isEstimate ? "~$" : "cost "}${cost.amount.toFixed(cost.amount < 1 ? 3 : 2)}`
      : "";
  return (
    <p class="note usage" title={used + detail + spent}>
      <Icon name="pie-chart" />
      <span>
        {used}
        <span class="roomy">{detail}</span>
        {spent}
      </span>
    </p>
  );
}
