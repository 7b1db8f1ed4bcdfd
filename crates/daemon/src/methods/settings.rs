//! Changing a thread's settings without starting a turn.

use std::sync::Arc;

use threadkeep_protocol::{
    ApprovalsReviewer, CollaborationMode, CollaborationSettings, EmptyResponse, ModeKind, ThreadSettings,
    ThreadSettingsUpdateParams, ThreadSettingsUpdatedNotification,
};

use super::sessions::configure;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::lock;
use crate::thread::open;
use crate::wishes::{self, Wishes};

pub async fn update(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadSettingsUpdateParams,
) -> Result<EmptyResponse> {
    let mut thread = open(&daemon, &params.thread_id).await?;
    let config = caller.connection.front.config(lock(&thread.handle.overrides).clone())?;
    let (wishes, current) = (Wishes::of_update(params), &thread.state().settings);
    let reviews_itself = wishes.reviewer == Some(ApprovalsReviewer::User);
    let settings = wishes.applied_to(current, &config, &current.cwd)?;
    let configured = configure(&thread, settings.clone()).await;
    thread.feed(Some(&caller), [configured]).await?;
    if reviews_itself {
        thread.handle.audience.subscribe(&caller.connection, Some(ApprovalsReviewer::User));
    }

    let thread_settings = ThreadSettings {
        active_permission_profile: wishes::profile_of(&settings.sandbox, &config),
        collaboration_mode: CollaborationMode {
            mode: if settings.planning { ModeKind::Plan } else { ModeKind::Default },
            settings: CollaborationSettings {
                model: settings.model.clone(),
                reasoning_effort: settings.effort.clone(),
                developer_instructions: None,
            },
        },
        cwd: settings.cwd,
        approval_policy: settings.approvals,
        approvals_reviewer: settings.reviewer,
        sandbox_policy: settings.sandbox,
        model: settings.model,
        model_provider: settings.provider,
        effort: settings.effort,
        summary: settings.summary,
    };
    caller.respond_here();
    let updated = ThreadSettingsUpdatedNotification { thread_id: thread.id().to_owned(), thread_settings };
    thread.handle.audience.tell(&updated.into());
    Ok(EmptyResponse {})
}
