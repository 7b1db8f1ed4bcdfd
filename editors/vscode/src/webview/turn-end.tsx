// What follows a turn's items: how it ended, what it changed, and what can be done about it.

import { useEffect, useState } from "preact/hooks";
import { type Conversation, runningTurn } from "../shared/conversation";
import type { FileSummary } from "../shared/diffs";
import type { Turn } from "../shared/protocol";
import { mayWrite, plural } from "../shared/words";
import { Button, CopyButton, Counts, Icon, IconButton, Prose } from "./controls";
import { ask, surroundings } from "./store";

const MAX_FILES_SHOWN = 8;

export function TurnEnd({ turn, state }: { turn: Turn; state: Conversation }) {
  // A turn has no items if a hook dropped its message.
  if (turn.status === "inProgress" || (turn.status === "completed" && turn.items.length === 0)) return null;
  const isOwn = !state.thread.parentThreadId;
  const isLast = isOwn && turn === state.turns.at(-1);
  const answer = turn.items.findLast((item) => item.type === "agentMessage");
  const mayHaveWritten = turn.items.some(mayWrite);
  const hasPlan = turn.items.some(({ type }) => type === "plan");
  return (
    <div class="turn-end">
      {turn.status !== "completed" && (
        <p class="notice">
          {turn.status === "failed" ? <Icon name="error" tone="bad" label="Failed" /> : <Icon name="debug-stop" />}
          <Prose
            text={[turn.error?.message ?? "Interrupted.", turn.error?.additionalDetails].filter(Boolean).join("\n")}
          />
        </p>
      )}
      {isLast && turn.status !== "completed" && (
        <div class="buttons">
          <Button primary onClick={() => ask("run", "continue")}>
            Continue
          </Button>
          {turn.error?.codexErrorInfo === "unauthorized" && (
            <Button onClick={() => ask("run", "login")}>Sign in</Button>
          )}
        </div>
      )}
      {isLast && hasPlan && state.settings.mode === "plan" && (
        <div class="buttons">
          <Button primary onClick={() => ask("carryOutPlan")}>
            Carry out the plan
          </Button>
        </div>
      )}
      {state.changes?.turnId === turn.id && <Changes turnId={turn.id} files={state.changes.files} canUndo={isOwn} />}
      <div class="turn-tools">
        {answer && <CopyButton text={answer.text} label="Copy the answer" />}
        {mayHaveWritten && (
          <IconButton
            icon="diff-multiple"
            label="Open the changes from this turn on"
            onClick={() => ask("openChanges", turn.id)}
          />
        )}
        {isOwn && <IconButton icon="discard" label="Undo from this turn on" onClick={() => ask("undo", turn.id)} />}
        {isOwn && (
          <IconButton icon="repo-forked" label="Fork after this turn" onClick={() => ask("forkAfter", turn.id)} />
        )}
        {(turn.durationMs ?? 0) >= 1000 && <span class="note">{duration(turn.durationMs ?? 0)}</span>}
      </div>
    </div>
  );
}

function Changes({ turnId, files, canUndo }: { turnId: string; files: FileSummary[]; canUndo: boolean }) {
  const [isWhole, setWhole] = useState(false);
  const shown = isWhole ? files : files.slice(0, MAX_FILES_SHOWN);
  return (
    <section class="card changes" aria-label="Changed files">
      <header>
        <span class="label">{plural(files.length, "file")} changed</span>
        {canUndo && <Button onClick={() => ask("undo", turnId)}>Undo</Button>}
        <Button onClick={() => ask("openChanges", turnId)}>Open</Button>
      </header>
      <ul>
        {shown.map(({ path, ...counts }) => (
          <li key={path}>
            <button type="button" class="line" title={path} onClick={() => ask("openChanges", turnId, path)}>
              <span class="label">{path.slice(path.lastIndexOf("/") + 1)}</span>
              <Counts {...counts} />
              <span class="label wide note">{path.slice(0, Math.max(0, path.lastIndexOf("/")))}</span>
            </button>
            {canUndo && <IconButton icon="discard" label={`Undo ${path}`} onClick={() => ask("undo", turnId, path)} />}
          </li>
        ))}
      </ul>
      {shown.length < files.length && (
        <button type="button" class="link" onClick={() => setWhole(true)}>
          Show all
        </button>
      )}
    </section>
  );
}

/** The last line: what the thread is doing or waiting for. */
export function Working({ state }: { state: Conversation }) {
  const turn = runningTurn(state);
  const waiting = state.thread.waiting?.message;
  if (!surroundings.value?.isConnected) return surroundings.value?.problem ? null : <Status text="Reconnecting" />;
  if (waiting) return <Status icon="watch" text={waiting} />;
  if (!turn) return null;
  const { changes } = state;
  return (
    <Status text={state.activity ?? "Working"} since={turn.startedAt}>
      {changes?.turnId === turn.id && (
        <button type="button" class="link" onClick={() => ask("openChanges", turn.id)}>
          {plural(changes.files.length, "file")} changed
        </button>
      )}
    </Status>
  );
}

function Status(props: { icon?: string; text: string; since?: number | null; children?: preact.ComponentChildren }) {
  const [now, setNow] = useState(Date.now());
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  return (
    <p class="notice working">
      <Icon name={props.icon ?? "loading"} />
      <span>
        {props.text}
        {props.since ? ` · ${duration(now - props.since * 1000)}` : ""}
      </span>
      {props.children}
    </p>
  );
}

function duration(milliseconds: number): string {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  return seconds < 60 ? `${seconds} s` : `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
}
