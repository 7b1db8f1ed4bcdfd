//! The ids of calls as a server takes them. Another model may have made them, under other rules.

use std::collections::HashSet;
use std::sync::Arc;

use crate::dialect::{Dialect, Quirk};

/// The longest id that both of OpenAI's APIs take.
const MAX_SHORT_ID: usize = 40;

/// Gives a call and its result the same legal id.
#[derive(Clone, Default)]
pub(super) struct CallIds {
    /// Every id so far, where they have to be unique.
    used: Arc<HashSet<String>>,
    /// The calls with no result yet whose ids were changed, each with the id that was sent.
    renamed: Vec<(String, String)>,
}

impl CallIds {
    pub fn for_call(&mut self, dialect: &Dialect, id: &str) -> String {
        let mut sent = id.to_owned();
        while !is_legal(dialect, &sent) || self.used.contains(&sent) {
            let hash = blake3::hash(format!("{} {sent}", self.used.len()).as_bytes()).to_hex();
            sent = if dialect.has(Quirk::NineCharacterCallIds) {
                hash[..9].to_owned()
            } else {
                format!("call_{}", &hash[..32])
            };
        }
        if dialect.has(Quirk::UniqueCallIds) {
            Arc::make_mut(&mut self.used).insert(sent.clone());
        }
        if sent != id {
            self.renamed.push((id.to_owned(), sent.clone()));
        }
        sent
    }

    pub fn for_result(&mut self, id: &str) -> String {
        match self.renamed.iter().position(|(original, _)| original == id) {
            Some(index) => self.renamed.remove(index).1,
            None => id.to_owned(),
        }
    }
}

fn is_legal(dialect: &Dialect, id: &str) -> bool {
    if dialect.has(Quirk::NineCharacterCallIds) {
        id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
    } else if dialect.has(Quirk::ShortCallIds) {
        (1..=MAX_SHORT_ID).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
    } else {
        true
    }
}
