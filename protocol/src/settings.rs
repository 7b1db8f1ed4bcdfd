//! Changing a thread's settings without starting a turn.

use std::path::PathBuf;

use crate::{
    ActivePermissionProfile, ApprovalsReviewer, AskForApproval, CollaborationMode, ReasoningEffort,
    ReasoningSummary, SandboxPolicy, TurnEnvironmentParams,
};

objects! {
    /// Each field means what it does in `turn/start`.
    #[derive(Default)]
    pub struct ThreadSettingsUpdateParams {
        pub thread_id: String,
        pub cwd: Option<PathBuf>,
        pub approval_policy: Option<AskForApproval>,
        pub approvals_reviewer: Option<ApprovalsReviewer>,
        pub sandbox_policy: Option<SandboxPolicy>,
        pub permissions: Option<String>,
        pub environments: Option<Vec<TurnEnvironmentParams>>,
        pub collaboration_mode: Option<CollaborationMode>,
        pub model: Option<String>,
        pub effort: Option<ReasoningEffort>,
        pub summary: Option<ReasoningSummary>,
    }

    /// A thread's settings have changed, through this client or another.
    pub struct ThreadSettingsUpdatedNotification {
        pub thread_id: String,
        pub thread_settings: ThreadSettings,
    }

    /// The settings in force for a thread.
    pub struct ThreadSettings {
        pub cwd: PathBuf,
        pub approval_policy: AskForApproval,
        pub approvals_reviewer: ApprovalsReviewer,
        pub sandbox_policy: SandboxPolicy,
        pub active_permission_profile: Option<ActivePermissionProfile>,
        pub collaboration_mode: CollaborationMode,
        pub model: String,
        pub model_provider: String,
        pub effort: Option<ReasoningEffort>,
        pub summary: Option<ReasoningSummary>,
    }
}
