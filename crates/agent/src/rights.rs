//! A sub-agent's rights, which are its parent's less what its role takes away.

use threadkeep_protocol::{AskForApproval, SandboxMode, SandboxPolicy};

use crate::Settings;
use crate::mail::{Lineage, Role};

impl Settings {
    /// These settings of a sub-agent, with all that consent depends on taken anew from its parent's.
    pub fn inheriting(&self, parent: &Self, lineage: &Lineage) -> Self {
        let mut settings = Self {
            model: self.model.clone(),
            provider: self.provider.clone(),
            effort: self.effort.clone(),
            summary: self.summary,
            base_instructions: self.base_instructions.clone(),
            ..parent.clone()
        };
        if lineage.has_worktree {
            settings.cwd.clone_from(&self.cwd);
            settings.worktree.clone_from(&self.worktree);
        }
        if let (Some(worktree), SandboxPolicy::WorkspaceWrite { writable_roots, .. }) =
            (&settings.worktree, &mut settings.sandbox)
        {
            for root in writable_roots {
                *root = worktree.counterpart(root).unwrap_or(root.clone());
            }
        }
        if let Some(role) = &lineage.role {
            settings.narrow(role);
        }
        settings
    }

    fn narrow(&mut self, role: &Role) {
        let is_unconfined =
            matches!(self.sandbox, SandboxPolicy::DangerFullAccess | SandboxPolicy::ExternalSandbox { .. });
        match role.sandbox {
            Some(mode @ SandboxMode::ReadOnly) => self.sandbox = mode.into(),
            Some(mode @ SandboxMode::WorkspaceWrite) if is_unconfined => self.sandbox = mode.into(),
            _ => {}
        }
        match (role.approvals, self.approvals.reported()) {
            (Some(AskForApproval::Untrusted), AskForApproval::OnRequest) => {
                self.approvals = AskForApproval::Untrusted;
            }
            // The role writes only with a yes, and its parent may not ask for one.
            (Some(AskForApproval::Untrusted), AskForApproval::Never | AskForApproval::Granular(_)) => {
                self.sandbox = SandboxMode::ReadOnly.into();
            }
            // With full access, `never` would let MCP tools run that the parent has to ask about.
            (Some(AskForApproval::Never), AskForApproval::OnRequest) if !is_unconfined => {
                self.approvals = AskForApproval::Never;
            }
            _ => {}
        }
        if let Some(limits) = role.restrictions.get("sandbox_workspace_write")
            && let SandboxPolicy::WorkspaceWrite {
                writable_roots,
                network_access,
                exclude_tmpdir_env_var,
                exclude_slash_tmp,
                ..
            } = &mut self.sandbox
        {
            *network_access &= limits["network_access"] != false;
            *exclude_tmpdir_env_var |= limits["exclude_tmpdir_env_var"] == true;
            *exclude_slash_tmp |= limits["exclude_slash_tmp"] == true;
            if limits.get("writable_roots").is_some() {
                writable_roots.clear();
            }
        }
        if !role.restrictions.is_empty() {
            self.role_restrictions.push(role.restrictions.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::approval::{Command, Rules, Subject, Verdict};

    fn child(parent: &Settings, role: Role) -> Settings {
        parent.inheriting(parent, &Lineage { role: Some(role), ..Lineage::default() })
    }

    /// 0 for a refusal, 1 for a question, and 2 for what just runs.
    fn freedom(settings: &Settings) -> Vec<u8> {
        let is_read_only = settings.sandbox_in_force().mode() == Some(SandboxMode::ReadOnly);
        let subjects = [
            Subject::Files { paths: vec!["file".into()], denied: is_read_only.then(String::new) },
            Subject::Command(Command {
                unconfined: (!settings.has_full_access()).then(String::new),
                ..Command::default()
            }),
            Subject::Mcp { server: String::new(), tool: String::new(), trusted: false },
        ];
        let rank = |subject: &Subject| match subject.verdict(settings, &[], &Rules::default()) {
            Verdict::Refuse(_) => 0,
            Verdict::Ask(_) => 1,
            Verdict::Run => 2,
        };
        subjects.iter().map(rank).collect()
    }

    #[test]
    fn no_role_lets_a_child_do_more_than_its_parent() {
        let modes = [SandboxMode::ReadOnly, SandboxMode::WorkspaceWrite, SandboxMode::DangerFullAccess];
        let policies = [
            AskForApproval::Untrusted,
            AskForApproval::OnRequest,
            AskForApproval::Never,
            AskForApproval::Granular(Default::default()),
        ];
        let pairs = || modes.into_iter().flat_map(|mode| policies.map(|policy| (mode, policy)));
        for (mode, approvals) in pairs() {
            for (role_mode, role_approvals) in pairs() {
                let parent = Settings { sandbox: mode.into(), approvals, ..Settings::default() };
                let role =
                    Role { sandbox: Some(role_mode), approvals: Some(role_approvals), ..Role::default() };
                let child = child(&parent, role.clone());
                let mut both = freedom(&child).into_iter().zip(freedom(&parent));
                assert!(both.all(|(child, parent)| child <= parent), "{role:?} under {parent:?}");
            }
        }
    }
}
