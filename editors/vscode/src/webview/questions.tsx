// Requests for approval. Each shows all of what would be done, and the daemon's words for what a yes grants.

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Question } from "../shared/conversation";
import { hunkLines } from "../shared/diffs";
import type {
  CommandExecutionApprovalDecision,
  CommandExecutionRequestApprovalParams,
  Thread,
} from "../shared/protocol";
import { reveal, title as threadTitle } from "../shared/words";
import { Code, Diff } from "./code";
import { Button, Icon, Label, Prose } from "./controls";
import { ElicitationForm, ModelQuestions } from "./forms";
import { changeTitle } from "./items";
import { ask } from "./store";

/** A question can appear under the pointer, as the next one does after an answer. A click meant for something else must not count. */
const ARMING_MS = 400;
const USUAL_DECISIONS = ["accept", "acceptForSession", "decline"] as const;

/** `thread` is the one that the view shows, which may be above the one that asks. */
export function QuestionCard({ question, thread }: { question: Question; thread: Thread }) {
  const { id, request, item } = question;
  const agent = question.agent?.id === thread.id ? undefined : question.agent;
  const { cwd } = agent ?? thread;
  const card = (title: string, body: ComponentChildren) => (
    <Card title={title}>
      {agent && (
        <button type="button" class="line" title="Open its thread" onClick={() => ask("openThread", agent.id)}>
          <Label icon="hubot" text={`Asked by ${threadTitle(agent)}${cwd === thread.cwd ? "" : ", in a worktree"}`} />
          <Icon name="arrow-right" />
        </button>
      )}
      {body}
    </Card>
  );
  switch (request.method) {
    case "item/commandExecution/requestApproval": {
      const { params } = request;
      const isAboutAccess = !!params.networkApprovalContext || !!params.port;
      return card(
        commandTitle(params),
        <>
          {!isAboutAccess && <Code>{reveal(params.command ?? "")}</Code>}
          {!isAboutAccess && params.cwd && params.cwd !== cwd && <p>In {reveal(params.cwd)}</p>}
          <p>{reveal(params.reason ?? "")}</p>
          <Decisions
            decisions={params.availableDecisions ?? USUAL_DECISIONS}
            rules={params.proposedRules}
            decide={(decision) => ask("answer", id, { decision })}
          />
        </>,
      );
    }
    case "item/fileChange/requestApproval":
      return card(
        "Change these files?",
        <>
          {(item?.type === "fileChange" ? item.changes : []).map((change) => (
            <div key={change.path}>
              <p class="path">{changeTitle(change, cwd)}</p>
              <Diff lines={hunkLines(change)} />
            </div>
          ))}
          <button type="button" class="link" onClick={() => ask("openProposal", id)}>
            Open in the diff editor
          </button>
          <p>{reveal(request.params.reason ?? "")}</p>
          <Decisions decisions={USUAL_DECISIONS} decide={(decision) => ask("answer", id, { decision })} />
        </>,
      );
    case "mcpServer/elicitation/request": {
      const { params } = request;
      const meta = params._meta as { codex_approval_kind?: string; tool_params?: unknown } | null | undefined;
      if (meta?.codex_approval_kind !== "mcp_tool_call") {
        return card(`The MCP server ${params.serverName} asks`, <ElicitationForm id={id} request={params} />);
      }
      const answers = {
        accept: { action: "accept", content: {} },
        acceptForSession: { action: "accept", content: {}, _meta: { persist: "session" } },
        decline: { action: "decline" },
      } as const;
      return card(
        "Use this tool?",
        <>
          <Code>{reveal(JSON.stringify(meta.tool_params ?? {}, null, 2))}</Code>
          <p>{reveal(params.message)}</p>
          <Decisions decisions={USUAL_DECISIONS} decide={(decision) => ask("answer", id, answers[decision])} />
        </>,
      );
    }
    case "item/tool/requestUserInput":
      return card("The agent asks", <ModelQuestions id={id} questions={request.params.questions} />);
  }
}

function Card({ title, children }: { title: string; children: ComponentChildren }) {
  const [isArmed, setArmed] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setArmed(true), ARMING_MS);
    return () => clearTimeout(timer);
  }, []);
  return (
    <fieldset class="card question" aria-label={title} disabled={!isArmed}>
      <header>
        <Icon name="question" />
        <strong>{reveal(title)}</strong>
      </header>
      {children}
    </fieldset>
  );
}

function commandTitle({ networkApprovalContext: network, port }: CommandExecutionRequestApprovalParams): string {
  if (network) return `Connect to ${network.host}?`;
  return port ? `Open port ${port} on this machine?` : "Run this command?";
}

function Decisions<Decision extends CommandExecutionApprovalDecision>(props: {
  decisions: readonly Decision[];
  rules?: string[] | null;
  decide(decision: Decision): void;
}) {
  const once = props.decisions.filter((decision) => decision === "accept" || decision === "decline");
  // The composer's Stop is the way to cancel.
  const lasting = props.decisions.filter((decision) => !once.includes(decision) && decision !== "cancel");
  return (
    <>
      <div class="buttons">
        {once.map((decision, index) => (
          <Button key={index} primary={decision === "accept"} onClick={() => props.decide(decision)}>
            {decision === "accept" ? "Yes" : "No"}
          </Button>
        ))}
      </div>
      <div class="buttons lasting">
        {lasting.map((decision, index) => (
          <button key={index} type="button" class="link" onClick={() => props.decide(decision)}>
            <Prose text={reveal(lastingLabel(decision, props.rules))} />
          </button>
        ))}
      </div>
    </>
  );
}

function lastingLabel(decision: CommandExecutionApprovalDecision, rules?: string[] | null): string {
  if (typeof decision === "string") return "Yes, and always in this thread";
  if ("applyNetworkPolicyAmendment" in decision) {
    const { action, host } = decision.applyNetworkPolicyAmendment.network_policy_amendment;
    return `${action === "allow" ? "Yes" : "No"}, and in this project always ${action} ${host}`;
  }
  const words = decision.acceptWithExecpolicyAmendment.execpolicy_amendment.join(" ");
  return `Yes, and in this project always ${rules?.join(", and ") ?? `run \`${words} …\``}`;
}
