//! The rules of the services that speak Chat Completions.

use serde_json::Value;

use super::{Service, Verdict, check_openai_effort, is_plain, list, require, text};
use crate::request::Request;

/// Base64 of `skip_thought_signature_validator`.
const UNSIGNED_CALL: &str = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=";

pub(super) fn check(service: Service, request: &Request) -> Verdict {
    let body = request.body();
    match service {
        Service::OpenAi => check_openai_effort(&body["reasoning_effort"])?,
        Service::OpenRouter if text(&body["model"]).contains("claude") => {
            require(
                request.contains("cache_control"),
                "There is no cache mark, so Claude would be billed in full.",
            )?;
        }
        Service::Groq => {
            require(list(&body["tools"]).len() <= 128, "'tools' : maximum number of items is 128")?
        }
        _ => {}
    }
    (0..request.input().len()).try_for_each(|index| check_message(service, request, index))
}

fn check_message(service: Service, request: &Request, index: usize) -> Verdict {
    let message = &request.input()[index];
    let calls = list(&message["tool_calls"]);
    for call in calls {
        let arguments = serde_json::from_str::<Value>(text(&call["function"]["arguments"]));
        let is_valid =
            is_plain(&call["function"]["name"], 64) && arguments.is_ok_and(|json| json.is_object());
        require(is_valid, "A call's name or arguments are not valid.")?;
    }
    match service {
        Service::OpenAi => require(
            calls.iter().all(|call| text(&call["id"]).len() <= 40),
            "A call's id is over its maximum length 40.",
        ),
        Service::Gemini if !calls.is_empty() => {
            let signature = &calls[0]["extra_content"]["google"]["thought_signature"];
            require(signature.is_string(), "Function call is missing a thought_signature.")?;
            let is_valid = signature == UNSIGNED_CALL || service.has_sealed(request, index, signature);
            require(is_valid, "The thought signature is not valid.")
        }
        Service::OpenRouter => list(&message["reasoning_details"]).iter().try_for_each(|detail| {
            require(
                service.has_sealed(request, index, &detail["signature"]),
                "Invalid `signature` in `thinking` block.",
            )
        }),
        Service::Vllm => require(
            index == 0 || !["system", "developer"].contains(&text(&message["role"])),
            "System message must be at the beginning.",
        ),
        Service::DeepSeek => require(
            calls.is_empty() || message["reasoning_content"].is_string(),
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        ),
        Service::Mistral => {
            let follows_result = index > 0 && request.input()[index - 1]["role"] == "tool";
            require(
                !(follows_result && message["role"] == "user"),
                "Unexpected role 'user' after role 'tool'",
            )?;
            let is_legal = |id: &str| id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
            let has_legal_ids = calls.iter().all(|call| is_legal(text(&call["id"])));
            require(has_legal_ids, "A call's id must be letters and digits, with a length of 9.")
        }
        Service::Groq => require(
            message.get("reasoning_content").is_none(),
            &format!("'messages.{index}' : property 'reasoning_content' is unsupported"),
        ),
        _ => Ok(()),
    }
}
