//! Telling settings that take something away from those that add.

use serde_json::Value;
use threadkeep_agent::Settings;
use threadkeep_config::Config;
use threadkeep_protocol::{ApprovalsReviewer, AskForApproval, SandboxMode, SandboxPolicy};

use super::Overrides;

/// Of `wanted`, only what takes something away: joining others must not move or widen their thread.
pub fn only_restrictions(current: &Settings, wanted: &Settings) -> Settings {
    let mut settings = current.clone();
    settings.stored_restrictions.clone_from(&wanted.stored_restrictions);
    if is_within(&wanted.sandbox, &current.sandbox) {
        settings.sandbox = wanted.sandbox.clone();
    }
    // Beside a wider sandbox, `never` means that nothing needs asking, and not that nothing is allowed.
    let asks_less = current.approvals == AskForApproval::OnRequest && settings.sandbox == wanted.sandbox;
    if asks_less || wanted.approvals == AskForApproval::Untrusted {
        settings.approvals = wanted.approvals;
    }
    if wanted.reviewer == ApprovalsReviewer::User {
        settings.reviewer = wanted.reviewer;
    }
    settings
}

/// Holds a thread to a project that is stricter than the defaults. Many clients name a sandbox and a policy in every
/// request, so naming one does not lift this.
pub fn hold_to_project(settings: &mut Settings, config: &mut Config) {
    let read_only = config.sandbox_policy(SandboxMode::ReadOnly);
    if config.sandbox_mode == SandboxMode::ReadOnly
        && !is_within(&settings.sandbox, &read_only)
        && let Some(place) = config.set_by_project("sandbox_mode")
    {
        settings.sandbox = read_only;
        config.thread_warnings.push(format!(
            "{place} keeps this project read-only. To lift that, start with -c sandbox_mode=workspace-write."
        ));
    }
    if settings.approvals != AskForApproval::Untrusted
        && let Some(place) = config.set_by_project("approval_policy")
        && config.approval_policy(&settings.cwd) == AskForApproval::Untrusted
    {
        settings.approvals = AskForApproval::Untrusted;
        config.thread_warnings.push(format!(
            "{place} has the agent ask before it acts. To lift that, start with -c approval_policy=on-request."
        ));
    }
}

/// Whether every value of `part` is in `whole` too.
pub fn includes(whole: &Overrides, part: &Overrides) -> bool {
    part.iter().all(|(key, value)| match (whole.get(key), value) {
        (Some(Value::Object(whole)), Value::Object(part)) => includes(whole, part),
        (found, _) => found == Some(value),
    })
}

/// Whether the two give some key different values.
pub fn conflicts(a: &Overrides, b: &Overrides) -> bool {
    a.iter().any(|(key, value)| match (value, b.get(key)) {
        (Value::Object(a), Some(Value::Object(b))) => conflicts(a, b),
        (_, other) => other.is_some_and(|other| other != value),
    })
}

/// Whether `inner` allows nothing that `outer` forbids.
pub fn is_within(inner: &SandboxPolicy, outer: &SandboxPolicy) -> bool {
    use SandboxPolicy::{DangerFullAccess, ExternalSandbox, ReadOnly, WorkspaceWrite};
    match (inner, outer) {
        (_, DangerFullAccess | ExternalSandbox { .. }) => true,
        (
            ReadOnly { network_access: inner, .. },
            ReadOnly { network_access: outer, .. } | WorkspaceWrite { network_access: outer, .. },
        ) => inner <= outer,
        (
            WorkspaceWrite {
                writable_roots, network_access, exclude_tmpdir_env_var, exclude_slash_tmp, ..
            },
            WorkspaceWrite {
                writable_roots: roots,
                network_access: network,
                exclude_tmpdir_env_var: no_tmpdir,
                exclude_slash_tmp: no_tmp,
                ..
            },
        ) => {
            writable_roots.iter().all(|root| roots.contains(root))
                && network_access <= network
                && exclude_tmpdir_env_var >= no_tmpdir
                && exclude_slash_tmp >= no_tmp
        }
        _ => false,
    }
}
