//! The model's input, as a fold of the log.

mod caching;
mod images;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::conversation::{Encoding, Part, PromptItem, Usage};
use crate::log::{ContextKind, PromptPrefix, Repair};
use crate::tokens;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Slot {
    pub item: Arc<PromptItem>,
    pub is_context: bool,
}

/// What the model is sent: a stored prefix, then an input that only grows until the log says otherwise.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompt {
    prefix: Option<Arc<PromptPrefix>>,
    /// When the prefix was stored.
    prefix_stored_at: i64,
    /// A compaction has emptied the cache since, so a new prefix costs nothing.
    cache_is_lost: bool,
    pub(crate) input: Vec<Slot>,
    /// The input as it would be without opaque compactions, for when their model cannot read them.
    readable: Vec<Slot>,
    contexts: BTreeMap<ContextKind, (String, Arc<PromptItem>)>,
    /// The user's messages in the latest turn that had any.
    pub(crate) request: Vec<Arc<PromptItem>>,
    waiting: Vec<Arc<PromptItem>>,
    /// The endpoint's own count for the prefix and this many items.
    measured: Option<(u64, usize)>,
    /// How many items the endpoint has seen behind this prefix, and so may have cached.
    answered: usize,
    generation: u64,
    encoding: Option<Encoding>,
    options: Option<caching::Options>,
}

impl Prompt {
    pub fn prefix(&self) -> Option<&Arc<PromptPrefix>> {
        self.prefix.as_ref()
    }

    pub fn prefix_stored_at(&self) -> i64 {
        self.prefix_stored_at
    }

    pub fn cache_is_lost(&self) -> bool {
        self.cache_is_lost
    }

    pub fn items(&self) -> impl ExactSizeIterator<Item = &Arc<PromptItem>> {
        self.input.iter().map(|slot| &slot.item)
    }

    /// Changes whenever the input does anything but grow.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// The size of the next request: the endpoint's last count, and an estimate for what came since.
    pub fn tokens(&self) -> u64 {
        let (counted, items) = self.measured.unwrap_or_else(|| (self.prefix_tokens(), 0));
        counted + self.items().skip(items).map(|item| tokens::of_item(item)).sum::<u64>()
    }

    /// The size by estimate alone, for when the endpoint's own count has proved too low.
    pub(crate) fn estimate(&self) -> u64 {
        self.prefix_tokens() + self.items().map(|item| tokens::of_item(item)).sum::<u64>()
    }

    pub(crate) fn prefix_tokens(&self) -> u64 {
        let of = |prefix: &Arc<PromptPrefix>| {
            tokens::estimate(&prefix.instructions) + prefix.tools.iter().map(tokens::of_tool).sum::<u64>()
        };
        self.prefix.as_ref().map_or(0, of)
    }

    pub(crate) fn context(&self, kind: ContextKind) -> Option<&str> {
        self.contexts.get(&kind).map(|(text, _)| text.as_str())
    }

    pub(crate) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// How many messages wait for the next request, and their size in bytes.
    pub(crate) fn waiting(&self) -> (usize, usize) {
        let parts = self.waiting.iter().flat_map(|item| item.parts());
        let bytes = parts.map(|part| match part {
            Part::Text(text) => text.len(),
            Part::ImageUrl(url) => url.len(),
            Part::Image { .. } => 0,
        });
        (self.waiting.len(), bytes.sum())
    }

    pub(crate) fn is_request(&self, item: &Arc<PromptItem>) -> bool {
        self.request.iter().any(|message| Arc::ptr_eq(message, item))
    }

    /// Returns why the prefix broke, unless a compaction has already said that it did.
    pub(crate) fn set_prefix(&mut self, prefix: PromptPrefix, at: i64) -> Option<&'static str> {
        let cause = self.prefix.as_deref().and_then(|old| difference(old, &prefix));
        if self
            .prefix
            .as_ref()
            .is_some_and(|old| old.provider != prefix.provider || old.model != prefix.model)
        {
            self.forget_the_model();
        } else if cause.is_some() {
            self.break_prefix();
        }
        self.prefix = Some(Arc::new(prefix));
        self.prefix_stored_at = at;
        let was_already_lost = std::mem::take(&mut self.cache_is_lost);
        if was_already_lost { None } else { cause }
    }

    pub(crate) fn set_context(&mut self, kind: ContextKind, notice: &str, text: String) {
        let item = Arc::new(PromptItem::text(kind.role(), [notice, &text].concat()));
        self.push_slot(Slot { item: item.clone(), is_context: true });
        self.contexts.insert(kind, (text, item));
    }

    pub(crate) fn push(&mut self, item: PromptItem) {
        self.push_slot(Slot { item: Arc::new(item), is_context: false });
    }

    /// No request of ours has had these items, so there is no cache to lose.
    pub(crate) fn import(&mut self, items: Vec<PromptItem>) {
        for item in items {
            self.push(item);
        }
        self.cache_is_lost = true;
    }

    fn push_slot(&mut self, slot: Slot) {
        self.readable.push(slot.clone());
        self.input.push(slot);
    }

    pub(crate) fn queue(&mut self, item: PromptItem) -> Arc<PromptItem> {
        let item = Arc::new(item);
        self.waiting.push(item.clone());
        item
    }

    pub(crate) fn drop_waiting(&mut self) {
        self.waiting.clear();
    }

    pub(crate) fn deliver(&mut self) {
        for item in std::mem::take(&mut self.waiting) {
            self.push_slot(Slot { item, is_context: false });
        }
    }

    pub(crate) fn answered(&mut self, usage: Option<Usage>) {
        self.cache_is_lost = false;
        self.answered = self.input.len();
        if let Some(usage) = usage.filter(|usage| usage.input > 0) {
            self.measured = Some((usage.total(), self.input.len()));
        }
    }

    pub(crate) fn compact(&mut self, replacement: Vec<PromptItem>, keep: usize) {
        let is_opaque = replacement.iter().any(|item| matches!(item, PromptItem::Opaque { .. }));
        let mut kept = self.input.split_off(self.input.len().saturating_sub(keep));
        // `keep` can only reach into an exchange if an entry before it was damaged.
        let mut calls = Vec::new();
        kept.retain(|slot| match &*slot.item {
            PromptItem::Call { call_id, .. } => {
                calls.push(call_id.clone());
                true
            }
            PromptItem::Output { call_id, .. } => calls.contains(call_id),
            _ => !slot.is_context,
        });
        caching::unbind(&mut kept, self.encoding.as_ref());
        let contexts = self.contexts.values().filter(|(text, _)| !text.is_empty());
        let is_placed = |item: &Arc<PromptItem>| {
            kept.iter().map(|slot| &slot.item).chain(&self.waiting).any(|placed| Arc::ptr_eq(placed, item))
        };
        let request = self.request.iter().filter(|item| !is_placed(item)).cloned();
        let others = replacement.into_iter().map(Arc::new).chain(request);
        self.input = contexts.map(|(_, item)| Slot { item: item.clone(), is_context: true }).collect();
        self.input.extend(others.map(|item| Slot { item, is_context: false }));
        self.input.extend(kept);
        if is_opaque {
            caching::unbind(&mut self.readable, self.encoding.as_ref());
        } else {
            self.readable = self.input.clone();
        }
        self.cache_is_lost = true;
        self.restart();
    }

    /// Whether the input has anything that only its model can read.
    pub(crate) fn has_provider_specifics(&self) -> bool {
        self.items().any(|item| item.is_provider_specific())
    }

    /// Leaves out what the endpoint refused. Returns whether that changes what the endpoint had cached.
    pub fn repair(&mut self, repair: &Repair) -> bool {
        match repair {
            Repair::Encrypted => {
                self.forget_the_model();
                true
            }
            Repair::Images => self.leave_out_images(None),
            Repair::SomeImages(positions) => self.leave_out_images(Some(positions)),
        }
    }
}

fn difference(old: &PromptPrefix, new: &PromptPrefix) -> Option<&'static str> {
    if old.provider != new.provider {
        Some("the provider changed")
    } else if old.model != new.model {
        Some("the model changed")
    } else if old.instructions != new.instructions {
        Some("the instructions changed")
    } else if old.tools != new.tools {
        Some("the tools changed")
    } else {
        None
    }
}
