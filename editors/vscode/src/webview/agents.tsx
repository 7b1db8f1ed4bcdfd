// Sub-agents: their items in a parent's conversation, those at work, and what a child has in place of the composer.

import { type Conversation, runningTurn } from "../shared/conversation";
import type { CollabAgentToolCallItem, SubAgentActivityItem, Thread } from "../shared/protocol";
import { agentName, isActive, needsAnswer, title } from "../shared/words";
import { Button, Icon, IconButton, Label } from "./controls";
import { Usage } from "./status";
import { ask } from "./store";

export function AgentActivity({ item }: { item: SubAgentActivityItem }) {
  const name = agentName(item.agentPath);
  const text = {
    started: `Started ${name}`,
    interacted: `Talked with ${name}`,
    interrupted: `${name} has stopped`,
    completed: `${name} has finished`,
  }[item.kind];
  return (
    <button type="button" class="line" title="Open its thread" onClick={() => ask("openThread", item.agentThreadId)}>
      <Label icon="hubot" text={text} />
      <Icon name="arrow-right" />
    </button>
  );
}

export function AgentCall({ item: { tool, status } }: { item: CollabAgentToolCallItem }) {
  const text = {
    spawnAgent: "Start an agent",
    sendMessage: "Write to an agent",
    followupTask: "Give an agent a task",
    wait: status === "inProgress" ? "Waiting for agents" : "Waited for agents",
    interruptAgent: "Stop an agent",
    listAgents: "Listed the agents",
  }[tool];
  return (
    <div class="line">
      <Label icon={tool === "wait" ? "watch" : "hubot"} text={text} />
      {status === "failed" && <Icon name="error" tone="bad" label="Failed" />}
    </div>
  );
}

export function AgentsAtWork({ agents }: { agents: Thread[] }) {
  const atWork = agents.filter(isActive);
  if (atWork.length === 0) return null;
  return (
    <ul aria-label="Sub-agents">
      {atWork.map((agent) => (
        <li key={agent.id} class="line">
          <button type="button" class="line" title={agent.preview} onClick={() => ask("openThread", agent.id)}>
            {needsAnswer(agent) ? <Icon name="bell-dot" tone="warning" /> : <Icon name="hubot" />}
            <span class="label">{title(agent)}</span>
            <span class="label wide note">{needsAnswer(agent) ? "waits for you" : "running"}</span>
          </button>
          <IconButton icon="debug-stop" label={`Stop ${title(agent)}`} onClick={() => ask("stopAgent", agent.id)} />
        </li>
      ))}
    </ul>
  );
}

export function AgentFooter({ state }: { state: Conversation }) {
  return (
    <div class="composer agent-footer">
      <p class="note">A sub-agent takes tasks only from its parent. Fork it to take over.</p>
      <div class="buttons">
        <Button onClick={() => ask("run", "fork")}>Fork</Button>
        {runningTurn(state) && <Button onClick={() => ask("run", "stop")}>Stop</Button>}
        <Usage state={state} />
      </div>
    </div>
  );
}
