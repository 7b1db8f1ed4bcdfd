// The page inside a view.

import "@vscode/codicons/dist/codicon.css";
import "./styles/base.css";
import "./styles/transcript.css";
import "./styles/code.css";
import "./styles/composer.css";
import { render } from "preact";
import type { Problem } from "../shared/bridge";
import type { Conversation } from "../shared/conversation";
import { oneLine, title } from "../shared/words";
import { AgentFooter } from "./agents";
import { Composer } from "./composer";
import { Button, Icon, Prose } from "./controls";
import { Panels } from "./panels";
import { ask, connect, conversation, surroundings } from "./store";
import { Transcript } from "./transcript";

function App() {
  const around = surroundings.value;
  const state = conversation.value;
  if (!around) return null;
  const { problem } = around;
  const hasBegun = state !== null && (state.turns.length + state.notices.length > 0 || !!state.thread.waiting);
  return (
    <main aria-label="Threadkeep">
      {around.isDemo && (
        <Banner icon="beaker" text="Demo: the model is scripted. The rest is real, in a scratch folder.">
          <Button onClick={() => ask("run", "leaveDemo")}>Leave</Button>
        </Banner>
      )}
      {state && <Origin state={state} />}
      {hasBegun && <Transcript key={state.thread.id} state={state} />}
      {!hasBegun && !problem && <Welcome />}
      {problem && <ProblemCard problem={problem} />}
      {state && <Panels state={state} />}
      {state?.thread.parentThreadId ? (
        <AgentFooter state={state} />
      ) : (
        (state || !problem) && <Composer state={state} around={around} />
      )}
      <div class="unseen" role="status">
        {state && announcement(state)}
      </div>
    </main>
  );
}

function Banner(props: { icon: string; text: string; children: preact.ComponentChildren }) {
  return (
    <div class="banner">
      <Icon name={props.icon} />
      <span>{props.text}</span>
      {props.children}
    </div>
  );
}

function Origin({ state }: { state: Conversation }) {
  const { worktree, parentThreadId } = state.thread;
  if (parentThreadId) {
    return (
      <Banner icon="hubot" text={`Sub-agent ${title(state.thread)}${worktree ? ", in a worktree" : ""}`}>
        <Button onClick={() => ask("openThread", parentThreadId)}>Back</Button>
      </Banner>
    );
  }
  if (!worktree) return null;
  return (
    <Banner icon="git-branch" text="In a worktree">
      <Button onClick={() => ask("run", "merge")}>Merge…</Button>
    </Banner>
  );
}

function Welcome() {
  return (
    <div class="welcome">
      <Icon name="comment-discussion" />
      <h1>What shall we work on?</h1>
      <p>A thread goes on when you close this window, and your terminal can join it.</p>
      <dl>
        <dt>@</dt>
        <dd>Mention a file</dd>
        <dt>$</dt>
        <dd>Use a skill</dd>
        <dt>/</dt>
        <dd>See the commands</dd>
      </dl>
    </div>
  );
}

function ProblemCard({ problem }: { problem: Problem }) {
  return (
    <div class="problem" role="alert">
      <h1>{problem.title}</h1>
      <p>
        <Prose text={problem.detail} />
      </p>
      <div class="buttons">
        {problem.fixes.map(({ label, command }, index) => (
          <Button key={command} primary={index === 0} onClick={() => ask("run", command)}>
            {label}
          </Button>
        ))}
      </div>
    </div>
  );
}

/** A screen reader hears of questions and of a turn's end, and not of each word on the way. */
function announcement(state: Conversation): string {
  const turn = state.turns.at(-1);
  if (state.questions.length > 0) return "The agent waits for your answer.";
  if (!turn) return "";
  if (turn.status === "inProgress") return "The agent is working.";
  if (turn.status !== "completed") return `The turn has ended early. ${turn.error?.message ?? ""}`;
  const answer = turn.items.findLast((item) => item.type === "agentMessage");
  return `Done. ${oneLine(answer?.text ?? "", 1000)}`;
}

render(<App />, document.body);
connect();
