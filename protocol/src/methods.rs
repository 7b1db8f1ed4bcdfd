//! The method table: every message's name and types, stated once.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::*;

/// The parameters of a request, which determine its method and its response.
pub trait Request: Serialize + DeserializeOwned {
    const METHOD: &'static str;
    type Response: Serialize + DeserializeOwned;
}

/// A row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    pub name: &'static str,
    pub origin: Origin,
}

/// Whose protocol a method belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Codex,
    Threadkeep,
}

macro_rules! messages {
    ($(#[$doc:meta])* $name:ident { $($origin:ident $method:literal $variant:ident($params:ty),)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, TS)]
        #[serde(tag = "method", content = "params")]
        #[allow(clippy::large_enum_variant, reason = "a message is built, written and dropped")]
        pub enum $name {
            $(#[serde(rename = $method)] $variant($params),)*
        }

        impl $name {
            pub const METHODS: &[Method] = &[$(Method { name: $method, origin: Origin::$origin },)*];

            /// Reads the parameters of a message whose method is known already. None if it is not in the table.
            pub fn parse(method: &str, params: &str) -> Option<serde_json::Result<Self>> {
                match method {
                    $($method => Some(serde_json::from_str(params).map(Self::$variant)),)*
                    _ => None,
                }
            }

            pub fn method(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $method,)*
                }
            }
        }

        $(impl From<$params> for $name {
            fn from(params: $params) -> Self {
                Self::$variant(params)
            }
        })*
    };
}

macro_rules! requests {
    ($(#[$doc:meta])* $name:ident -> $results:ident {
        $($origin:ident $method:literal $variant:ident($params:ty) -> $response:ty,)*
    }) => {
        messages! { $(#[$doc])* $name { $($origin $method $variant($params),)* } }

        $(impl Request for $params {
            const METHOD: &'static str = $method;
            type Response = $response;
        })*

        /// The `result` of each method, by its name.
        #[derive(JsonSchema, TS)]
        #[expect(dead_code, non_snake_case, reason = "exists only to be described in the schemas")]
        pub(crate) struct $results {
            $(#[schemars(rename = $method)] #[ts(rename = $method)] $variant: $response,)*
        }
    };
}

requests! {
    /// A request from a client, without its `id`.
    ClientRequest -> ClientRequestResults {
        Codex "initialize" Initialize(InitializeParams) -> InitializeResponse,
        Codex "thread/start" ThreadStart(ThreadStartParams) -> ThreadStartResponse,
        Codex "thread/resume" ThreadResume(ThreadResumeParams) -> ThreadResumeResponse,
        Codex "thread/fork" ThreadFork(ThreadForkParams) -> ThreadForkResponse,
        Codex "thread/read" ThreadRead(ThreadReadParams) -> ThreadReadResponse,
        Codex "thread/list" ThreadList(ThreadListParams) -> ThreadListResponse,
        Codex "thread/loaded/list" ThreadLoadedList(ThreadLoadedListParams) -> ThreadLoadedListResponse,
        Threadkeep "thread/import" ThreadImport(ThreadImportParams) -> ThreadImportResponse,
        Codex "thread/search" ThreadSearch(ThreadSearchParams) -> ThreadSearchResponse,
        Codex "thread/turns/list" ThreadTurnsList(ThreadTurnsListParams) -> ThreadTurnsListResponse,
        Codex "thread/items/list" ThreadItemsList(ThreadItemsListParams) -> ThreadItemsListResponse,
        Codex "thread/name/set" ThreadSetName(ThreadSetNameParams) -> EmptyResponse,
        Codex "thread/metadata/update" ThreadMetadataUpdate(ThreadMetadataUpdateParams) -> ThreadReadResponse,
        Codex "thread/settings/update" ThreadSettingsUpdate(ThreadSettingsUpdateParams) -> EmptyResponse,
        Codex "thread/archive" ThreadArchive(ThreadArchiveParams) -> EmptyResponse,
        Codex "thread/unarchive" ThreadUnarchive(ThreadUnarchiveParams) -> ThreadUnarchiveResponse,
        Codex "thread/delete" ThreadDelete(ThreadDeleteParams) -> EmptyResponse,
        Codex "thread/unsubscribe" ThreadUnsubscribe(ThreadUnsubscribeParams) -> ThreadUnsubscribeResponse,
        Threadkeep "thread/stop" ThreadStop(ThreadStopParams) -> EmptyResponse,
        Codex "thread/compact/start" ThreadCompactStart(ThreadCompactStartParams) -> EmptyResponse,
        Codex "thread/shellCommand" ThreadShellCommand(ThreadShellCommandParams) -> EmptyResponse,
        Codex "thread/revert" ThreadRevert(ThreadRevertParams) -> ThreadRevertResponse,
        Threadkeep "thread/revert/undo" ThreadRevertUndo(ThreadRevertUndoParams) -> ThreadRevertResponse,
        Threadkeep "thread/worktree/merge" ThreadWorktreeMerge(ThreadWorktreeMergeParams) -> ThreadRevertResponse,
        Codex "thread/backgroundTerminals/list" ThreadBackgroundTerminalsList(ThreadBackgroundTerminalsListParams) -> ThreadBackgroundTerminalsListResponse,
        Codex "thread/backgroundTerminals/terminate" ThreadBackgroundTerminalsTerminate(ThreadBackgroundTerminalsTerminateParams) -> ThreadBackgroundTerminalsTerminateResponse,
        Codex "thread/backgroundTerminals/clean" ThreadBackgroundTerminalsClean(ThreadBackgroundTerminalsCleanParams) -> EmptyResponse,
        Codex "thread/queue/add" ThreadQueueAdd(ThreadQueueAddParams) -> ThreadQueueAddResponse,
        Codex "thread/queue/list" ThreadQueueList(ThreadQueueListParams) -> ThreadQueueListResponse,
        Codex "thread/queue/update" ThreadQueueUpdate(ThreadQueueUpdateParams) -> ThreadQueueUpdateResponse,
        Codex "thread/queue/delete" ThreadQueueDelete(ThreadQueueDeleteParams) -> ThreadQueueDeleteResponse,
        Codex "thread/queue/reorder" ThreadQueueReorder(ThreadQueueReorderParams) -> EmptyResponse,
        Codex "thread/queue/start" ThreadQueueStart(ThreadQueueStartParams) -> TurnStartResponse,
        Codex "thread/goal/set" ThreadGoalSet(ThreadGoalSetParams) -> ThreadGoalSetResponse,
        Codex "thread/goal/get" ThreadGoalGet(ThreadGoalGetParams) -> ThreadGoalGetResponse,
        Codex "thread/goal/clear" ThreadGoalClear(ThreadGoalClearParams) -> ThreadGoalClearResponse,
        Threadkeep "turn/detach" TurnDetach(TurnDetachParams) -> EmptyResponse,
        Threadkeep "thread/pause" ThreadPause(ThreadPauseParams) -> EmptyResponse,
        Codex "turn/start" TurnStart(TurnStartParams) -> TurnStartResponse,
        Codex "turn/steer" TurnSteer(TurnSteerParams) -> TurnSteerResponse,
        Codex "turn/interrupt" TurnInterrupt(TurnInterruptParams) -> EmptyResponse,
        Threadkeep "turn/continue" TurnContinue(TurnContinueParams) -> TurnStartResponse,
        Codex "collaborationMode/list" CollaborationModeList(CollaborationModeListParams) -> CollaborationModeListResponse,
        Codex "review/start" ReviewStart(ReviewStartParams) -> ReviewStartResponse,
        Codex "skills/list" SkillsList(SkillsListParams) -> SkillsListResponse,
        Codex "skills/config/write" SkillsConfigWrite(SkillsConfigWriteParams) -> SkillsConfigWriteResponse,
        Codex "skills/extraRoots/set" SkillsExtraRootsSet(SkillsExtraRootsSetParams) -> EmptyResponse,
        Codex "hooks/list" HooksList(HooksListParams) -> HooksListResponse,
        Codex "model/list" ModelList(ModelListParams) -> ModelListResponse,
        Codex "account/read" GetAccount(GetAccountParams) -> GetAccountResponse,
        Threadkeep "account/list" ListAccounts(ListAccountsParams) -> ListAccountsResponse,
        Codex "account/login/start" LoginAccount(LoginAccountParams) -> LoginAccountResponse,
        Threadkeep "account/login/redirect" LoginRedirect(LoginRedirectParams) -> EmptyResponse,
        Codex "account/login/cancel" CancelLoginAccount(CancelLoginAccountParams) -> CancelLoginAccountResponse,
        Codex "account/logout" LogoutAccount(LogoutAccountParams) -> LogoutAccountResponse,
        Codex "account/rateLimits/read" GetAccountRateLimits(GetAccountRateLimitsParams) -> GetAccountRateLimitsResponse,
        Codex "config/read" ConfigRead(ConfigReadParams) -> ConfigReadResponse,
        Codex "config/value/write" ConfigValueWrite(ConfigValueWriteParams) -> ConfigWriteResponse,
        Codex "config/batchWrite" ConfigBatchWrite(ConfigBatchWriteParams) -> ConfigWriteResponse,
        Codex "config/mcpServer/reload" McpServerRefresh(McpServerRefreshParams) -> EmptyResponse,
        Threadkeep "project/trust/read" ProjectTrustRead(ProjectTrustReadParams) -> ProjectTrustResponse,
        Threadkeep "project/trust/write" ProjectTrustWrite(ProjectTrustWriteParams) -> ProjectTrustResponse,
        Codex "configRequirements/read" ConfigRequirementsRead(ConfigRequirementsReadParams) -> ConfigRequirementsReadResponse,
        Codex "permissionProfile/list" PermissionProfileList(PermissionProfileListParams) -> PermissionProfileListResponse,
        Codex "mcpServerStatus/list" ListMcpServerStatus(ListMcpServerStatusParams) -> ListMcpServerStatusResponse,
        Codex "mcpServer/resource/read" McpResourceRead(McpResourceReadParams) -> McpResourceReadResponse,
        Threadkeep "mcpServer/prompt/list" McpPromptList(McpPromptListParams) -> McpPromptListResponse,
        Threadkeep "mcpServer/prompt/get" McpPromptGet(McpPromptGetParams) -> McpPromptGetResponse,
        Codex "mcpServer/oauth/login" McpServerOauthLogin(McpServerOauthLoginParams) -> McpServerOauthLoginResponse,
        Threadkeep "mcpServer/oauth/logout" McpServerOauthLogout(McpServerOauthLogoutParams) -> McpServerOauthLogoutResponse,
        Codex "command/exec" CommandExec(CommandExecParams) -> CommandExecResponse,
        Codex "fuzzyFileSearch" FuzzyFileSearch(FuzzyFileSearchParams) -> FuzzyFileSearchResponse,
        Codex "fs/readFile" FsReadFile(FsReadFileParams) -> FsReadFileResponse,
        Codex "app/list" AppsList(AppsListParams) -> EmptyListResponse,
        Codex "plugin/list" PluginList(PluginListParams) -> PluginListResponse,
        Codex "experimentalFeature/list" ExperimentalFeatureList(ExperimentalFeatureListParams) -> EmptyListResponse,
        Codex "experimentalFeature/enablement/set" ExperimentalFeatureEnablementSet(ExperimentalFeatureEnablementSetParams) -> ExperimentalFeatureEnablementSetResponse,
        Codex "getAuthStatus" GetAuthStatus(GetAuthStatusParams) -> GetAuthStatusResponse,
        Codex "getConversationSummary" GetConversationSummary(GetConversationSummaryParams) -> GetConversationSummaryResponse,
        Codex "gitDiffToRemote" GitDiffToRemote(GitDiffToRemoteParams) -> GitDiffToRemoteResponse,
        Threadkeep "guard/list" GuardList(GuardListParams) -> GuardListResponse,
        Threadkeep "guard/restore" GuardRestore(GuardRestoreParams) -> GuardRestoreResponse,
        Threadkeep "usage/read" UsageRead(UsageReadParams) -> UsageReadResponse,
        Threadkeep "daemon/status" DaemonStatus(DaemonStatusParams) -> DaemonStatusResponse,
        Threadkeep "daemon/ps" DaemonPs(DaemonPsParams) -> DaemonPsResponse,
        Threadkeep "daemon/stop" DaemonStop(DaemonStopParams) -> EmptyResponse,
        Threadkeep "daemon/doctor" DaemonDoctor(DaemonDoctorParams) -> DaemonDoctorResponse,
    }
}

requests! {
    /// A request from the server, without its `id`.
    ServerRequest -> ServerRequestResults {
        Codex "item/commandExecution/requestApproval" CommandExecutionRequestApproval(CommandExecutionRequestApprovalParams) -> CommandExecutionRequestApprovalResponse,
        Codex "item/fileChange/requestApproval" FileChangeRequestApproval(FileChangeRequestApprovalParams) -> FileChangeRequestApprovalResponse,
        Codex "item/tool/requestUserInput" ToolRequestUserInput(ToolRequestUserInputParams) -> ToolRequestUserInputResponse,
        Codex "item/tool/call" DynamicToolCall(DynamicToolCallParams) -> DynamicToolCallResponse,
        Codex "mcpServer/elicitation/request" McpServerElicitationRequest(McpServerElicitationRequestParams) -> McpServerElicitationRequestResponse,
    }
}

messages! {
    /// A message from the server that has no answer.
    ServerNotification {
        Codex "error" Error(ErrorNotification),
        Codex "warning" Warning(WarningNotification),
        Codex "configWarning" ConfigWarning(ConfigWarningNotification),
        Codex "account/login/completed" AccountLoginCompleted(AccountLoginCompletedNotification),
        Codex "account/updated" AccountUpdated(AccountUpdatedNotification),
        Codex "account/rateLimits/updated" AccountRateLimitsUpdated(AccountRateLimitsUpdatedNotification),
        Codex "mcpServer/startupStatus/updated" McpServerStatusUpdated(McpServerStatusUpdatedNotification),
        Codex "mcpServer/oauthLogin/completed" McpServerOauthLoginCompleted(McpServerOauthLoginCompletedNotification),
        Codex "skills/changed" SkillsChanged(SkillsChangedNotification),
        Codex "serverRequest/resolved" ServerRequestResolved(ServerRequestResolvedNotification),
        Codex "thread/started" ThreadStarted(ThreadStartedNotification),
        Codex "thread/status/changed" ThreadStatusChanged(ThreadStatusChangedNotification),
        Codex "thread/name/updated" ThreadNameUpdated(ThreadNameUpdatedNotification),
        Codex "thread/settings/updated" ThreadSettingsUpdated(ThreadSettingsUpdatedNotification),
        Codex "thread/archived" ThreadArchived(ThreadArchivedNotification),
        Codex "thread/unarchived" ThreadUnarchived(ThreadUnarchivedNotification),
        Codex "thread/deleted" ThreadDeleted(ThreadDeletedNotification),
        Threadkeep "thread/import/progress" ThreadImportProgress(ThreadImportProgressNotification),
        Codex "thread/closed" ThreadClosed(ThreadClosedNotification),
        Threadkeep "thread/list/changed" ThreadListChanged(ThreadListChangedNotification),
        Codex "thread/reverted" ThreadReverted(ThreadRevertedNotification),
        Codex "thread/queue/changed" ThreadQueueChanged(ThreadQueueChangedNotification),
        Codex "thread/goal/updated" ThreadGoalUpdated(ThreadGoalUpdatedNotification),
        Codex "thread/goal/cleared" ThreadGoalCleared(ThreadGoalClearedNotification),
        Codex "thread/tokenUsage/updated" ThreadTokenUsageUpdated(ThreadTokenUsageUpdatedNotification),
        Codex "hook/started" HookStarted(HookStartedNotification),
        Codex "hook/completed" HookCompleted(HookCompletedNotification),
        Codex "turn/started" TurnStarted(TurnStartedNotification),
        Codex "turn/completed" TurnCompleted(TurnCompletedNotification),
        Codex "turn/diff/updated" TurnDiffUpdated(TurnDiffUpdatedNotification),
        Codex "turn/plan/updated" TurnPlanUpdated(TurnPlanUpdatedNotification),
        Codex "item/started" ItemStarted(ItemStartedNotification),
        Codex "item/completed" ItemCompleted(ItemCompletedNotification),
        Codex "item/agentMessage/delta" AgentMessageDelta(AgentMessageDeltaNotification),
        Codex "item/plan/delta" PlanDelta(PlanDeltaNotification),
        Codex "item/reasoning/summaryPartAdded" ReasoningSummaryPartAdded(ReasoningSummaryPartAddedNotification),
        Codex "item/reasoning/summaryTextDelta" ReasoningSummaryTextDelta(ReasoningSummaryTextDeltaNotification),
        Codex "item/reasoning/textDelta" ReasoningTextDelta(ReasoningTextDeltaNotification),
        Codex "item/commandExecution/outputDelta" CommandExecutionOutputDelta(CommandExecutionOutputDeltaNotification),
    }
}

impl ServerRequest {
    pub fn thread_id(&self) -> &str {
        match self {
            Self::CommandExecutionRequestApproval(request) => &request.thread_id,
            Self::FileChangeRequestApproval(request) => &request.thread_id,
            Self::ToolRequestUserInput(request) => &request.thread_id,
            Self::DynamicToolCall(request) => &request.thread_id,
            Self::McpServerElicitationRequest(request) => &request.thread_id,
        }
    }
}

impl ServerNotification {
    /// The thread that this is about, if it is about one.
    pub fn thread_id(&self) -> Option<&str> {
        Some(match self {
            Self::ConfigWarning(_)
            | Self::SkillsChanged(_)
            | Self::ThreadListChanged(_)
            | Self::AccountLoginCompleted(_)
            | Self::AccountUpdated(_)
            | Self::McpServerOauthLoginCompleted(_)
            | Self::ThreadImportProgress(_)
            | Self::AccountRateLimitsUpdated(_) => return None,
            Self::Warning(event) => event.thread_id.as_ref()?,
            Self::McpServerStatusUpdated(event) => event.thread_id.as_ref()?,
            Self::ThreadStarted(event) => &event.thread.id,
            Self::Error(event) => &event.thread_id,
            Self::ServerRequestResolved(event) => &event.thread_id,
            Self::ThreadStatusChanged(event) => &event.thread_id,
            Self::ThreadNameUpdated(event) => &event.thread_id,
            Self::ThreadSettingsUpdated(event) => &event.thread_id,
            Self::ThreadArchived(event) => &event.thread_id,
            Self::ThreadUnarchived(event) => &event.thread_id,
            Self::ThreadDeleted(event) => &event.thread_id,
            Self::ThreadClosed(event) => &event.thread_id,
            Self::ThreadReverted(event) => &event.thread_id,
            Self::ThreadQueueChanged(event) => &event.thread_id,
            Self::ThreadGoalUpdated(event) => &event.thread_id,
            Self::ThreadGoalCleared(event) => &event.thread_id,
            Self::ThreadTokenUsageUpdated(event) => &event.thread_id,
            Self::HookStarted(event) => &event.thread_id,
            Self::HookCompleted(event) => &event.thread_id,
            Self::TurnStarted(event) => &event.thread_id,
            Self::TurnCompleted(event) => &event.thread_id,
            Self::TurnDiffUpdated(event) => &event.thread_id,
            Self::TurnPlanUpdated(event) => &event.thread_id,
            Self::ItemStarted(event) => &event.thread_id,
            Self::ItemCompleted(event) => &event.thread_id,
            Self::AgentMessageDelta(event) => &event.thread_id,
            Self::PlanDelta(event) => &event.thread_id,
            Self::ReasoningSummaryPartAdded(event) => &event.thread_id,
            Self::ReasoningSummaryTextDelta(event) => &event.thread_id,
            Self::ReasoningTextDelta(event) => &event.thread_id,
            Self::CommandExecutionOutputDelta(event) => &event.thread_id,
        })
    }
}
