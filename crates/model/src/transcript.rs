//! A thread's input in one endpoint's dialect.

use base64::prelude::{BASE64_STANDARD, Engine};
use threadkeep_agent::conversation::{Part, PromptItem};

use crate::capabilities::{Dialect, Quirk};
use crate::ollama::TrialPrompt;
use crate::wire::Encoder;
use crate::wire::content::Content;

const CANNOT_SEE: &str = "[An image was left out: this model cannot see images.]";
const IMAGE_LOST: &str = "[An image was left out: it is no longer stored.]";

/// A thread's input, encoded once and only appended to. A clone shares nearly all of its bytes.
///
/// The same items always give the same bytes, so a transcript rebuilt after a restart keeps the prefix.
#[derive(Clone)]
pub struct Transcript {
    pub(crate) dialect: Dialect,
    pub(crate) encoder: Encoder,
    pub(crate) has_images: bool,
    /// The same input again, for a server that has to be asked whether it fits.
    pub(crate) trial: Option<TrialPrompt>,
    len: usize,
}

impl Transcript {
    pub(crate) fn in_dialect(dialect: &Dialect) -> Self {
        Self {
            dialect: dialect.clone(),
            encoder: Encoder::new(dialect.wire),
            has_images: false,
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
        self.has_images |= content.iter().any(Content::is_image);
        if let Some(trial) = &mut self.trial {
            trial.push(item, &content);
        }
        self.encoder.push(&self.dialect, item, &content);
    }

    fn resolve<'a>(&self, part: &'a Part, blob: &mut dyn FnMut(&str) -> Option<Vec<u8>>) -> Content<'a> {
        match part {
            Part::Text(text) => Content::Text(text),
            _ if self.dialect.has(Quirk::NoImages) => Content::Text(CANNOT_SEE),
            Part::ImageUrl(url) => Content::Image(url.into()),
            Part::Image { mime, blob: hash } => {
                let Some(bytes) = blob(hash) else { return Content::Text(IMAGE_LOST) };
                let mut url = format!("data:{mime};base64,");
                BASE64_STANDARD.encode_string(bytes, &mut url);
                Content::Image(url.into())
            }
        }
    }
}
