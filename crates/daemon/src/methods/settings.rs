//! Changing a thread's settings without starting a turn.

use std::sync::Arc;

use threadkeep_agent::Settings;
use threadkeep_config::Config;
use threadkeep_protocol::{
    ApprovalsReviewer, CollaborationMode, CollaborationSettings, EmptyResponse, ModeKind, ThreadSettings,
    ThreadSettingsUpdateParams, ThreadSettingsUpdatedNotification,
};

use super::sessions::configure;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::thread::{Thread, open};
use crate::wishes::{self, Wishes};

pub async fn update(
    daemon: Arc<Daemon>,
    caller: Caller,
    params: ThreadSettingsUpdateParams,
) -> Result<EmptyResponse> {
    let mut thread = open(&daemon, &params.thread_id).await?;
    let config = thread.config(&caller.connection)?;
    let (wishes, current) = (Wishes::of_update(params), &thread.state().settings);
    let reviews_itself = wishes.reviewer == Some(ApprovalsReviewer::User);
    let settings = wishes.applied_to(current, &config, &current.cwd)?;
    let configured = configure(&thread, settings).await;
    thread.feed(Some(&caller), [configured]).await?;
    if reviews_itself {
        thread.handle.audience.subscribe(&caller.connection, Some(ApprovalsReviewer::User));
    }
    caller.respond_here();
    announce(&thread, &config);
    Ok(EmptyResponse {})
}

/// For the requests that may change settings on their way.
pub fn announce_change(thread: &Thread, before: &Settings, config: &Config) {
    if shown(before, config) != shown(&thread.state().settings, config) {
        announce(thread, config);
    }
}

fn announce(thread: &Thread, config: &Config) {
    let thread_settings = shown(&thread.state().settings, config);
    let updated = ThreadSettingsUpdatedNotification { thread_id: thread.id().to_owned(), thread_settings };
    thread.handle.audience.tell(&updated.into());
}

fn shown(settings: &Settings, config: &Config) -> ThreadSettings {
    ThreadSettings {
        active_permission_profile: wishes::profile_of(&settings.sandbox, config),
        collaboration_mode: CollaborationMode {
            mode: if settings.planning { ModeKind::Plan } else { ModeKind::Default },
            settings: CollaborationSettings {
                model: settings.model.clone(),
                reasoning_effort: settings.effort.clone(),
                developer_instructions: None,
            },
        },
        cwd: settings.cwd.clone(),
        approval_policy: settings.approvals,
        approvals_reviewer: settings.reviewer,
        sandbox_policy: settings.sandbox.clone(),
        model: settings.model.clone(),
        model_provider: settings.provider.clone(),
        effort: settings.effort.clone(),
        summary: settings.summary,
    }
}
