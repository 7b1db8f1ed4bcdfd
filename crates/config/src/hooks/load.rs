//! Reads `hooks.json` files and `[hooks]` tables, and judges the trust of each hook.
//!
//! Keys and hashes are Codex's, so trust that was given there holds here.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use threadkeep_protocol::{HookEventName, HookMetadata, HookSource, TrustStatus};

use super::{DEFAULT_CONTEXT_TOKENS, FILE_NAME, Hook, Hooks, Matcher, OnFailure};
use crate::layers::{MAX_FILE_BYTES, Origin, Table, get};
use crate::project::real;
use crate::restrictions::switch;
use crate::{Config, text, unused};

/// Codex's stand-in for the file of hooks that come from `-c` or a request.
const SESSION_PATH: &str = "/<session-flags>/config.toml";
const MAX_HOOKS: usize = 256;
const DEFAULT_TIMEOUT_SECS: u64 = 600;
/// Somebody is waiting to leave when `SessionEnd` and `Interrupt` run.
const LEAVING_TIMEOUT_SECS: u64 = 1;
const MAX_LEAVING_TIMEOUT_SECS: u64 = 3;
const GROUP_FIELDS: [&str; 2] = ["hooks", "matcher"];
const HANDLER_FIELDS: [&str; 7] =
    ["additionalContextLimit", "async", "command", "onFailure", "statusMessage", "timeout", "type"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Handler {
    command: String,
    timeout: Option<u64>,
    #[serde(default, rename = "async")]
    is_async: bool,
    status_message: Option<String>,
    on_failure: Option<OnFailure>,
    additional_context_limit: Option<u64>,
}

impl Hooks {
    /// Reads the administrator's, the user's, the project's and the command line's, in that order.
    pub(crate) fn load(config: &Config, merged: &Value, system: &Path) -> Self {
        let mut loader = Loader { config, hooks: Self::default() };
        let features = &merged["features"];
        if switch(&features["hooks"]).or(switch(&features["codex_hooks"])) == Some(false) {
            return loader.hooks;
        }
        loader.file(&system.join(FILE_NAME), HookSource::System);
        let mut files: Vec<_> = config.homes().map(|home| home.join(FILE_NAME)).collect();
        files.reverse();
        files.dedup_by(|ours, codexs| crate::load::same_file(ours, codexs));
        for file in files {
            loader.file(&file, HookSource::User);
        }
        for layer in &config.layers {
            let source = match layer.origin {
                Origin::System(_) => HookSource::System,
                Origin::Flags | Origin::Thread => HookSource::SessionFlags,
                Origin::Project(_) => continue,
                _ => HookSource::User,
            };
            if let Some(events) = layer.values.get("hooks") {
                loader.events(events, layer.origin.file().unwrap_or(Path::new(SESSION_PATH)), source);
            }
        }
        for folder in &config.project.folders {
            loader.file(&folder.join(FILE_NAME), HookSource::Project);
        }
        for (file, events) in &config.project.inline_hooks {
            loader.events(events, file, HookSource::Project);
        }
        loader.hooks
    }
}

struct Loader<'a> {
    config: &'a Config,
    hooks: Hooks,
}

impl Loader<'_> {
    fn skip(&mut self, file: &Path, what: &str, why: impl std::fmt::Display) {
        if self.hooks.warnings.len() < MAX_HOOKS {
            self.hooks.warnings.push(format!("{}: {what} will not run, because {why}", file.display()));
        }
    }

    fn file(&mut self, file: &Path, source: HookSource) {
        let text = match text::open_own(file).and_then(|file| text::read_whole(file, MAX_FILE_BYTES)) {
            Ok(bytes) => text::decode(&bytes),
            Err(error) if text::is_absent(&error) => return,
            Err(error) => return self.skip(file, "its hooks", error),
        };
        if text.trim().is_empty() {
            return;
        }
        match serde_json::from_str::<Value>(&text) {
            // What is left of a file once its last hook has been taken out.
            Ok(Value::Object(whole)) if whole.keys().all(|key| key == "description") => {}
            Ok(whole) => self.events(&whole["hooks"], file, source),
            Err(error) => self.skip(file, "its hooks", format!("line {} is not valid JSON", error.line())),
        }
    }

    fn events(&mut self, events: &Value, file: &Path, source: HookSource) {
        let Some(events) = events.as_object() else {
            return self.skip(file, "its hooks", "`hooks` is not a table of events");
        };
        for name in events.keys().filter(|name| *name != "state") {
            if HookEventName::ALL.iter().all(|(_, known, _)| known != name) {
                self.skip(file, &format!("the hooks of {name:?}"), "there is no such event");
            }
        }
        let mut others = BTreeSet::new();
        for (event, name, key_name) in HookEventName::ALL {
            let Some(groups) = events.get(name) else { continue };
            let what = format!("a {name} hook");
            let Some(groups) = groups.as_array() else {
                self.skip(file, &what, "an event takes a list of groups");
                continue;
            };
            for (group_index, group) in groups.iter().enumerate() {
                let Some(handlers) = group["hooks"].as_array() else {
                    self.skip(file, &what, "its group has no list named `hooks`");
                    continue;
                };
                others.extend(other_fields(group, &GROUP_FIELDS));
                for (index, handler) in handlers.iter().enumerate() {
                    let place = Place { file, source, event, key_name, group_index, index };
                    match self.hook(&place, group["matcher"].as_str(), handler) {
                        Ok(hook) => {
                            others.extend(other_fields(handler, &HANDLER_FIELDS));
                            self.hooks.all.push(hook);
                        }
                        Err(why) => self.skip(file, &what, why),
                    }
                }
            }
        }
        self.hooks.unused.extend(unused::line(file.display(), others));
    }

    fn hook(&self, place: &Place, matcher: Option<&str>, handler: &Value) -> Result<Hook, String> {
        use HookEventName::*;
        let Place { file, source, event, .. } = *place;
        if handler["type"] != "command" {
            return Err(format!("its type is {}, and only \"command\" is supported", handler["type"]));
        }
        if self.hooks.all.len() == MAX_HOOKS {
            return Err(format!("there are more than {MAX_HOOKS}"));
        }
        let mut handler: Handler = serde_path_to_error::deserialize(handler).map_err(|error| {
            format!("`{}` is missing or not valid", error.path()).replace("`.`", "`command`")
        })?;
        if handler.command.trim().is_empty() {
            return Err("its command is empty".to_owned());
        }
        let has_no_subject =
            matches!(event, PreModelRequest | PostModelRequest | UserPromptSubmit | Stop | Interrupt);
        let matcher = if has_no_subject { None } else { matcher };
        let timeout = match event {
            SessionEnd | Interrupt => {
                handler.timeout.unwrap_or(LEAVING_TIMEOUT_SECS).min(MAX_LEAVING_TIMEOUT_SECS)
            }
            _ => handler.timeout.unwrap_or(DEFAULT_TIMEOUT_SECS),
        };
        handler.timeout = Some(timeout.max(1));
        if !event.takes_context() {
            handler.additional_context_limit = None;
        }

        let current_hash = hash(place.key_name, matcher, &handler);
        let source_path = self.config.project.in_main_checkout(file);
        let key = place.key(&source_path);
        // Codex names its home by its real path.
        let real_folder = source_path.parent().map(real).unwrap_or_default();
        let keys = [key.clone(), place.key(&real_folder.join(file.file_name().unwrap_or_default()))];
        let states = self.states(&keys);
        let is_managed = source == HookSource::System;
        let trust_status = match source {
            HookSource::System => TrustStatus::Managed,
            HookSource::Project if self.config.project.is_distrusted => TrustStatus::Untrusted,
            _ => trust(&states, &current_hash),
        };
        let switched = states.iter().rev().find_map(|state| state.get("enabled")?.as_bool());
        let about = HookMetadata {
            key,
            event_name: event,
            matcher: matcher.map(str::to_owned),
            command: handler.command,
            is_async: handler.is_async && event != SessionEnd,
            timeout_sec: timeout.max(1),
            status_message: handler.status_message,
            additional_context_limit: handler.additional_context_limit,
            source_path,
            source,
            display_order: self.hooks.all.len() as i64,
            enabled: is_managed || switched != Some(false),
            is_managed,
            current_hash,
            trust_status,
            ..HookMetadata::default()
        };
        Ok(Hook {
            about,
            on_failure: handler.on_failure,
            file: file.to_owned(),
            matcher: Matcher::parse(matcher)?,
        })
    }

    /// What each layer says of a hook, the weakest first. A project has no say.
    fn states(&self, keys: &[String]) -> Vec<&Table> {
        let layers = self.config.layers.iter().filter(|layer| !matches!(layer.origin, Origin::Project(_)));
        let of = |values| keys.iter().find_map(|key| get(values, &["hooks", "state", key])?.as_object());
        layers.filter_map(|layer| of(&layer.values)).collect()
    }
}

fn other_fields(table: &Value, known: &[&str]) -> Vec<String> {
    let names = table.as_object().into_iter().flat_map(Table::keys);
    names.filter(|name| !known.contains(&name.as_str())).cloned().collect()
}

/// Where in its file a hook is.
#[derive(Clone, Copy)]
struct Place<'a> {
    file: &'a Path,
    source: HookSource,
    event: HookEventName,
    key_name: &'a str,
    group_index: usize,
    index: usize,
}

impl Place<'_> {
    fn key(&self, file: &Path) -> String {
        format!("{}:{}:{}:{}", file.display(), self.key_name, self.group_index, self.index)
    }
}

/// The user may have trusted the present form in either program, so any layer's hash will do.
fn trust(states: &[&Table], current_hash: &str) -> TrustStatus {
    let hashes: Vec<_> = states.iter().filter_map(|state| state.get("trusted_hash")?.as_str()).collect();
    match hashes.last() {
        None | Some(&"") => TrustStatus::Untrusted,
        Some(_) if hashes.contains(&current_hash) => TrustStatus::Trusted,
        Some(_) => TrustStatus::Modified,
    }
}

/// The SHA-256 of compact JSON whose keys are sorted, and which has no nulls.
fn hash(event: &str, matcher: Option<&str>, handler: &Handler) -> String {
    let without_nulls = |mut value: Value| {
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|_, field| !field.is_null());
        }
        value
    };
    let handler = without_nulls(json!({
        "additionalContextLimit": handler.additional_context_limit.filter(|limit| *limit != DEFAULT_CONTEXT_TOKENS),
        "async": handler.is_async,
        "command": handler.command,
        "onFailure": handler.on_failure,
        "statusMessage": handler.status_message,
        "timeout": handler.timeout,
        "type": "command",
    }));
    let whole = without_nulls(json!({"event_name": event, "hooks": [handler], "matcher": matcher}));
    let digest = ring::digest::digest(&ring::digest::SHA256, whole.to_string().as_bytes());
    digest.as_ref().iter().fold("sha256:".to_owned(), |text, byte| text + &format!("{byte:02x}"))
}
