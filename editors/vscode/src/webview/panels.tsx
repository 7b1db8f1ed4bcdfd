// What lasts beyond one item, kept in sight above the composer: the goal, the plan, sub-agents, jobs and the queue.

import { type Conversation, runningTurn } from "../shared/conversation";
import type { ThreadBackgroundTerminal, ThreadGoal, TurnPlanStep } from "../shared/protocol";
import { oneLine, typedText } from "../shared/words";
import { AgentsAtWork } from "./agents";
import { Fold, Icon, IconButton } from "./controls";
import { ask } from "./store";

const GOAL_STATES: Record<ThreadGoal["status"], string> = {
  active: "active",
  paused: "paused",
  blocked: "blocked",
  usageLimited: "out of quota",
  budgetLimited: "out of budget",
  complete: "done",
};

export function Panels({ state }: { state: Conversation }) {
  const { goal, plan, jobs, queue } = state;
  const isRunning = runningTurn(state) !== undefined;
  return (
    <div class="panels">
      {goal && <Goal goal={goal} />}
      {plan.length > 0 && <Plan steps={plan} isRunning={isRunning} />}
      <AgentsAtWork agents={state.agents} />
      {jobs.length > 0 && (
        <ul aria-label="Jobs">
          {jobs.map((job) => (
            <Job key={job.processId} job={job} />
          ))}
        </ul>
      )}
      {queue.length > 0 && (
        <ol aria-label="Queue">
          {queue.map(({ id, input }, index) => (
            <li key={id} class="line">
              <Icon
                name={state.isQueueHeld ? "debug-pause" : "list-ordered"}
                label={state.isQueueHeld ? "Held" : "Queued"}
              />
              <span class="label wide">{oneLine(typedText(input), 200) || "An attachment"}</span>
              {!isRunning && (
                <IconButton icon="play" label="Send now" onClick={() => ask("changeQueued", id, "start")} />
              )}
              {index > 0 && (
                <IconButton icon="arrow-up" label="Send first" onClick={() => ask("changeQueued", id, "raise")} />
              )}
              <IconButton icon="edit" label="Edit" onClick={() => ask("changeQueued", id, "edit")} />
              <IconButton
                icon="close"
                label="Remove from the queue"
                onClick={() => ask("changeQueued", id, "delete")}
              />
            </li>
          ))}
        </ol>
      )}
    </div>
  );
}

function Goal({ goal }: { goal: ThreadGoal }) {
  return (
    <section class="line" aria-label="Goal" title={[goal.objective, goal.reason].filter(Boolean).join("\n\n")}>
      <Icon name="target" />
      <span class="label wide">{goal.objective}</span>
      <span class="note">{GOAL_STATES[goal.status]}</span>
      {goal.status === "active" && (
        <IconButton icon="debug-pause" label="Pause the goal" onClick={() => ask("changeGoal", "paused")} />
      )}
      {goal.status !== "active" && goal.status !== "complete" && (
        <IconButton icon="play" label="Resume the goal" onClick={() => ask("changeGoal", "active")} />
      )}
      <IconButton icon="close" label="Clear the goal" onClick={() => ask("changeGoal", null)} />
    </section>
  );
}

function Plan({ steps, isRunning }: { steps: TurnPlanStep[]; isRunning: boolean }) {
  const done = steps.filter(({ status }) => status === "completed").length;
  const current = isRunning && steps.find(({ status }) => status === "inProgress")?.step;
  const summary = (
    <>
      <Icon name="checklist" />
      <span class="label wide">{current || "Plan"}</span>
      <span class="note">
        {done} of {steps.length}
      </span>
    </>
  );
  const marks = {
    completed: <Icon name="pass" tone="good" label="Done" />,
    inProgress: <Icon name="circle-large-filled" label="In progress" />,
    pending: <Icon name="circle-large-outline" label="To do" />,
  };
  return (
    <Fold summary={summary}>
      <ol aria-label="Plan">
        {steps.map(({ step, status }, index) => (
          <li key={index} class="notice">
            {marks[status]}
            <span>{step}</span>
          </li>
        ))}
      </ol>
    </Fold>
  );
}

function Job({ job }: { job: ThreadBackgroundTerminal }) {
  return (
    <li class="line">
      <Icon name="server-process" />
      <code class="label wide" title={job.command}>
        {oneLine(job.command, 200)}
      </code>
      {job.ports?.map((port) => (
        <button
          key={port}
          type="button"
          class="link"
          aria-label={`Open localhost:${port}`}
          onClick={() => ask("openPort", port)}
        >
          :{port}
        </button>
      ))}
      <IconButton icon="debug-stop" label="Stop the job" onClick={() => ask("stopJob", job.processId)} />
    </li>
  );
}
