// Each kind of item.

import { memo } from "preact/compat";
import { count, hunkLines } from "../shared/diffs";
import type {
  CommandExecutionItem,
  CommandExecutionStatus,
  FileUpdateChange,
  JsonValue,
  ThreadItem,
  UserInput,
} from "../shared/protocol";
import { attachmentName, isTyped, oneLine, plural, readingTitle, reveal, shortPath, typedText } from "../shared/words";
import { AgentActivity, AgentCall } from "./agents";
import { Code, Coloured, Diff, tail } from "./code";
import { Button, Counts, Fold, Icon, IconButton, Label, Line } from "./controls";
import { Markdown } from "./markdown";
import { ask } from "./store";

const LIVE_LINES = 12;
const OUTPUT_LINES = 30;
const DIFF_LINES = 200;
/** A longer diff starts closed. */
const SHORT_DIFF_LINES = 16;
const MAX_RESULT_SHOWN = 4000;

/** `isLive` marks the last item of a running turn. */
export const Item = memo(({ item, cwd, isLive }: { item: ThreadItem; cwd: string; isLive: boolean }) => {
  switch (item.type) {
    case "userMessage":
      return <UserMessage content={item.content} />;
    case "agentMessage":
      return <Markdown text={item.text} />;
    case "plan":
      return (
        <section class="card proposal" aria-label="Proposed plan">
          <Line icon="checklist" text="Proposed plan" />
          <Markdown text={item.text} />
        </section>
      );
    case "reasoning": {
      const text = (item.summary.length > 0 ? item.summary : item.content).join("\n\n");
      if (!text) return null;
      const heading = /^\*\*(.+)\*\*/.exec(text)?.[1] ?? "Reasoning";
      return (
        <Fold startsOpen={isLive} summary={<Label icon="lightbulb" text={heading} />}>
          <div class="reasoning">
            <Markdown text={text.replace(/^\*\*.+\*\*\n/, "")} />
          </div>
        </Fold>
      );
    }
    case "commandExecution":
      return <Command item={item} cwd={cwd} />;
    case "fileChange":
      if (item.changes.length === 0) {
        return (
          <Fold summary={<Label icon="edit" text="A patch was not applied" />}>
            <Code>{item.failure ?? "It changes nothing."}</Code>
          </Fold>
        );
      }
      return (
        <>
          {item.changes.map((change) => (
            <FileChange key={change.path} change={change} status={item.status} cwd={cwd} />
          ))}
          {item.failure && <p class="note">{item.failure}</p>}
        </>
      );
    case "mcpToolCall": {
      const result = item.error?.message ?? item.result?.content.map(blockText).join("\n");
      return (
        <ToolCall name={`${item.server}: ${item.tool}`} status={item.status} input={item.arguments} result={result} />
      );
    }
    case "dynamicToolCall": {
      const result = item.contentItems?.map(blockText).join("\n");
      return <ToolCall name={item.tool} status={item.status} input={item.arguments} result={result} />;
    }
    case "subAgentActivity":
      return <AgentActivity item={item} />;
    case "collabAgentToolCall":
      return <AgentCall item={item} />;
    case "hookPrompt":
      return (
        <Fold startsOpen summary={<Label icon="symbol-event" text="A hook asks it to go on" />}>
          <Code>{item.fragments.map(({ text }) => text.trim()).join("\n\n")}</Code>
        </Fold>
      );
    case "webSearch":
      return <Line icon="globe" text={`Searched the web: ${item.query}`} />;
    case "imageView":
      return (
        <button type="button" class="line" onClick={() => ask("openLocation", item.path)}>
          <Label icon="file-media" text={`Looked at ${shortPath(item.path, cwd)}`} />
        </button>
      );
    case "contextCompaction":
      return <Line icon="fold" text={item.failed ? "The history could not be summarized" : "Summarized the history"} />;
    case "enteredReviewMode":
      return <Line icon="eye" text={`Review of ${item.review}`} />;
    case "exitedReviewMode":
      return (
        <div class="buttons">
          <Button onClick={() => ask("showFindings", item.id)}>Show the findings in the editor</Button>
        </div>
      );
    default:
      // A newer daemon may have kinds that this version does not know.
      return <Line icon="circle-small" text={(item satisfies never as ThreadItem).type} />;
  }
});

function Outcome({ status }: { status: CommandExecutionStatus }) {
  if (status === "inProgress") return <Icon name="loading" label="Running" />;
  if (status === "declined") return <Icon name="circle-slash" label="Declined" />;
  return status === "failed" ? <Icon name="error" tone="bad" label="Failed" /> : null;
}

function UserMessage({ content }: { content: UserInput[] }) {
  const text = typedText(content);
  const isInText = (part: UserInput) => "name" in part && text.includes(part.name);
  const attached = content.filter((part) => !isTyped(part) && !isInText(part));
  return (
    <div class="user">
      <span class="unseen">You: </span>
      {text && <p>{text}</p>}
      {attached.length > 0 && (
        <ul class="chips">
          {attached.map((part, index) => (
            <Chip key={index} part={part} />
          ))}
        </ul>
      )}
    </div>
  );
}

export function Chip({ part, onRemove }: { part: UserInput; onRemove?(): void }) {
  const [icon, name, detail] = describe(part);
  const isInline = part.type === "image" && part.url.startsWith("data:image/");
  return (
    <li class="chip" title={oneLine(detail, 500)}>
      {isInline ? <img src={part.url} alt="Attachment" /> : <Label icon={icon} text={name} />}
      {onRemove && <IconButton icon="close" label={`Remove ${name}`} onClick={onRemove} />}
    </li>
  );
}

function describe(part: UserInput): [icon: string, name: string, detail: string] {
  switch (part.type) {
    case "text":
      return ["selection", attachmentName(part) ?? "text", part.text];
    case "image":
      return ["file-media", "image", ""];
    case "localImage":
      return ["file-media", part.path.split("/").at(-1) ?? "image", part.path];
    case "skill":
      return ["book", part.name, part.path];
    case "mention":
      return ["file", part.name, part.path];
  }
}

function Command({ item, cwd }: { item: CommandExecutionItem; cwd: string }) {
  const isRunning = item.status === "inProgress";
  const output = tail(item.aggregatedOutput ?? "", isRunning ? LIVE_LINES : OUTPUT_LINES);
  // The user who typed a command knows it by its own words.
  const reading = item.source === "userShell" ? undefined : readingTitle(item.commandActions, cwd);
  const summary = (
    <>
      {reading ? (
        <Label icon="search" text={reveal(reading)} />
      ) : (
        <>
          <Icon name="terminal" />
          <code class="label">{reveal(oneLine(item.command, 300))}</code>
        </>
      )}
      {!!item.exitCode && <span class="note">exit {item.exitCode}</span>}
      <Outcome status={item.status} />
    </>
  );
  const isNotable = isRunning || item.status === "failed" || !!item.exitCode || item.source === "userShell";
  const isLong = reading !== undefined || item.command.length > 32 || item.command.includes("\n");
  return (
    <Fold summary={summary} startsOpen={isNotable && (output.text !== "" || !!item.failure)}>
      {isLong && <Code>{reveal(item.command)}</Code>}
      <Code>{output.text ? <Coloured text={output.text} /> : <span class="note">No output</span>}</Code>
      {item.failure && <p class="note">{item.failure}</p>}
      {output.isCut && (
        <button type="button" class="link" onClick={() => ask("openOutput", item.id)}>
          Open all the output
        </button>
      )}
    </Fold>
  );
}

export function changeTitle({ path, kind }: FileUpdateChange, cwd: string): string {
  const name = shortPath(path, cwd);
  if (kind.type === "update" && kind.move_path) return reveal(`Move ${name} to ${shortPath(kind.move_path, cwd)}`);
  return reveal(`${{ add: "Add", delete: "Delete", update: "Edit" }[kind.type]} ${name}`);
}

function FileChange({
  change,
  status,
  cwd,
}: {
  change: FileUpdateChange;
  status: CommandExecutionStatus;
  cwd: string;
}) {
  const lines = hunkLines(change);
  const summary = (
    <>
      <Label icon="edit" text={changeTitle(change, cwd)} />
      <Counts {...count(lines)} />
      <Outcome status={status} />
    </>
  );
  return (
    <Fold summary={summary} startsOpen={status === "completed" && lines.length <= SHORT_DIFF_LINES}>
      <Diff lines={lines.slice(0, DIFF_LINES)} />
      {lines.length > DIFF_LINES && <p class="note">and {plural(lines.length - DIFF_LINES, "more line")}</p>}
    </Fold>
  );
}

function ToolCall(props: { name: string; status: CommandExecutionStatus; input: JsonValue; result?: string }) {
  const summary = (
    <>
      <Label icon="plug" text={props.name} />
      <Outcome status={props.status} />
    </>
  );
  const cut = (text: string) => (text.length > MAX_RESULT_SHOWN ? `${text.slice(0, MAX_RESULT_SHOWN)}…` : text);
  return (
    <Fold summary={summary}>
      <Code>{cut(JSON.stringify(props.input, null, 2))}</Code>
      {props.result && <Code>{cut(props.result)}</Code>}
    </Fold>
  );
}

function blockText(block: JsonValue): string {
  const { text, type } = (block ?? {}) as { text?: unknown; type?: unknown };
  return typeof text === "string" ? text : `[${type}]`;
}
