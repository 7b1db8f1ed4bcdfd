//! What a server means by an error. Few agree on codes, so the words count too.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::error::ErrorKind;

const OVERFLOW_CODES: &[&str] = &["context_length_exceeded", "exceed_context_size_error"];
const OVERFLOW_WORDS: &[&str] = &[
    "context window",
    "context length",
    "context size",
    "prompt is too long",
    "input is too long",
    "input token count",
];
const WORDS_BEFORE_WINDOW: &[&str] =
    &["maximum context length is ", "context length of only ", "available context size (", "tokens > "];
const QUOTA_CODES: &[&str] =
    &["insufficient_quota", "billing_hard_limit_reached", "usage_limit_reached", "usage_not_included"];
const REASONING_WORDS: &[&str] =
    &["encrypted content", "encrypted_content", "of type 'reasoning'", "item with id 'rs_"];
/// Parts of the codes of failures inside a stream that the same request would meet again.
const LASTING_CODES: &[&str] = &["invalid", "policy", "content_filter", "mismatch", "not_found", "image"];

/// An error as the server stated it, in an HTTP reply or inside a stream.
#[derive(Debug, Default)]
pub(crate) struct Rejection {
    pub status: Option<u16>,
    pub message: String,
    /// When the server would take the request again.
    pub wait: Option<Duration>,
    /// The error's `code` and `type`.
    codes: String,
    /// A `code` that is an HTTP status, as llama.cpp and some gateways give inside a stream.
    numeric_code: Option<u16>,
    param: String,
    window: Option<u64>,
    should_retry: Option<bool>,
}

/// A part of a request that it can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum OptionalField {
    Effort,
    Summary,
    EncryptedReasoning,
}

impl Rejection {
    pub fn from_reply(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let stated = Self::from_bytes(body);
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let wait = header("retry-after-ms").and_then(|number| seconds(number, 0.001));
        let wait = wait.or_else(|| header("retry-after").and_then(retry_after));
        Self {
            status: Some(status),
            wait: wait.or(stated.wait),
            should_retry: header("x-should-retry").and_then(|value| value.parse().ok()),
            ..stated
        }
    }

    /// Reads JSON or plain text.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::from_json(
            &serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into()),
        )
    }

    /// Reads an error, or an object that has one under `error`.
    pub fn from_json(json: &Value) -> Self {
        let error = Some(&json["error"]).filter(|error| !error.is_null()).unwrap_or(json);
        let text = |key| error[key].as_str().unwrap_or_default();
        let message = [error, &error["message"], &error["detail"]].into_iter().find_map(Value::as_str);
        let message = message.map_or_else(|| error.to_string(), str::to_owned);
        let words = message.to_lowercase();
        Self {
            wait: error["resets_in_seconds"].as_u64().map(Duration::from_secs).or_else(|| wait_in(&words)),
            codes: format!("{} {}", text("code"), text("type")),
            numeric_code: error["code"].as_u64().and_then(|code| code.try_into().ok()),
            param: text("param").to_owned(),
            window: error["n_ctx"].as_u64().or_else(|| window_in(&words)),
            message,
            ..Self::default()
        }
    }

    /// What this comes to, or `None` if the same request may succeed later.
    pub fn verdict(&self, sent_images: bool) -> Option<ErrorKind> {
        let words = self.message.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        let coded = |codes: &[&str]| codes.iter().any(|code| self.codes.contains(code));
        let status = self.status.or(self.numeric_code);
        // llama.cpp and Ollama blame themselves, with a 500, for some input that they cannot take.
        let about_input = matches!(status, None | Some(400 | 404 | 413 | 415 | 422 | 500));
        let lasting = if coded(QUOTA_CODES) || status == Some(402) {
            ErrorKind::Quota
        } else if status == Some(401) {
            ErrorKind::Unauthorized
        } else if coded(OVERFLOW_CODES) || about_input && says(OVERFLOW_WORDS) {
            ErrorKind::Overflow { window: self.window }
        } else if coded(&["invalid_encrypted_content"]) || about_input && says(REASONING_WORDS) {
            ErrorKind::ReasoningRejected
        } else if sent_images && about_input && (coded(&["image"]) || says(&["image", "multimodal"])) {
            ErrorKind::ImageRejected
        } else {
            match (status, self.should_retry) {
                (_, Some(true)) | (Some(408 | 409 | 429 | 500 | 502..), None) => return None,
                (Some(403), _) => ErrorKind::Unauthorized,
                (Some(413), _) => ErrorKind::Overflow { window: None },
                (Some(400..500), _) => ErrorKind::BadRequest,
                (Some(_), _) => ErrorKind::Other,
                (None, _) if coded(LASTING_CODES) && !coded(&["rate_limit"]) => ErrorKind::BadRequest,
                (None, _) => return None,
            }
        };
        Some(lasting)
    }

    /// As opposed to a missing route.
    pub fn is_about_a_missing_model(&self) -> bool {
        self.status == Some(404) && self.message.contains("model")
    }

    /// Whether the server refuses the request because it has `extra`.
    pub fn objects_to(&self, extra: OptionalField) -> bool {
        let words = format!("{} {}", self.param, self.message.to_lowercase());
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        let any_reasoning =
            self.param == "reasoning" || says(&["not support thinking", "not support reasoning"]);
        matches!(self.status, Some(400 | 422))
            && match extra {
                OptionalField::Effort => {
                    any_reasoning
                        || says(&["reasoning.effort", "reasoning_effort", "reasoning effort", "think value"])
                }
                OptionalField::Summary => any_reasoning || says(&["reasoning.summary", "reasoning summar"]),
                OptionalField::EncryptedReasoning => {
                    self.param.starts_with("include")
                        || says(&["reasoning.encrypted_content", "encrypted content is not supported"])
                }
            }
    }
}

fn retry_after(value: &str) -> Option<Duration> {
    seconds(value, 1.0).or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(value).ok()?;
        Duration::try_from(date.duration_since(Timestamp::now())).ok()
    })
}

fn seconds(number: &str, unit: f64) -> Option<Duration> {
    let seconds = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0)? * unit;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// OpenAI writes "try again in 1m2.5s", and Azure "retry after 20 seconds".
fn wait_in(words: &str) -> Option<Duration> {
    let (_, rest) = ["try again in ", "retry after "].iter().find_map(|lead| words.split_once(lead))?;
    let mut ends = rest.match_indices(' ').map(|(at, _)| at).chain([rest.len()]).take(2);
    let wait =
        ends.find_map(|end| rest[..end].trim_end_matches(['.', ',']).parse::<jiff::SignedDuration>().ok());
    wait?.try_into().ok()
}

fn window_in(words: &str) -> Option<u64> {
    let (_, rest) = WORDS_BEFORE_WINDOW.iter().find_map(|lead| words.split_once(lead))?;
    rest.split(' ').next()?.replace(',', "").parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reply(status: u16, code: &str, message: &str) -> Rejection {
        let body = json!({ "error": { "code": code, "message": message } });
        Rejection::from_reply(status, &HeaderMap::new(), body.to_string().as_bytes())
    }

    #[test]
    fn replies_get_their_verdicts() {
        use ErrorKind::*;
        let overflow = |window| Some(Overflow { window });
        for (status, code, message, verdict) in [
            (429, "rate_limit_exceeded", "Too many images or too much context length.", None),
            (408, "", "", None),
            (503, "", "Loading model", None),
            (429, "insufficient_quota", "", Some(Quota)),
            (401, "invalid_api_key", "", Some(Unauthorized)),
            (403, "", "", Some(Unauthorized)),
            (400, "context_length_exceeded", "", overflow(None)),
            (400, "", "This model's maximum context length is 8192 tokens.", overflow(Some(8192))),
            (400, "", "prompt is too long: 200100 tokens > 200000 maximum", overflow(Some(200_000))),
            (413, "", "", overflow(None)),
            (400, "invalid_encrypted_content", "", Some(ReasoningRejected)),
            (404, "", "Item with id 'rs_1' not found.", Some(ReasoningRejected)),
            (500, "", "image input is not supported", Some(ImageRejected)),
            (404, "model_not_found", "", Some(BadRequest)),
            (501, "", "", Some(Other)),
        ] {
            assert_eq!(reply(status, code, message).verdict(true), verdict, "{status} {code} {message}");
        }
        assert_eq!(reply(400, "", "no model gpt-image").verdict(false), Some(BadRequest));
    }

    #[test]
    fn failures_inside_a_stream_are_retried_unless_they_would_repeat() {
        let verdict =
            |code: Value| Rejection::from_json(&json!({ "code": code, "message": "" })).verdict(false);
        for passing in [json!("server_error"), json!("rate_limit_exceeded"), json!(null), json!(502)] {
            assert_eq!(verdict(passing), None);
        }
        for lasting in [json!("invalid_prompt"), json!("bio_policy"), json!(400)] {
            assert_eq!(verdict(lasting), Some(ErrorKind::BadRequest));
        }
    }

    #[test]
    fn stated_waits_are_read_from_headers_and_from_words() {
        let header = |name: &'static str, value: &str| {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            Rejection::from_reply(429, &headers, b"").wait
        };
        let ms = |ms| Some(Duration::from_millis(ms));
        assert_eq!(header("retry-after", "1.5"), ms(1500));
        assert_eq!(header("retry-after-ms", "250"), ms(250));
        assert_eq!(header("retry-after", "1e400"), Some(Duration::MAX));
        assert!(header("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT") > ms(1 << 30));
        for useless in ["-1", "NaN", "soon", "Thu, 01 Jan 1970 00:00:00 GMT"] {
            assert_eq!(header("retry-after", useless), None);
        }
        for (message, wait) in [
            ("Please try again in 1m2.5s. Visit us.", ms(62_500)),
            ("Please try again in 20ms.", ms(20)),
            ("Please retry after 7 seconds. Go to Azure.", ms(7000)),
            ("Try again in a moment.", None),
        ] {
            assert_eq!(reply(429, "", message).wait, wait, "{message}");
        }
    }
}
