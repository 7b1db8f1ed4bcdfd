//! The named sandboxes that a request can choose with `permissions`.

use threadkeep_config::Config;
use threadkeep_protocol::{ActivePermissionProfile, SandboxMode, SandboxPolicy};

use crate::error::{Error, Result};

/// The id, the mode and the description of each.
pub const PROFILES: [(&str, SandboxMode, &str); 3] = [
    (SandboxMode::ReadOnly.profile(), SandboxMode::ReadOnly, "Reads files, and asks before anything else"),
    (
        SandboxMode::WorkspaceWrite.profile(),
        SandboxMode::WorkspaceWrite,
        "Writes in the workspace, and asks for each host",
    ),
    (SandboxMode::DangerFullAccess.profile(), SandboxMode::DangerFullAccess, "No sandbox"),
];

/// The policy that a request gives, in either of its two ways.
pub fn requested_sandbox(
    policy: Option<SandboxPolicy>,
    profile: Option<&str>,
    config: &Config,
) -> Result<Option<SandboxPolicy>> {
    match (policy, profile) {
        (Some(_), Some(_)) => Err(Error::invalid("name a sandbox or a permission profile, not both")),
        (Some(policy), None) if policy.restricts_reads() => Err(Error::invalid(
            "the sandbox cannot limit reading to some folders; hide paths with sandbox_paths.hide",
        )),
        (policy, None) => Ok(policy),
        (None, Some(id)) => match PROFILES.iter().find(|profile| profile.0 == id) {
            Some((_, mode, _)) => Ok(Some(config.sandbox_policy(*mode))),
            None => Err(Error::invalid(format!(
                "there is no permission profile {id:?}; permissionProfile/list has them all"
            ))),
        },
    }
}

pub fn profile_of(policy: &SandboxPolicy, config: &Config) -> Option<ActivePermissionProfile> {
    let (id, ..) = PROFILES.iter().find(|(_, mode, _)| config.sandbox_policy(*mode) == *policy)?;
    Some(ActivePermissionProfile { id: (*id).to_owned() })
}
