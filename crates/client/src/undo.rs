//! What every frontend asks before it offers an undo.

use threadkeep_protocol::{ThreadRevertParams, Turn};

use crate::Client;

/// Whether an undo that has failed would work on the conversation alone, as when its checkpoint was pruned.
pub async fn only_files_fail(client: &Client, thread_id: &str, oldest: Option<&Turn>) -> bool {
    let Some(oldest) = oldest else { return false };
    let (thread_id, before_turn_id) = (thread_id.to_owned(), oldest.id.clone());
    let params =
        ThreadRevertParams { thread_id, before_turn_id, restore_files: Some(false), dry_run: Some(true) };
    client.call(params).await.is_ok()
}
