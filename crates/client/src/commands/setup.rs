//! The commands about what the agent is given: MCP servers, skills, hooks and a project's own settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::json;
use threadkeep_protocol::{
    ConfigBatchWriteParams, ConfigEdit, GuardListParams, GuardRestoreParams, HooksListParams,
    ListMcpServerStatusParams, McpServerConnectionStatus, McpServerOauthLoginParams, McpServerRefreshParams,
    MergeStrategy, ProjectTrustReadParams, ProjectTrustWriteParams, SkillsListParams, TrustStatus,
};

use super::proposal::StepKind;
use super::{Call, Outcome, Proposal, Report};
use crate::text::one_line;
use crate::{Client, Error, Result, browser, describe};

pub(super) async fn mcp(call: Call) -> Result<Outcome> {
    let (client, thread_id) = (&call.client, Some(call.thread_id()));
    match call.split() {
        ("", _) => {}
        ("reload", "") => {
            client.call(McpServerRefreshParams {}).await?;
        }
        ("login", name) if !name.is_empty() => {
            let params = McpServerOauthLoginParams { name: name.to_owned(), thread_id, ..Default::default() };
            let url = client.call(params).await?.authorization_url;
            browser::open(&url);
            return Ok(Outcome::Link { text: format!("Sign in to {name} at this address:"), url });
        }
        _ => return Err(Error::Message("The command is /mcp, /mcp login SERVER or /mcp reload.".to_owned())),
    }
    let mut report = Report::new("MCP servers", "A server's prompts are commands, named /SERVER:PROMPT.");
    for server in client.call(ListMcpServerStatusParams { thread_id, ..Default::default() }).await?.data {
        let tools: Vec<_> = server.tools.keys().map(String::as_str).collect();
        let detail = match (server.runtime_status, server.tools_error) {
            (Some(McpServerConnectionStatus::AuthenticationRequired), _) => {
                format!("not signed in; /mcp login {}", server.name)
            }
            (Some(McpServerConnectionStatus::Disabled), _) => "disabled".to_owned(),
            (Some(McpServerConnectionStatus::Starting), _) => "starting".to_owned(),
            (_, Some(error)) => format!("failed: {error}"),
            (_, None) if tools.is_empty() => "no tools".to_owned(),
            (_, None) => one_line(&tools.join(", "), 300),
        };
        report.row(server.name, detail);
    }
    report.or("There are no MCP servers. `threadkeep mcp add` adds one.")
}

pub(super) async fn skills(Call { client, state, .. }: Call) -> Result<Outcome> {
    let mut report = Report::new("Skills", "Name one in a message as $NAME, or run it as /NAME.");
    for folder in client.call(SkillsListParams { cwds: Some(vec![state.cwd.clone()]) }).await?.data {
        for skill in folder.skills {
            let detail =
                if skill.enabled { one_line(&skill.description, 160) } else { "disabled".to_owned() };
            report.row(format!("${}", skill.name), detail);
        }
        for error in folder.errors {
            report.row(describe::relative(&error.path, &state.cwd), format!("skipped: {}", error.message));
        }
    }
    report.or("There are no skills. One is a folder with a SKILL.md in .agents/skills.")
}

pub(super) async fn hooks(Call { client, state, .. }: Call) -> Result<Outcome> {
    let listed = client.call(HooksListParams { thread_id: Some(state.id()), ..Default::default() }).await?;
    let mut report = Report::new("Hooks", "");
    let mut proposal = Proposal::default();
    let mut hashes = BTreeMap::new();
    for folder in listed.data {
        folder.errors.iter().for_each(|error| report.row(error.path.display().to_string(), &error.message));
        for hook in folder.hooks {
            let event = match hook.matcher.filter(|matcher| !matcher.is_empty()) {
                Some(matcher) => format!("{} ({matcher})", hook.event_name.name()),
                None => hook.event_name.name().to_string(),
            };
            let command = hook.command;
            if hook.enabled && hook.trust_status != TrustStatus::Trusted {
                let file = describe::relative(&hook.source_path, &state.cwd);
                proposal.lines.push(format!("{event}: {command}  (from {file})"));
                hashes.insert(hook.key, hook.current_hash);
            }
            report.row(event, if hook.enabled { command } else { format!("{command} (disabled)") });
        }
    }
    if hashes.is_empty() {
        return report.or("There are no hooks.");
    }
    proposal.title = "Hooks that are not trusted".to_owned();
    proposal.question = "Trust these hooks? They run outside the sandbox, with your full access.".to_owned();
    proposal.offer('y', "yes", StepKind::TrustHooks(hashes));
    Ok(Outcome::Proposal(proposal))
}

pub(super) async fn trust_hooks(client: &Client, hashes: BTreeMap<String, String>) -> Result<Outcome> {
    let states = hashes.into_iter().map(|(key, hash)| (key, json!({ "trusted_hash": hash })));
    let edit = ConfigEdit {
        key_path: "hooks.state".to_owned(),
        merge_strategy: MergeStrategy::Upsert,
        value: states.collect(),
    };
    client.call(ConfigBatchWriteParams { edits: vec![edit], ..Default::default() }).await?;
    Ok(Outcome::Said("The hooks run from the next turn on.".to_owned()))
}

pub(super) async fn trust(call: Call) -> Result<Outcome> {
    let proposal = trust_proposal(&call.client, &call.state.cwd).await?;
    Ok(proposal.map_or_else(
        || Outcome::Said("Nothing in this project waits for trust.".to_owned()),
        Outcome::Proposal,
    ))
}

/// What the project of `cwd` would do once trusted, if anything of it waits for that.
pub async fn trust_proposal(client: &Client, cwd: &Path) -> Result<Option<Proposal>> {
    let found = client.call(ProjectTrustReadParams { cwd: Some(cwd.to_owned()) }).await?;
    if !found.needs_trust {
        return Ok(None);
    }
    let mut proposal = Proposal {
        title: format!("The settings of {}", found.project.display()),
        question: "Trust them? They can widen the sandbox, and start programs outside it.".to_owned(),
        ..Proposal::default()
    };
    for file in found.files.iter().filter(|file| !file.left_out.is_empty()) {
        let changed =
            if file.status == TrustStatus::Modified { " (changed since you trusted it)" } else { "" };
        let name = describe::relative(&file.path, &found.project);
        proposal.lines.extend(file.left_out.iter().map(|part| format!("{name}{changed}: {part}")));
    }
    proposal.offer('y', "yes", StepKind::TrustProject { cwd: cwd.to_owned(), hash: found.hash });
    Ok(Some(proposal))
}

pub(super) async fn trust_project(client: &Client, cwd: PathBuf, hash: String) -> Result<Outcome> {
    client.call(ProjectTrustWriteParams { cwd: Some(cwd), trusted: true, expected_hash: Some(hash) }).await?;
    let said =
        "Trusted. Its programs count from the next turn, and its sandbox and model from the next thread.";
    Ok(Outcome::Said(said.to_owned()))
}

pub(super) async fn guard(call: Call) -> Result<Outcome> {
    let (title, note, batches) = match call.split() {
        ("", _) => {
            let note = "Read a file before you put it back with /guard restore ID.";
            ("Disabled by the guard", note, call.client.call(GuardListParams {}).await?.data)
        }
        ("restore", id) if !id.is_empty() => {
            ("Put back", "", vec![call.client.call(GuardRestoreParams { id: id.to_owned() }).await?.restored])
        }
        _ => return Err(Error::Message("The command is /guard or /guard restore ID.".to_owned())),
    };
    let mut report = Report::new(title, note);
    for batch in &batches {
        for file in &batch.files {
            let kept =
                if note.is_empty() { String::new() } else { format!(", kept at {}", file.kept_at.display()) };
            report.row(&batch.id, format!("{}: {}{kept}", file.path.display(), file.description));
        }
    }
    report.or("The guard has disabled nothing.")
}
