//! Starting or resuming the thread, with the settings that the command line names.

use anyhow::Result;
use threadkeep_client::Client;
use threadkeep_protocol::{ThreadResumeParams, ThreadStartParams, ThreadStartResponse, TurnStartParams};

use super::Args;
use crate::settings::Settings;
use crate::thread_flags::Named;
use crate::threads::find;

/// The thread, and the settings that only `turn/start` can name.
pub async fn open(
    client: &Client,
    args: &Args,
    settings: &Settings,
) -> Result<(ThreadStartResponse, TurnStartParams)> {
    let named = Named::read(client, settings, args.resume().is_some()).await?;
    let overrides = args.thread.overrides(&named, settings).await?;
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
                _ => find::latest(client, Some(&args.thread.directory()?)).await?,
            };
            let params =
                ThreadResumeParams { thread_id, overrides, exclude_turns: Some(true), ..Default::default() };
            client.call(params).await?.session
        }
    };
    let turn = named.for_turn(&session, args.added_folders());
    Ok((session, turn))
}
