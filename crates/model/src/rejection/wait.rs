//! How long a server says to wait.

use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use reqwest::header::HeaderMap;
use serde_json::Value;

const BEFORE_WAIT: &[&str] = &["try again in ", "try again after ", "retry in ", "retry after ", "wait "];

pub fn in_headers(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    if let Some(wait) = header("retry-after-ms").and_then(|number| seconds(number, 0.001)) {
        return Some(wait);
    }
    let value = header("retry-after")?;
    seconds(value, 1.0).or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(value).ok()?;
        date.duration_since(Timestamp::now()).try_into().ok()
    })
}

/// Reads a number of seconds or a Unix time in the error, or Google's `RetryInfo` among its details.
pub fn in_error(error: &Value) -> Option<Duration> {
    let numbers = ["/resets_in_seconds", "/retry_after", "/metadata/retry_after_seconds"];
    if let Some(number) = numbers.iter().find_map(|pointer| error.pointer(pointer)?.as_number()) {
        return seconds(&number.to_string(), 1.0);
    }
    if let Some(time) = error["resets_at"].as_u64() {
        return Some(Duration::from_secs(time.saturating_add_signed(-Timestamp::now().as_second())));
    }
    let delay = error["details"].as_array()?.iter().find_map(|detail| detail["retryDelay"].as_str())?;
    seconds(delay.strip_suffix('s')?, 1.0)
}

/// OpenAI writes "try again in 1m2.5s", Gemini "retry in 9.5s", and Azure "retry after 20 seconds".
pub fn in_words(words: &str) -> Option<Duration> {
    BEFORE_WAIT.iter().find_map(|lead| {
        let (_, rest) = words.split_once(lead)?;
        // The wait is the first word, or the first two.
        let mut ends = rest.match_indices(' ').map(|(at, _)| at).chain([rest.len()]).take(2);
        let wait = ends.find_map(|end| {
            rest[..end].trim_end_matches(|c: char| c.is_ascii_punctuation()).parse::<SignedDuration>().ok()
        });
        wait?.try_into().ok()
    })
}

fn seconds(number: &str, unit: f64) -> Option<Duration> {
    let seconds = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0)? * unit;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}
