// Choosing a thread's model, effort, permissions and mode.

import * as vscode from "vscode";
import type { ModeKind, ThreadSettingsUpdateParams } from "../shared/protocol";
import { PRESETS, permissions } from "../shared/words";
import { confirm } from "./messages";
import type { Session } from "./session";

async function update(session: Session, change: Omit<ThreadSettingsUpdateParams, "threadId">): Promise<void> {
  await session.daemon.call("thread/settings/update", { threadId: session.id, ...change });
}

async function models(session: Session) {
  const { data } = await session.daemon.call("model/list", {
    modelProvider: session.state.settings.provider,
    limit: 1000,
  });
  return data.filter((model) => !model.hidden);
}

function mark(isCurrent: boolean): vscode.ThemeIcon {
  return new vscode.ThemeIcon(isCurrent ? "check" : "blank");
}

export async function pickModel(session: Session, name?: string): Promise<void> {
  if (name) return update(session, { model: name });
  const choices = models(session).then((all) => [
    ...all.map(({ model, displayName, description }) => ({
      label: displayName,
      description,
      iconPath: mark(model === session.state.settings.model),
      model,
    })),
    { label: "Another model…", description: "", iconPath: mark(false), model: "" },
  ]);
  const chosen = await vscode.window.showQuickPick(choices, { title: "Model" });
  const model = chosen && (chosen.model || (await vscode.window.showInputBox({ title: "The model's name" })));
  if (model) await update(session, { model });
}

export async function pickEffort(session: Session, name?: string): Promise<void> {
  if (name) return update(session, { effort: name });
  const { model, effort } = session.state.settings;
  const known = (await models(session)).find((listed) => listed.model === model)?.supportedReasoningEfforts ?? [];
  const usual = ["low", "medium", "high"].map((reasoningEffort) => ({ reasoningEffort, description: "" }));
  const choices = (known.length > 1 ? known : usual).map(({ reasoningEffort, description }) => ({
    label: reasoningEffort,
    description,
    iconPath: mark(reasoningEffort === effort),
  }));
  const chosen = await vscode.window.showQuickPick(choices, { title: "Reasoning effort" });
  if (chosen) await update(session, { effort: chosen.label });
}

export async function pickPermissions(session: Session): Promise<void> {
  const current = permissions(session.state.settings);
  const choices = PRESETS.map((preset) => ({ ...preset, label: preset.name, iconPath: mark(preset.name === current) }));
  const chosen = await vscode.window.showQuickPick(choices, { title: "Permissions" });
  if (!chosen) return;
  if (chosen.sandbox === "dangerFullAccess") {
    const risk = "Its commands will run with no sandbox and no questions, and can do whatever you can.";
    if (!(await confirm("Give this thread full access?", [risk], "Give full access"))) return;
  }
  await update(session, { permissions: chosen.profile, approvalPolicy: chosen.approvals });
}

export async function setMode(session: Session, mode: ModeKind): Promise<void> {
  const { model, effort } = session.state.settings;
  const settings = { model, reasoning_effort: effort, developer_instructions: null };
  await update(session, { collaborationMode: { mode, settings } });
}
