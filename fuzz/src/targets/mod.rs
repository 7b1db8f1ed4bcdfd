//! Each target takes any bytes, and panics if a parser does or if its result breaks a property.

mod answer;
mod display;
mod git;
mod image;
mod login;
mod mcp;
mod message;
mod output;
mod patch;
mod proxy;
mod refs;
mod rules;
mod script;
mod search;
mod session;
mod settings;
mod stream;
mod versions;

use serde_json::Value;

pub type Target = fn(&[u8]);

/// Targets plant this where it must not be shown.
const SECRET: &str = "zq81-Xk20-pw77";

pub fn named(name: &str) -> Option<Target> {
    Some(match name {
        "answer" => answer::run,
        "display" => display::run,
        "git" => git::run,
        "image" => image::run,
        "login" => login::run,
        "mcp" => mcp::run,
        "message" => message::run,
        "output" => output::run,
        "patch" => patch::run,
        "proxy" => proxy::run,
        "refs" => refs::run,
        "rules" => rules::run,
        "script" => script::run,
        "search" => search::run,
        "session" => session::run,
        "settings" => settings::run,
        "stream" => stream::run,
        "versions" => versions::run,
        _ => return None,
    })
}

/// An input is cut into parts at each `~~~` that ends a line. Missing parts are empty.
fn parts<const N: usize>(mut input: &[u8]) -> [&[u8]; N] {
    const DIVIDER: &[u8] = b"~~~\n";
    std::array::from_fn(|_| {
        let end = memchr::memmem::find(input, DIVIDER).unwrap_or(input.len());
        let part = &input[..end];
        input = input.get(end + DIVIDER.len()..).unwrap_or_default();
        part
    })
}

fn texts<const N: usize>(input: &[u8]) -> [String; N] {
    parts(input).map(|part| String::from_utf8_lossy(part).into_owned())
}

/// The fuzzer learns the strings that a target compares, and could spell the secret by itself.
fn spells_secret(input: &[u8]) -> bool {
    memchr::memmem::find(input, &SECRET.as_bytes()[..2]).is_some()
}

fn list(json: &Value) -> &[Value] {
    json.as_array().map_or(&[], Vec::as_slice)
}
