//! What a reply's headers say of the allowance that is left.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use reqwest::header::HeaderMap;
use tokio::sync::watch;

/// The limits that a provider reported with its latest reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RateLimits {
    /// Never empty.
    pub windows: Vec<RateWindow>,
}

/// One allowance, and how much of it is gone.
#[derive(Clone, Debug, PartialEq)]
pub struct RateWindow {
    /// The provider's word for it, such as `requests`, `input-tokens` or `primary`.
    pub name: &'static str,
    pub used_percent: f64,
    pub window_minutes: Option<u64>,
    /// Unix seconds.
    pub resets_at: Option<i64>,
}

/// The latest limits of each provider, by its id.
pub(crate) type RateLimitBoard = watch::Sender<BTreeMap<String, RateLimits>>;

impl RateLimits {
    pub(crate) fn from_headers(headers: &HeaderMap, now: Timestamp) -> Option<Self> {
        let text = |name: String| headers.get(name)?.to_str().ok().map(str::trim);
        let number = |name: String| text(name)?.parse::<f64>().ok().filter(|number| number.is_finite());
        let counted = |name, limit: String, remaining: String, reset: String| {
            let limit = number(limit).filter(|limit| *limit > 0.0)?;
            Some(RateWindow {
                name,
                used_percent: (100.0 * (limit - number(remaining)?) / limit).clamp(0.0, 100.0),
                window_minutes: None,
                resets_at: text(reset).and_then(|reset| reset_time(reset, now)),
            })
        };
        let of_plan = |name| {
            Some(RateWindow {
                name,
                used_percent: number(format!("x-codex-{name}-used-percent"))?.clamp(0.0, 100.0),
                window_minutes: text(format!("x-codex-{name}-window-minutes")).and_then(|n| n.parse().ok()),
                resets_at: text(format!("x-codex-{name}-reset-at")).and_then(|n| n.parse().ok()),
            })
        };
        let of_openai = |name| {
            let header = |fact| format!("x-ratelimit-{fact}-{name}");
            counted(name, header("limit"), header("remaining"), header("reset"))
        };
        let of_anthropic = |name| {
            let header = |fact| format!("anthropic-ratelimit-{name}-{fact}");
            counted(name, header("limit"), header("remaining"), header("reset"))
        };
        let mut windows: Vec<_> = ["primary", "secondary"].into_iter().filter_map(of_plan).collect();
        windows.extend(["requests", "tokens"].into_iter().filter_map(of_openai));
        windows.extend(
            ["requests", "tokens", "input-tokens", "output-tokens"].into_iter().filter_map(of_anthropic),
        );
        (!windows.is_empty()).then_some(Self { windows })
    }
}

/// Anthropic gives a time, and OpenAI a duration such as `6m0s`.
fn reset_time(text: &str, now: Timestamp) -> Option<i64> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Some(time.as_second());
    }
    Some(now.as_second().saturating_add(text.parse::<SignedDuration>().ok()?.as_secs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &str) -> Vec<(&'static str, f64, Option<u64>, Option<i64>)> {
        let pairs = lines.split_whitespace().map(|line| line.split_once('=').unwrap());
        let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let limits = RateLimits::from_headers(&headers, Timestamp::UNIX_EPOCH).unwrap_or_default();
        limits.windows.iter().map(|w| (w.name, w.used_percent, w.window_minutes, w.resets_at)).collect()
    }

    #[test]
    fn each_services_headers_are_read() {
        assert_eq!(
            read(
                "x-ratelimit-limit-tokens=200 x-ratelimit-remaining-tokens=150 x-ratelimit-reset-tokens=6m0s"
            ),
            [("tokens", 25.0, None, Some(360))]
        );
        assert_eq!(
            read(
                "anthropic-ratelimit-requests-limit=50 anthropic-ratelimit-requests-remaining=0
                 anthropic-ratelimit-requests-reset=1970-01-01T00:01:00Z"
            ),
            [("requests", 100.0, None, Some(60))]
        );
        assert_eq!(
            read(
                "x-codex-primary-used-percent=12.5 x-codex-primary-window-minutes=300 x-codex-primary-reset-at=9"
            ),
            [("primary", 12.5, Some(300), Some(9))]
        );
        assert_eq!(
            read(
                "x-ratelimit-limit-tokens=0 x-ratelimit-remaining-tokens=0 x-codex-primary-used-percent=NaN"
            ),
            []
        );
    }
}
