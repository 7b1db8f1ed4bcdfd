//! Long text that is mostly passed on, and seldom read.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// A string that is cheap to clone. One that came from a log stays JSON until somebody reads it, so
/// resuming a thread sends its commands' output on without decoding, copying and encoding it.
#[derive(Clone, Default)]
pub struct SharedText(Arc<Inner>);

#[derive(Default)]
struct Inner {
    text: OnceLock<String>,
    source: Option<Source>,
}

enum Source {
    Json(Box<RawValue>),
    Joined(String, SharedText),
}

impl SharedText {
    /// For `deserialize_with`, where the deserializer reads JSON text directly.
    pub fn deserialize_lazily<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Box::<RawValue>::deserialize(deserializer)? {
            json if json.get().starts_with('"') => Ok(Self::lazy(Source::Json(json))),
            _ => Err(serde::de::Error::custom("expected a string")),
        }
    }

    /// `start`, then this.
    pub fn after(&self, start: String) -> Self {
        Self::lazy(Source::Joined(start, self.clone()))
    }

    /// Unlike the method of `str`, it decodes nothing.
    pub fn is_empty(&self) -> bool {
        match &self.0.source {
            Some(Source::Json(json)) => json.get() == "\"\"",
            Some(Source::Joined(start, rest)) => start.is_empty() && rest.is_empty(),
            None => self.read().is_empty(),
        }
    }

    fn lazy(source: Source) -> Self {
        Self(Arc::new(Inner { text: OnceLock::new(), source: Some(source) }))
    }

    /// The text, without keeping a decoded copy.
    fn read(&self) -> Cow<'_, str> {
        match (self.0.text.get(), &self.0.source) {
            (Some(text), _) => text.into(),
            (None, Some(Source::Json(json))) => {
                serde_json::from_str::<String>(json.get()).unwrap_or_default().into()
            }
            (None, Some(Source::Joined(start, rest))) => [start.as_str(), &rest.read()].concat().into(),
            (None, None) => "".into(),
        }
    }
}

impl Deref for SharedText {
    type Target = str;

    fn deref(&self) -> &str {
        self.0.text.get_or_init(|| self.read().into_owned())
    }
}

impl From<String> for SharedText {
    fn from(text: String) -> Self {
        Self(Arc::new(Inner { text: text.into(), source: None }))
    }
}

impl From<&str> for SharedText {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl PartialEq for SharedText {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for SharedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.read().fmt(f)
    }
}

impl Serialize for SharedText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0.source {
            Some(Source::Json(json)) => json.serialize(serializer),
            _ => serializer.serialize_str(&self.read()),
        }
    }
}

impl<'de> Deserialize<'de> for SharedText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lazily(json: &str) -> serde_json::Result<SharedText> {
        SharedText::deserialize_lazily(&mut serde_json::Deserializer::from_str(json))
    }

    #[test]
    fn text_that_stays_json_reads_and_writes_as_any_other() {
        let text = lazily(r#""a\n\"é\"""#).unwrap();
        assert_eq!(serde_json::to_string(&text).unwrap(), r#""a\n\"é\"""#);
        assert_eq!(serde_json::to_value(text.after("x".into())).unwrap(), "xa\n\"é\"");
        assert_eq!(text, "a\n\"é\"".into());
        assert!(lazily(r#""""#).unwrap().is_empty() && !text.is_empty() && lazily("7").is_err());
    }
}
