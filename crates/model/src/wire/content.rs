//! What every format needs done to an item before it is sent.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use crate::dialect::{Dialect, Quirk};

const MAX_NAME: usize = 64;
const IMAGE_FOLLOWS: &str = "[The image is in the next message.]";

/// A part of a message or a result, with a stored image read into a `data:` URL.
pub(crate) enum Content<'a> {
    Text(&'a str),
    Image(Cow<'a, str>),
}

impl Content<'_> {
    pub fn is_image(&self) -> bool {
        matches!(self, Self::Image(_))
    }

    /// The media type and the base64 of an image that is not given by its address.
    pub fn inline_image(&self) -> Option<(&str, &str)> {
        match self {
            Self::Image(url) => url.strip_prefix("data:")?.split_once(";base64,"),
            Self::Text(_) => None,
        }
    }
}

/// The content as one text, with a note in place of each image.
pub(super) fn text_of(content: &[Content]) -> String {
    let texts = content.iter().map(|part| match part {
        Content::Text(text) => *text,
        Content::Image(_) => IMAGE_FOLLOWS,
    });
    texts.collect::<Vec<_>>().join("\n")
}

/// The members that the server had added to an item, if it takes them back.
pub(super) fn server_fields(dialect: &Dialect, native: Option<&str>) -> Map<String, Value> {
    match native {
        Some(json) if !dialect.has(Quirk::NoServerFields) => serde_json::from_str(json).unwrap_or_default(),
        _ => Map::new(),
    }
}

/// Servers refuse a whole request for one name outside `[A-Za-z0-9_-]{1,64}`, even a name the model made up.
pub(crate) fn legal_name(name: &str) -> String {
    if name.is_empty() {
        return "unnamed".to_owned();
    }
    let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    name.chars().take(MAX_NAME).map(legal).collect()
}

/// Servers also refuse arguments that are not a JSON object. The model still sees what it wrote.
pub(crate) fn legal_arguments(arguments: &str) -> Cow<'_, str> {
    if serde_json::from_str::<Map<String, Value>>(arguments).is_ok() {
        arguments.into()
    } else if arguments.trim().is_empty() {
        "{}".into()
    } else {
        json!({ "invalid_arguments": arguments }).to_string().into()
    }
}
