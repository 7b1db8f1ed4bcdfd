//! What besides its items decides whether a request extends the last one, and what goes when it does not.

use std::sync::Arc;

use super::{Prompt, Slot};
use crate::conversation::{AnswerFormat, Encoding, OpaqueKind, PromptItem, RequestOptions};

/// The options of a prompt, as they were when its prefix began and as updates in its input have left them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Options {
    initial: RequestOptions,
    current: RequestOptions,
}

impl Prompt {
    /// How the prompt was last written, unless the log is older than that entry.
    pub fn encoding(&self) -> Option<&Encoding> {
        self.encoding.as_ref()
    }

    /// The options that go beside the input. Updates in the input come on top of them.
    pub fn options(&self) -> Option<&RequestOptions> {
        self.options.as_ref().map(|options| &options.initial)
    }

    /// Whether the endpoint has answered anything behind the present prefix.
    pub(crate) fn may_be_cached(&self) -> bool {
        self.answered > 0
    }

    pub(crate) fn options_in_force(&self) -> Option<&RequestOptions> {
        self.options.as_ref().map(|options| &options.current)
    }

    /// Returns why the prefix broke, if it did.
    pub(crate) fn set_encoding(&mut self, encoding: Encoding) -> Option<&'static str> {
        let old = self.encoding.replace(encoding.clone())?;
        if old == encoding {
            return None;
        }
        if old.wire == encoding.wire {
            self.break_prefix();
            Some("the model's abilities or the server's rules changed")
        } else {
            self.forget_the_model();
            Some("the provider's wire_api changed")
        }
    }

    /// Returns why the cache is lost, if there was one to lose.
    pub(crate) fn set_options(&mut self, new: RequestOptions) -> Option<&'static str> {
        let Some(options) = &mut self.options else {
            self.options = Some(Options { initial: new.clone(), current: new });
            return None;
        };
        let old = std::mem::replace(&mut options.current, new.clone());
        if self.answered == 0 {
            options.initial = new;
            return None;
        }
        let (cause, can_be_appended) = if old.verbosity != new.verbosity {
            ("the verbosity changed", false)
        } else if old.service_tier != new.service_tier {
            ("the service tier changed", false)
        } else if old.effort != new.effort {
            ("the reasoning effort changed", new.effort.is_some())
        } else if old.output_schema != new.output_schema {
            ("the output schema changed", true)
        } else {
            return None;
        };
        if can_be_appended && self.encoding.as_ref().is_some_and(|encoding| encoding.appends_updates) {
            self.push_slot(Slot { item: Arc::new(update(&old, new)), is_context: true });
            return None;
        }
        self.break_prefix();
        Some(cause)
    }

    /// Starts a new prefix for the same model. Reasoning is bound to what came before it, so it goes.
    pub(super) fn break_prefix(&mut self) {
        for slots in [&mut self.input, &mut self.readable] {
            unbind(slots, self.encoding.as_ref());
        }
        self.restart();
    }

    /// Starts a new prefix with nothing in it that only the model so far could read.
    pub(super) fn forget_the_model(&mut self) {
        unbind(&mut self.readable, None);
        self.readable.retain(|slot| !matches!(*slot.item, PromptItem::Opaque { .. }));
        self.input = self.readable.clone();
        self.restart();
    }

    /// The input has no updates any more, and nothing of it is cached.
    pub(super) fn restart(&mut self) {
        if let Some(options) = &mut self.options {
            options.initial = options.current.clone();
        }
        self.generation += 1;
        self.measured = None;
        self.answered = 0;
    }
}

/// Removes what is valid only behind the prefix that it first had. An item's id goes with its reasoning, as
/// OpenAI refuses the one without the other.
pub(super) fn unbind(slots: &mut Vec<Slot>, encoding: Option<&Encoding>) {
    slots.retain(|slot| !matches!(*slot.item, PromptItem::Update { .. }));
    if encoding.is_some_and(|encoding| encoding.keeps_reasoning) {
        return;
    }
    slots.retain(
        |slot| !matches!(*slot.item, PromptItem::Opaque { kind, .. } if kind != OpaqueKind::Compaction),
    );
    for slot in slots.iter_mut().filter(|slot| slot.item.is_provider_specific()) {
        if let PromptItem::Message { native, .. } | PromptItem::Call { native, .. } =
            Arc::make_mut(&mut slot.item)
        {
            *native = None;
        }
    }
}

fn update(old: &RequestOptions, new: RequestOptions) -> PromptItem {
    let has_new_format = new.output_schema != old.output_schema;
    PromptItem::Update {
        effort: if new.effort == old.effort { None } else { new.effort },
        format: has_new_format.then(|| new.output_schema.map_or(AnswerFormat::Text, AnswerFormat::Schema)),
    }
}
