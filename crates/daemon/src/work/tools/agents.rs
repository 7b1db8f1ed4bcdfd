//! What a call about sub-agents needs from the world: roles, limits and addresses. The machine does the rest.

use threadkeep_agent::Worktree;
use threadkeep_agent::mail::{Address, Role};
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::agents::{
    AgentCall, AgentLimits, AgentRequest, PreparedSpawn, SPAWN, SpawnRequest,
};
use threadkeep_config::RoleFile;
use threadkeep_protocol::SandboxPolicy;

use super::{Prepared, ensure_allowed};
use crate::error::{Error, Result};
use crate::work::TurnContext;
use crate::{new_id, pools};

/// The way from a call to the other threads of its tree.
pub trait Relatives: Send + Sync {
    /// How many of the tree's running agents have another parent. It holds a place for one more of this thread's,
    /// so that two parents cannot both take the last.
    fn running_elsewhere(&self) -> usize;

    /// The agent of the tree that has this name, path or id.
    fn find(&self, target: &str) -> Result<Address>;

    fn worktree_of(&self, child: &str) -> Result<Worktree>;
}

pub(super) async fn prepare(turn: &TurnContext, id: String, request: AgentRequest) -> Result<Prepared> {
    ensure_allowed(turn, SPAWN)?;
    let item = request.item(&id, turn.thread_id());
    let call = match request {
        AgentRequest::Spawn(request) => AgentCall::Spawn(Box::new(prepare_spawn(turn, request).await?)),
        AgentRequest::Message { target, text } => {
            AgentCall::Message { to: turn.reporter.find(&target)?, text }
        }
        AgentRequest::FollowUp { target, text } => AgentCall::FollowUp { target, text, limits: limits(turn) },
        AgentRequest::Wait { timeout_ms } => AgentCall::Wait { timeout_ms },
        AgentRequest::Interrupt { target } => AgentCall::Interrupt { target },
        AgentRequest::List => AgentCall::List,
    };
    Ok((PreparedCall::Agent(call), item))
}

fn limits(turn: &TurnContext) -> AgentLimits {
    let agents = &turn.config().agents;
    AgentLimits {
        max_depth: agents.max_depth,
        max_running: agents.max_running(),
        running_elsewhere: turn.reporter.running_elsewhere(),
    }
}

/// The call's model comes before the role's, and that before the configured one.
async fn prepare_spawn(turn: &TurnContext, mut request: SpawnRequest) -> Result<PreparedSpawn> {
    if request.worktree && matches!(turn.settings().sandbox_in_force(), SandboxPolicy::ReadOnly { .. }) {
        return Err(Error::refused("Nothing may be written here, so an agent needs no worktree."));
    }
    if request.worktree && turn.resources.ephemeral {
        return Err(Error::refused(
            "This thread is not stored, so nothing could merge a worktree that outlived it. Leave `worktree` out.",
        ));
    }
    let child = new_id();
    let mut nickname = request.name.clone();
    let mut role = None;
    if let Some(name) = &request.role {
        let file = read_role(turn, name).await?;
        request.model = request.model.or(file.model);
        request.effort = request.effort.or(file.model_reasoning_effort);
        // An id ends in random digits.
        let chance = child.bytes().next_back().map_or(0, usize::from);
        if let Some(place) = chance.checked_rem(file.nickname_candidates.len()) {
            nickname.clone_from(&file.nickname_candidates[place]);
        }
        role = Some(Role {
            name: file.name,
            instructions: file.developer_instructions,
            sandbox: file.sandbox_mode,
            approvals: file.approval_policy,
            restrictions: file.restrictions,
        });
    }
    let agents = &turn.config().agents;
    request.model = request.model.or_else(|| agents.default_subagent_model.clone());
    request.effort = request.effort.or_else(|| agents.default_subagent_reasoning_effort.clone());
    Ok(PreparedSpawn { request, child, nickname, role, limits: limits(turn) })
}

async fn read_role(turn: &TurnContext, name: &str) -> Result<RoleFile> {
    let turn_config = turn.turn_config.clone();
    let roles = pools::TURNS.run(move || turn_config.config.roles()).await;
    roles.find(name).cloned().ok_or_else(|| {
        let names = roles.by_name.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        Error::refused(format!("There is no agent_type {name:?}. Leave it out, or use one of: {names}."))
    })
}
