//! What the guard has disabled, and putting it back.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use threadkeep_protocol::{
    DisabledFile, DisabledFiles, GuardListParams, GuardListResponse, GuardRestoreParams, GuardRestoreResponse,
};
use threadkeep_workspace::guard::SetAside;

use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::pools;

pub async fn list(daemon: Arc<Daemon>, _: Caller, _: GuardListParams) -> Result<GuardListResponse> {
    Ok(GuardListResponse { data: set_aside(&daemon).await.iter().map(describe).collect() })
}

pub async fn restore(
    daemon: Arc<Daemon>,
    _: Caller,
    params: GuardRestoreParams,
) -> Result<GuardRestoreResponse> {
    let id = params.id.trim().to_ascii_lowercase();
    let Some(batch) = set_aside(&daemon).await.into_iter().find(|batch| batch.id == id) else {
        return Err(Error::invalid(format!(
            "the guard has set nothing aside as {id:?}; `threadkeep guard` lists what it has"
        )));
    };
    let (restored, services) = (describe(&batch), &daemon.services);
    services.workspaces.put_back(services.home.path(), batch).await.map_err(Error::refused)?;
    daemon.missed_notices.lock().retain(|(_, message)| !message.contains(&id));
    Ok(GuardRestoreResponse { restored })
}

/// The newest first.
pub(super) async fn set_aside(daemon: &Daemon) -> Vec<SetAside> {
    daemon.services.workspaces.recover().await;
    let home = daemon.services.home.clone();
    pools::CLIENT_FILES.run(move || SetAside::list(home.path())).await
}

fn describe(batch: &SetAside) -> DisabledFiles {
    let shown = |path: &std::path::Path| path.to_string_lossy().into_owned().into();
    let files = batch.files.iter().map(|file| DisabledFile {
        path: shown(&file.path),
        description: file.kind.description().to_owned(),
        kept_at: shown(&file.kept_at),
    });
    let at = batch.at.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as i64);
    DisabledFiles { id: batch.id.clone(), at, files: files.collect() }
}
