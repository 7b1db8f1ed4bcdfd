//! Starting or resuming the thread, with the settings that the command line names.

use anyhow::Result;
use serde::de::DeserializeOwned;
use threadkeep_client::Client;
use threadkeep_model::Models;
use threadkeep_protocol::{
    AskForApproval, ConfigLayerSource, ConfigReadParams, ConfigReadResponse, SandboxMode, SandboxPolicy,
    ThreadOverrides, ThreadResumeParams, ThreadStartParams, ThreadStartResponse, TurnStartParams,
};

use super::Args;
use crate::settings::Settings;
use crate::threads::find;

/// The thread, and the settings that only `turn/start` can name.
pub async fn open(
    client: &Client,
    args: &Args,
    settings: &Settings,
) -> Result<(ThreadStartResponse, TurnStartParams)> {
    let is_named = args.resume().is_some() && *settings != Settings::default();
    let named = Named {
        read: if is_named { client.call(ConfigReadParams::default()).await? } else { Default::default() },
        has_profile: settings.profile.is_some(),
    };
    let mut overrides = ThreadOverrides {
        cwd: args.cd.clone(),
        model: args.model.clone().or_else(|| named.get("model")),
        model_provider: named.get("model_provider"),
        sandbox: args.sandbox.or_else(|| named.get("sandbox_mode")),
        approval_policy: named.get("approval_policy"),
        approvals_reviewer: named.get("approvals_reviewer"),
        developer_instructions: named.get("developer_instructions"),
        ..Default::default()
    };
    if args.unconfined {
        overrides.sandbox = Some(SandboxMode::DangerFullAccess);
        overrides.approval_policy = Some(AskForApproval::Never);
    }
    if args.oss || args.local_provider.is_some() {
        let (provider, model) = local_model(args, settings).await?;
        (overrides.model_provider, overrides.model) = (Some(provider), Some(model));
    }

    let session = match args.resume() {
        None => {
            let (ephemeral, thread_source) = (Some(args.ephemeral), args.thread_source.clone());
            client
                .call(ThreadStartParams { overrides, ephemeral, thread_source, ..Default::default() })
                .await?
        }
        Some(resume) => {
            let thread_id = match &resume.id {
                Some(prefix) if !resume.last => find::by_prefix(client, prefix).await?,
                _ if resume.all => find::latest(client, None).await?,
                _ => {
                    find::latest(client, Some(&args.cd.clone().map_or_else(std::env::current_dir, Ok)?))
                        .await?
                }
            };
            let params =
                ThreadResumeParams { thread_id, overrides, exclude_turns: Some(true), ..Default::default() };
            client.call(params).await?.session
        }
    };
    let sandbox = adjust(session.sandbox.clone(), args, &named);
    let turn = TurnStartParams {
        sandbox_policy: (sandbox != session.sandbox).then_some(sandbox),
        effort: named
            .get("model_reasoning_effort")
            .filter(|effort| Some(effort) != session.reasoning_effort.as_ref()),
        summary: named.get("model_reasoning_summary"),
        ..Default::default()
    };
    Ok((session, turn))
}

/// The settings from `-c` and `--profile`. They are only defaults for new threads, so a stored thread would
/// ignore them, a restriction included, unless the request names them.
struct Named {
    read: ConfigReadResponse,
    has_profile: bool,
}

impl Named {
    fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let is_within =
            |leaf: &str| leaf.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let mut origins = self.read.origins.iter().filter(|(leaf, _)| is_within(leaf));
        origins.find(|(_, origin)| match &origin.name {
            ConfigLayerSource::SessionFlags => true,
            ConfigLayerSource::User { profile, .. } => self.has_profile && profile.is_some(),
        })?;
        let mut path = key.split('.');
        let top = self.read.config.get(path.next()?)?;
        T::deserialize(path.fold(top, |table, name| &table[name])).ok()
    }
}

fn adjust(mut sandbox: SandboxPolicy, args: &Args, named: &Named) -> SandboxPolicy {
    if let SandboxPolicy::WorkspaceWrite {
        writable_roots,
        network_access,
        exclude_slash_tmp,
        exclude_tmpdir_env_var,
        ..
    } = &mut sandbox
    {
        for (name, switch) in [
            ("network_access", network_access),
            ("exclude_slash_tmp", exclude_slash_tmp),
            ("exclude_tmpdir_env_var", exclude_tmpdir_env_var),
        ] {
            *switch = named.get(&format!("sandbox_workspace_write.{name}")).unwrap_or(*switch);
        }
        if let Some(roots) = named.get("sandbox_workspace_write.writable_roots") {
            *writable_roots = roots;
        }
        for folder in args.added_folders() {
            if !writable_roots.contains(folder) {
                writable_roots.push(folder.clone());
            }
        }
    }
    sandbox
}

/// The provider and model that `--oss` means. The configured model may be a hosted one, so it counts only if
/// the local server has it.
async fn local_model(args: &Args, settings: &Settings) -> Result<(String, String)> {
    let (config, models) = (settings.config()?, Models::new());
    let id = match args.local_provider.as_ref().or(config.oss_provider.as_ref()) {
        Some(id) => id.clone(),
        None => models.local_provider(&config.env).await?.0,
    };
    let provider = config.provider(&id)?;
    if let Some(model) = &args.model {
        return Ok((id, model.clone()));
    }
    let served = models.list_models(provider, &config.env).await?;
    let is_served =
        |model: &String| served.iter().any(|name| name == model || *name == format!("{model}:latest"));
    match config.model.clone().filter(is_served) {
        Some(model) => Ok((id, model)),
        None => Ok((id, models.default_model(provider, &config.env).await?)),
    }
}

#[cfg(test)]
mod tests {
    use threadkeep_config::{Config, Sources};

    use super::*;
    use crate::exec::flags::tests::parse;

    fn named(file: &str, overrides: &[&str], profile: Option<&str>) -> Named {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("config.toml"), file).unwrap();
        let sources = Sources {
            home: home.path().to_owned(),
            overrides: overrides.iter().map(|text| text.to_string()).collect(),
            profile: profile.map(String::from),
            ..Sources::default()
        };
        Named { read: Config::load(sources).unwrap().describe(false), has_profile: profile.is_some() }
    }

    #[test]
    fn only_what_the_command_line_sets_changes_a_stored_thread() {
        let file = "model = 'm'\nprofiles.safe.sandbox_mode = 'read-only'";
        let named = named(file, &["approval_policy=untrusted"], Some("safe"));
        assert_eq!(named.get("approval_policy"), Some(AskForApproval::Untrusted));
        assert_eq!(named.get("sandbox_mode"), Some(SandboxMode::ReadOnly));
        assert_eq!(named.get::<String>("model"), None);
    }

    #[test]
    fn a_stored_sandbox_takes_a_restriction_and_an_added_folder() {
        let policy = |network: bool, roots: &[&str]| -> SandboxPolicy {
            let policy = serde_json::json!({ "type": "workspaceWrite", "networkAccess": network, "writableRoots": roots });
            serde_json::from_value(policy).unwrap()
        };
        let named = named("", &["sandbox_workspace_write.network_access=false"], None);
        let adjusted = adjust(policy(true, &["/kept"]), &parse("--add-dir / resume 0199"), &named);
        assert_eq!(adjusted, policy(false, &["/kept", "/"]));
    }
}
