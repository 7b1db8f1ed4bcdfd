//! Starting, resuming or forking the thread, with the settings that the command line names.

use anyhow::Result;
use threadkeep_client::{Client, find};
use threadkeep_protocol::{ThreadForkParams, ThreadStartParams, ThreadStartResponse};

use super::Args;
use crate::settings::Settings;
use crate::thread_flags::{self, ExplicitSettings};

pub async fn open(client: &Client, args: &Args, settings: &Settings) -> Result<ThreadStartResponse> {
    let explicit = ExplicitSettings::read(client, settings, args.resume().is_some()).await?;
    let overrides = args.thread.overrides(&explicit, settings).await?;
    match args.resume() {
        None => {
            let (ephemeral, thread_source) = (Some(args.ephemeral), args.thread_source.clone());
            let worktree = args.thread.worktree.then_some(true);
            let params =
                ThreadStartParams { overrides, ephemeral, worktree, thread_source, ..Default::default() };
            let session = client.call(params).await?;
            if let Some(worktree) = &session.thread.worktree {
                let (path, id) = (worktree.path.display(), &session.thread.id);
                crate::report(
                    "note",
                    format!("working in {path}; `threadkeep merge {id}` brings the changes back"),
                );
            }
            Ok(session)
        }
        Some(resume) => {
            args.thread.ensure_fit_for_resuming()?;
            let mut thread_id = match &resume.id {
                Some(prefix) if !resume.last => find::by_prefix(client, prefix).await?,
                _ if resume.all => find::latest(client, None).await?,
                _ => find::latest(client, Some(&args.thread.directory()?)).await?,
            };
            if args.is_fork() {
                let params = ThreadForkParams {
                    thread_id,
                    overrides: overrides.clone(),
                    ephemeral: Some(args.ephemeral),
                    exclude_turns: Some(true),
                    thread_source: args.thread_source.clone(),
                    ..Default::default()
                };
                thread_id = client.call(params).await?.thread.id;
            }
            thread_flags::resume(client, thread_id.clone(), overrides, &explicit, false).await?;
            thread_flags::current(client, thread_id).await
        }
    }
}
