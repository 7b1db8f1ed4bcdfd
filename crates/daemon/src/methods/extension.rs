//! What clients of Codex ask as they start, and the methods that its schema leaves out.

use std::sync::Arc;

use serde_json::json;
use threadkeep_protocol::{
    Account, AppsListParams, AuthMode, CommandExecParams, ConversationSummary, EmptyListResponse,
    ExperimentalFeatureEnablementSetParams, ExperimentalFeatureEnablementSetResponse,
    ExperimentalFeatureListParams, GetAccountParams, GetAuthStatusParams, GetAuthStatusResponse,
    GetConversationSummaryParams, GetConversationSummaryResponse, GitDiffToRemoteParams,
    GitDiffToRemoteResponse, PluginListParams, PluginListResponse, SandboxMode,
};

use super::{account, history, workspace};
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};

const MAX_DIFF_BYTES: usize = 16 << 20;
const GIT_TIMEOUT_MS: u64 = 60_000;
/// Turning one of these off would restrict the agent, so that cannot pass in silence.
const RESTRICTING_FEATURES: [&str; 3] = ["hooks", "shell_tool", "view_image"];

/// Prints the base commit, then the diff. A repository with no commit is compared with the empty tree.
const GIT_DIFF: &str = r#"
top=$(git rev-parse --show-toplevel) && cd "$top" || exit
base=$(git rev-parse -q --verify HEAD || git hash-object -t tree /dev/null)
if [ "$0" = remote ]; then
    unpushed=$(git rev-list --boundary HEAD --not --remotes) || exit
    [ -z "$unpushed" ] || base=$(echo "$unpushed" | sed -n 's/^-//p' | head -n 1)
    [ -n "$base" ] || { echo "no remote has a commit of this branch" >&2; exit 1; }
fi
echo "$base"
plain="git -c core.quotePath=false diff --no-ext-diff --no-textconv --no-color"
$plain "$base" -- || exit
git ls-files -z --others --exclude-standard | xargs -0 -r -n1 $plain --no-index -- /dev/null
exit 0"#;

pub async fn apps(_: Arc<Daemon>, _: Caller, _: AppsListParams) -> Result<EmptyListResponse> {
    Ok(EmptyListResponse::default())
}

pub async fn plugins(_: Arc<Daemon>, _: Caller, _: PluginListParams) -> Result<PluginListResponse> {
    Ok(PluginListResponse::default())
}

pub async fn features(
    _: Arc<Daemon>,
    _: Caller,
    _: ExperimentalFeatureListParams,
) -> Result<EmptyListResponse> {
    Ok(EmptyListResponse::default())
}

pub async fn set_features(
    _: Arc<Daemon>,
    _: Caller,
    params: ExperimentalFeatureEnablementSetParams,
) -> Result<ExperimentalFeatureEnablementSetResponse> {
    match RESTRICTING_FEATURES.iter().find(|name| params.enablement.get(**name) == Some(&false)) {
        Some(name) => Err(Error::invalid(format!(
            "this method changes nothing; set features.{name} = false in config.toml, or in a thread's `config`"
        ))),
        None => Ok(ExperimentalFeatureEnablementSetResponse::default()),
    }
}

pub async fn auth_status(
    daemon: Arc<Daemon>,
    caller: Caller,
    _: GetAuthStatusParams,
) -> Result<GetAuthStatusResponse> {
    let read = account::read(daemon, caller, GetAccountParams {}).await?;
    let auth_method = read.account.map(|account| match account {
        Account::ApiKey => AuthMode::ApiKey,
        Account::Chatgpt { .. } => AuthMode::Chatgpt,
    });
    Ok(GetAuthStatusResponse {
        auth_method,
        auth_token: None,
        requires_openai_auth: read.requires_openai_auth,
    })
}

pub async fn summary(
    daemon: Arc<Daemon>,
    _: Caller,
    params: GetConversationSummaryParams,
) -> Result<GetConversationSummaryResponse> {
    let thread = history::stored(&daemon, &params.conversation_id)?;
    let time = |seconds| jiff::Timestamp::from_second(seconds).ok().map(|time| time.to_string());
    let git_info = thread
        .git_info
        .map(|git| json!({ "sha": git.sha, "branch": git.branch, "origin_url": git.origin_url }));
    let summary = ConversationSummary {
        conversation_id: thread.id,
        path: Default::default(),
        preview: thread.preview,
        timestamp: time(thread.created_at),
        updated_at: time(thread.updated_at),
        model_provider: thread.model_provider,
        cwd: thread.cwd,
        cli_version: thread.cli_version,
        source: thread.source,
        git_info,
    };
    Ok(GetConversationSummaryResponse { summary })
}

pub async fn git_diff(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: GitDiffToRemoteParams,
) -> Result<GitDiffToRemoteResponse> {
    let base = if params.uncommitted == Some(true) { "head" } else { "remote" };
    let command = CommandExecParams {
        command: ["sh", "-c", GIT_DIFF, base].map(String::from).into(),
        cwd: Some(params.cwd),
        output_bytes_cap: Some(MAX_DIFF_BYTES),
        timeout_ms: Some(GIT_TIMEOUT_MS),
        // A repository's settings can make git run programs.
        sandbox_policy: Some(SandboxMode::ReadOnly.into()),
        ..Default::default()
    };
    let git = Box::pin(workspace::exec(daemon, caller, command)).await?;
    if git.stdout.len() >= MAX_DIFF_BYTES {
        return Err(Error::refused(format!("the diff is over {} MiB; use git", MAX_DIFF_BYTES >> 20)));
    }
    match git.stdout.split_once('\n') {
        Some((sha, diff)) if git.exit_code == 0 => {
            Ok(GitDiffToRemoteResponse { sha: sha.to_owned(), diff: diff.to_owned() })
        }
        _ => Err(Error::refused(format!("git gave no diff (exit {}): {}", git.exit_code, git.stderr.trim()))),
    }
}
