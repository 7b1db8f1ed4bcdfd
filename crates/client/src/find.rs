//! Finding the thread that a user means, and naming threads briefly.

use std::path::Path;

use threadkeep_protocol::{ThreadListCwdFilter, ThreadListParams, ThreadSortKey};

use crate::describe::title;
use crate::{Client, Error, Result};

const WHERE_TO_LOOK: &str = "`threadkeep threads list` shows the ids";
const WHOLE_ID: usize = 36;
/// An id starts with its millisecond, which takes this many characters.
const SHORT_ID: usize = 13;

/// The whole id of the one thread, archived or not, whose id starts with `prefix`.
pub async fn by_prefix(client: &Client, prefix: &str) -> Result<String> {
    let prefix = prefix.trim().to_ascii_lowercase();
    if prefix.is_empty() {
        return Err(Error::UnknownThread(format!("the thread id is empty; {WHERE_TO_LOOK}")));
    }
    if prefix.len() == WHOLE_ID {
        return Ok(prefix);
    }
    let mut matches = Vec::new();
    for archived in [false, true] {
        let id_prefix = Some(prefix.clone());
        let params =
            ThreadListParams { id_prefix, archived: Some(archived), limit: Some(5), ..Default::default() };
        matches.extend(client.call(params).await?.data);
    }
    let problem = match &matches[..] {
        [thread] => return Ok(thread.id.clone()),
        [] => format!("no thread's id starts with {prefix}; {WHERE_TO_LOOK}"),
        _ => {
            let lines: Vec<_> =
                matches.iter().map(|thread| format!("  {}  {}", thread.id, title(thread))).collect();
            format!("several ids start with {prefix}; give more of one, such as:\n{}", lines.join("\n"))
        }
    };
    Err(Error::UnknownThread(problem))
}

/// The id of the thread that was last used in `folder`, or anywhere.
pub async fn latest(client: &Client, folder: Option<&Path>) -> Result<String> {
    let params = ThreadListParams {
        cwd: folder.map(|folder| ThreadListCwdFilter::One(folder.to_owned())),
        sort_key: Some(ThreadSortKey::UpdatedAt),
        limit: Some(100),
        ..Default::default()
    };
    let threads = client.call(params).await?.data;
    // Opening a client and leaving it makes a thread with no message.
    if let Some(thread) = threads.iter().find(|thread| !thread.preview.is_empty()).or(threads.first()) {
        return Ok(thread.id.clone());
    }
    Err(Error::UnknownThread(match folder {
        Some(folder) => {
            format!("no thread has run in {}; `threadkeep threads list` shows the others", folder.display())
        }
        None => "there are no threads yet".to_owned(),
    }))
}

/// Shortens these ids to one length at which they all differ.
pub fn shortener<'a>(ids: impl IntoIterator<Item = &'a str>) -> impl Fn(&str) -> String {
    let mut ids: Vec<_> = ids.into_iter().collect();
    ids.sort_unstable();
    ids.dedup();
    let shared = |pair: &[&str]| pair[0].chars().zip(pair[1].chars()).take_while(|(a, b)| a == b).count();
    let length = ids.windows(2).map(|pair| shared(pair) + 1).fold(SHORT_ID, usize::max);
    move |id| id.chars().take(length).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_from_one_millisecond_stay_distinct() {
        let ids = ["01990000-0000-7abc-8000", "01990000-0001-7000-8000", "01990000-0000-7abd-8000"];
        assert_eq!(shortener([ids[0], ids[1], ids[0]])(ids[0]), "01990000-0000");
        assert_eq!(shortener(ids)(ids[0]), "01990000-0000-7abc");
    }
}
