//! A thread's input in one endpoint's dialect.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use threadkeep_agent::conversation::{Part, PromptItem};

use crate::dialect::{Dialect, Quirk};
use crate::ollama::TrialPrompt;
use crate::wire::Encoder;
use crate::wire::content::Content;

/// A transcript stays in memory with its thread. This is twice what Anthropic takes in one request.
pub(crate) const MAX_IMAGE_BYTES: usize = 64 << 20;
const CANNOT_SEE: &str = "[An image was left out: this model cannot see images.]";
const IMAGE_LOST: &str = "[An image was left out: it is no longer stored.]";

/// A thread's input, encoded once and only appended to. A clone shares nearly all of its bytes.
///
/// The same items always give the same bytes, so a transcript rebuilt after a restart keeps the prefix.
#[derive(Clone)]
pub struct Transcript {
    pub(crate) dialect: Dialect,
    pub(crate) encoder: Encoder,
    /// The size of its images as they are sent. Past the limit no more are read, and it cannot be sent.
    pub(crate) image_bytes: usize,
    /// Whether anything goes back that only the server understands.
    pub(crate) has_server_fields: bool,
    /// The same input again, for a server that has to be asked whether it fits.
    pub(crate) trial: Option<TrialPrompt>,
    len: usize,
}

impl Transcript {
    pub(crate) fn in_dialect(dialect: &Dialect) -> Self {
        Self {
            dialect: dialect.clone(),
            encoder: Encoder::new(dialect.wire),
            image_bytes: 0,
            has_server_fields: false,
            trial: dialect.has(Quirk::TruncatesSilently).then(TrialPrompt::default),
            len: 0,
        }
    }

    /// How many items were pushed, including any that the dialect leaves out.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Appends `item`. `blob` gives the bytes of an image from its hash.
    pub fn push(&mut self, item: &PromptItem, mut blob: impl FnMut(&str) -> Option<Vec<u8>>) {
        self.len += 1;
        if matches!(item, PromptItem::Opaque { provider, .. } if *provider != self.dialect.provider) {
            return;
        }
        let content: Vec<_> = item.parts().iter().map(|part| self.resolve(part, &mut blob)).collect();
        self.has_server_fields |= item.is_provider_specific();
        if let Some(trial) = &mut self.trial {
            trial.push(item, &content);
        }
        self.encoder.push(&self.dialect, item, &content);
    }

    pub(crate) fn has_images(&self) -> bool {
        self.image_bytes > 0
    }

    fn resolve<'a>(&mut self, part: &'a Part, blob: &mut dyn FnMut(&str) -> Option<Vec<u8>>) -> Content<'a> {
        let url: Cow<str> = match part {
            Part::Text(text) => return Content::Text(text),
            _ if self.dialect.has(Quirk::NoImages) => return Content::Text(CANNOT_SEE),
            _ if self.image_bytes > MAX_IMAGE_BYTES => return Content::Text(IMAGE_LOST),
            Part::ImageUrl(url) => url.into(),
            Part::Image { mime, blob: hash } => {
                let Some(bytes) = blob(hash) else { return Content::Text(IMAGE_LOST) };
                let mut url = format!("data:{mime};base64,");
                BASE64_STANDARD.encode_string(bytes, &mut url);
                url.into()
            }
        };
        self.image_bytes += url.len();
        Content::Image(url)
    }
}
