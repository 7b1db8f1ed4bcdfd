//! Running a call that has been cleared.

use std::path::PathBuf;

use serde_json::Value;
use threadkeep_agent::approval::Subject;
use threadkeep_agent::log::{CallStatus, Outcome};
use threadkeep_agent::tools::{Action, Route};
use threadkeep_tools::{image, patch};

use super::assess::as_patch;
use super::message::store_image;
use super::{Task, client_tools, commands, files, guard};
use crate::blocking;
use crate::error::{Error, Result};

/// The error is what the model is told.
pub async fn run(task: &Task, id: &str, action: Action, subject: Subject) -> Result<Outcome> {
    let leaves_sandbox = subject.leaves_sandbox();
    let may_plant = matches!(subject, Subject::Command(_)) && subject.may_write(&task.site.settings);
    let work = files::watch_over(task, Box::pin(dispatch(task, id, action, subject)));
    match () {
        () if leaves_sandbox => guard::without(task, work).await,
        () if may_plant => guard::under(task, work).await,
        () => work.await,
    }
}

async fn dispatch(task: &Task, id: &str, action: Action, subject: Subject) -> Result<Outcome> {
    match (as_patch(&task.site, &action), action, subject) {
        (Some((text, folder)), _, Subject::Files { paths, denied }) => {
            apply_patch(task, text, folder, paths, denied.is_some()).await
        }
        (None, Action::Shell(shell), Subject::Command(facts)) => {
            commands::shell(task, id, shell, facts).await
        }
        (None, Action::Job(job), _) => commands::job(task, job).await,
        (None, Action::ViewImage(path), _) => {
            let site = task.site.clone();
            let image = blocking(move || image::load(&path, &site.policy)).await.map_err(Error::refused)?;
            Ok(Outcome {
                images: vec![store_image(&task.bench.handle, image).await?],
                ..Outcome::completed("The image follows.")
            })
        }
        (None, Action::Routed { route: Route::Mcp { server, tool, .. }, arguments }, _) => {
            call_mcp(task, &server, &tool, arguments).await
        }
        (None, Action::Routed { route: Route::Client { namespace, tool, .. }, arguments }, _) => {
            client_tools::call(task, id, namespace, tool, arguments).await
        }
        _ => Err(Error::internal("the call is not what was judged, so it was not run")),
    }
}

/// Plans again, because files may have changed while the patch waited for approval.
async fn apply_patch(
    task: &Task,
    text: String,
    folder: PathBuf,
    paths: Vec<PathBuf>,
    approved: bool,
) -> Result<Outcome> {
    files::cover(task, &paths).await;
    let (site, judged, journal) = (task.site.clone(), paths.clone(), files::patch_journal(task));
    let summary = blocking(move || {
        let plan = patch::plan(&text, &folder, &site.policy).map_err(Error::refused)?;
        if plan.paths() != judged {
            return Err(Error::refused(
                "The patch no longer leads to the same files, so nothing was changed.",
            ));
        }
        plan.apply(&site.policy, if approved { &judged } else { &[] }, journal.as_deref())
            .map_err(Error::refused)
    })
    .await?;
    files::show_changes_at(task, paths).await;
    Ok(Outcome::completed(summary))
}

async fn call_mcp(task: &Task, server: &str, tool: &str, arguments: Value) -> Result<Outcome> {
    // The server is outside the sandbox, and may run git.
    task.bench.guard.check().await;
    let call = task.bench.daemon.mcp.call(
        task.site.mcp_scope(task.thread()),
        server,
        tool,
        arguments,
        task.output_bytes(),
    );
    let output = task
        .cancel
        .run_until_cancelled(call)
        .await
        .ok_or_else(|| Error::refused("Interrupted. The tool may have acted."))?;
    let mut images = Vec::new();
    for image in output.images {
        images.push(store_image(&task.bench.handle, image).await?);
    }
    let is_plain = |result: &threadkeep_protocol::McpToolCallResult| {
        result.structured_content.is_none()
            && matches!(&result.content[..], [block] if block["text"] == output.text)
    };
    Ok(Outcome {
        status: if output.is_error { CallStatus::Failed } else { CallStatus::Completed },
        mcp_result: output.result.filter(|result| !is_plain(result)),
        output: output.text.into(),
        images,
        ..Outcome::default()
    })
}
