//! What a server means by an error. Few agree on codes, so the words count too.

#[cfg(test)]
mod tests;
mod wait;
mod words;

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::dialect::{Dialect, Quirk, TAUGHT_BY};
use crate::error::ErrorKind;
use crate::fields::OptionalField;

/// An error as the server stated it, in an HTTP reply or inside a stream.
#[derive(Debug, Default)]
pub(crate) struct Rejection {
    pub status: Option<u16>,
    pub message: String,
    /// When the server would take the request again.
    pub wait: Option<Duration>,
    /// The message in lower case, after the name of the field that the error is about.
    words: String,
    /// The error's `code`, `type` and the like.
    codes: String,
    /// A `code` that is an HTTP status, as llama.cpp and some gateways give inside a stream.
    numeric_code: Option<u16>,
    window: Option<u64>,
    should_retry: Option<bool>,
}

impl Rejection {
    pub fn from_reply(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let stated = Self::from_bytes(body);
        Self {
            status: Some(status),
            wait: wait::in_headers(headers).or(stated.wait),
            should_retry: headers.get("x-should-retry").and_then(|value| value.to_str().ok()?.parse().ok()),
            ..stated
        }
    }

    /// Reads JSON or plain text.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::from_json(
            &serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into()),
        )
    }

    /// Reads an error, or an object that has one under `error`, or Gemini's list of one such object.
    pub fn from_json(json: &Value) -> Self {
        let json = json.get(0).filter(|first| first.get("error").is_some()).unwrap_or(json);
        let error = if json["error"].is_null() { json } else { &json["error"] };
        let message = [error, &error["message"], &error["detail"]].into_iter().find_map(Value::as_str);
        let mut message = message.map_or_else(|| error.to_string(), str::to_owned);
        // OpenRouter's own message is the same for all that its upstream refuses.
        let upstream = match &error["metadata"]["raw"] {
            Value::Null => Self::default(),
            Value::String(raw) => Self::from_bytes(raw.as_bytes()),
            raw => Self::from_json(raw),
        };
        for more in [&upstream.message, &details(&error["details"]), &details(&json["details"])] {
            if !message.contains(more.as_str()) {
                message = format!("{}: {more}", message.trim_end_matches('.'));
            }
        }
        let param = error["param"].as_str().map(|param| format!("'{param}' ")).unwrap_or_default();
        let words = format!("{param}{message}").to_lowercase();
        let codes = ["/code", "/type", "/details/error_code", "/details/0/reason"];
        let codes = codes.iter().filter_map(|pointer| error.pointer(pointer)?.as_str());
        let numeric_code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        Self {
            wait: wait::in_error(error).or(upstream.wait).or_else(|| wait::in_words(&words)),
            codes: codes.chain([upstream.codes.as_str()]).collect::<Vec<_>>().join(" ").to_lowercase(),
            numeric_code: numeric_code.filter(|code| (400..600).contains(code)).map(|code| code as u16),
            window: error["n_ctx"].as_u64().or_else(|| window_in(&words)),
            message,
            words,
            ..Self::default()
        }
    }

    /// What this comes to, or `None` if the same request may succeed later.
    pub fn verdict(&self, sent_images: bool) -> Option<ErrorKind> {
        let coded = |codes: &[&str]| codes.iter().any(|code| self.codes.contains(code));
        let status = self.status.or(self.numeric_code);
        let is_throttled = status != Some(413) && (coded(&["rate_limit"]) || self.says(words::THROTTLED));
        let about_input = self.may_be_about_the_request() && !is_throttled;
        let lasting = if coded(words::QUOTA) || self.says(words::QUOTA) || status == Some(402) {
            ErrorKind::Quota
        } else if status == Some(401) || coded(words::UNAUTHORIZED_CODES) {
            ErrorKind::Unauthorized
        } else if coded(words::OVERFLOW_CODES) || about_input && self.says(words::OVERFLOW) {
            ErrorKind::Overflow { window: self.window }
        } else if status == Some(413)
            || coded(&["request_too_large"])
            || about_input && self.says(words::TOO_LARGE)
        {
            ErrorKind::TooLarge
        } else if about_input && self.is_about_reasoning() {
            ErrorKind::ReasoningRejected
        } else if sent_images && about_input && (coded(&["image"]) || self.says(words::IMAGE)) {
            ErrorKind::ImageRejected
        } else {
            match (status, self.should_retry) {
                (_, Some(true)) | (Some(408 | 409 | 429 | 500 | 502..), None) => return None,
                (Some(403), _) => ErrorKind::Unauthorized,
                (Some(400..500), _) => ErrorKind::BadRequest,
                (Some(_), _) => ErrorKind::Other,
                (None, _) if coded(words::LASTING_CODES) && !is_throttled => ErrorKind::BadRequest,
                (None, _) => return None,
            }
        };
        Some(lasting)
    }

    /// As opposed to a missing route.
    pub fn is_about_a_missing_model(&self) -> bool {
        self.status == Some(404) && self.message.contains("model")
    }

    /// Whether the server says that it has no such route, or none for this model.
    pub fn is_about_a_missing_route(&self) -> bool {
        let lacks_it = matches!(self.status, Some(404 | 405 | 501))
            || self.codes.contains("unsupported")
            || self.says(words::UNSUPPORTED);
        lacks_it && !self.is_about_reasoning()
    }

    /// A rule of the server that `dialect` breaks, by the server's own words.
    pub fn broken_rule(&self, dialect: &Dialect) -> Option<Quirk> {
        if !self.may_be_about_the_request() {
            return None;
        }
        let mut rules = TAUGHT_BY.iter().filter(|(quirk, _)| !dialect.has(*quirk));
        rules.find(|(_, phrases)| self.says(phrases)).map(|(quirk, _)| *quirk)
    }

    /// Whether the server refuses a field of some item of the input.
    pub fn is_about_an_items_field(&self) -> bool {
        self.says(words::ITEM_PLACES) && self.says(words::UNKNOWN_FIELD)
    }

    /// The one of `offered` that the server names first. Some quote the whole request after their complaint.
    pub fn refused_field<'a>(&self, offered: &'a [OptionalField]) -> Option<&'a OptionalField> {
        let position = |field: &OptionalField| {
            words::spellings(field.path).iter().filter_map(|spelling| self.place_of(spelling)).min()
        };
        let named = offered.iter().filter_map(|field| Some((position(field)?, field)));
        named.min_by_key(|(position, _)| *position).map(|(_, field)| field)
    }

    /// A bare name after a colon counts only where it ends a phrase, as in "Unsupported parameter: store".
    fn place_of(&self, spelling: &str) -> Option<usize> {
        let place = self.words.find(spelling)?;
        let rest = &self.words[place + spelling.len()..];
        let rest = rest.strip_prefix(['.', ' ', '_']).unwrap_or(rest);
        let goes_on = spelling.starts_with(':') && rest.starts_with(char::is_alphabetic);
        (!goes_on).then_some(place)
    }

    /// llama.cpp and Ollama blame themselves, with a 500, for some input that they cannot take.
    fn may_be_about_the_request(&self) -> bool {
        matches!(self.status.or(self.numeric_code), None | Some(400 | 404 | 413 | 415 | 422 | 500))
    }

    fn is_about_reasoning(&self) -> bool {
        let is_about_the_option =
            self.says(&["reasoning.encrypted_content", "encrypted content is not supported"]);
        self.codes.contains("invalid_encrypted_content")
            || (self.says(words::REASONING) && !is_about_the_option)
    }

    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.words.contains(phrase))
    }
}

/// A validator may name the field only here. Google's typed records add nothing to its message.
fn details(json: &Value) -> String {
    let text = json.as_str().map_or_else(|| json.to_string(), str::to_owned);
    let says_more = !json.is_null() && json[0]["@type"].is_null() && text.contains(char::is_alphabetic);
    if says_more { text } else { String::new() }
}

fn window_in(words: &str) -> Option<u64> {
    words::BEFORE_WINDOW.iter().find_map(|lead| {
        let (_, rest) = words.split_once(lead)?;
        let number = rest.split(|c: char| !c.is_ascii_digit() && c != ',').next()?;
        number.replace(',', "").parse().ok().filter(|window| *window > 0)
    })
}
