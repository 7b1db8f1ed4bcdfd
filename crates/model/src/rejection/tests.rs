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
        (413, "", "", Some(TooLarge)),
        (400, "", "decoded body exceeds 1000 bytes", Some(TooLarge)),
        (400, "", "This model's maximum prompt length is 131072 but", overflow(Some(131_072))),
        (400, "", "prompt token count of 140000 exceeds the limit of 128000", overflow(Some(128_000))),
        (400, "", "Range of input length should be [1, 129024]", overflow(Some(129_024))),
        (400, "", "Your request exceeded model token limit: 262144 (requested: 3)", overflow(Some(262_144))),
        (400, "", "Prompt too long", overflow(None)),
        (400, "", "max_tokens must be at least 1, got -2000.", overflow(None)),
        (400, "", "Total tokens of image and text exceed max message tokens.", overflow(None)),
        (422, "", "`inputs` tokens + `max_new_tokens` must be <= 8193.", overflow(None)),
        (500, "", "Too many tokens, please wait before trying again.", None),
        (429, "enforced_spend_limit_reached", "", Some(Quota)),
        (429, "subscription_sharing_usage_limit_exceeded", "", Some(Quota)),
        (400, "", "Your credit balance is too low.", Some(Quota)),
        (529, "overloaded_error", "", None),
        (400, "", "Invalid `signature` in `thinking` block.", Some(ReasoningRejected)),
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
    let verdict = |code: Value| Rejection::from_json(&json!({ "code": code, "message": "" })).verdict(false);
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
        ("Please retry in 9.5s.", ms(9500)),
        ("Please wait 2 minutes, then resend.", ms(120_000)),
        ("Try again in a moment.", None),
    ] {
        assert_eq!(reply(429, "", message).wait, wait, "{message}");
    }
}

#[test]
fn errors_are_found_in_geminis_list_and_under_openrouters() {
    let details = json!([{ "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "11s" }]);
    let gemini =
        Rejection::from_json(&json!([{ "error": { "code": 429, "message": "Slow", "details": details } }]));
    assert_eq!((&*gemini.message, gemini.wait), ("Slow", Some(Duration::from_secs(11))));

    let raw = json!({ "error": { "message": "prompt is too long: 9 tokens > 8 maximum" } }).to_string();
    let wrapped =
        json!({ "error": { "message": "Provider returned error", "code": 400, "metadata": { "raw": raw } } });
    let openrouter = Rejection::from_json(&wrapped);
    assert!(openrouter.message.starts_with("Provider returned error: prompt is too long"));
    assert_eq!(openrouter.verdict(false), Some(ErrorKind::Overflow { window: Some(8) }));
}

#[test]
fn a_refused_field_is_known_by_its_name_and_not_by_an_ordinary_word() {
    let paths = [
        "store",
        "include",
        "reasoning.effort",
        "prompt_cache_key",
        "cache_control",
        "content.cache_control",
        "thinking",
        "thinking.display",
    ];
    let offered = paths.map(|path| OptionalField { path, choice: None });
    for (message, path) in [
        ("anthropic does not support parameters: ['prompt_cache_key']", Some("prompt_cache_key")),
        ("anthropic does not support parameters: ['reasoning_effort']", Some("reasoning.effort")),
        ("Unrecognized request argument supplied: store", Some("store")),
        ("Unsupported parameter: store. Remove it.", Some("store")),
        ("Argument not supported: include", Some("include")),
        ("include is not supported for this model", Some("include")),
        ("Model grok-4 does not support parameter reasoningEffort.", Some("reasoning.effort")),
        ("Unsupported parameter: thinking.display", Some("thinking.display")),
        ("Bad request: include a model", None),
        ("Unknown name \"store\": Cannot find field.", Some("store")),
        ("cache_control: Extra inputs are not permitted", Some("cache_control")),
        ("system.0.cache_control: Extra inputs are not permitted", Some("content.cache_control")),
        ("thinking.adaptive.display: Extra inputs are not permitted", Some("thinking.display")),
        ("'include' is not allowed in {'store': false, 'include': []}", Some("include")),
        ("Your request must include a model. We store nothing, and are thinking about it.", None),
    ] {
        assert_eq!(
            reply(400, "", message).refused_field(&offered).map(|field| field.path),
            path,
            "{message}"
        );
    }
}

#[test]
fn a_field_that_only_the_details_name_is_found_and_shown() {
    let offered = ["store", "stream_options"].map(|path| OptionalField { path, choice: None });
    for body in [
        json!({ "error": "Invalid request", "details": { "_errors": ["Unrecognized key(s): 'stream_options'"] } }),
        json!({ "error": { "message": "Invalid request", "details": [{ "field": "stream_options" }] } }),
    ] {
        let rejection = Rejection::from_json(&body);
        assert_eq!(rejection.refused_field(&offered), Some(&offered[1]));
        assert_eq!(rejection.message.matches("stream_options").count(), 1);
    }
    assert_eq!(Rejection::from_json(&json!({ "error": "No.", "details": [] })).message, "No.");
}
