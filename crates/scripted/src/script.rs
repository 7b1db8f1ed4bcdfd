//! Steps from a JSON file.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::step::{Answer, Part, Step, Usage};

/// The content of a script file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    #[serde(default)]
    pub steps: Vec<Step>,
    /// The answer once the steps have run out.
    pub otherwise: Option<Step>,
    /// The answer of `/responses/compact`.
    pub compact: Option<Step>,
}

impl Script {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a step: an object with `reply` or `status`")]
struct Written {
    reply: Option<Vec<Part>>,
    usage: Option<Usage>,
    status: Option<u16>,
    headers: Option<BTreeMap<String, String>>,
    body: Option<Value>,
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Written::deserialize(deserializer)? {
            Written { reply: Some(parts), usage, status: None, headers: None, body: None } => {
                Ok(Self::reply(parts).usage(usage.unwrap_or_default()))
            }
            Written { reply: None, usage: None, status: Some(status @ 200..600), headers, body } => {
                let headers = headers.into_iter().flatten().map(|(name, value)| (name.to_lowercase(), value));
                Ok(Self(Answer::Plain {
                    status,
                    headers: headers.collect(),
                    body: body.unwrap_or("".into()),
                }))
            }
            _ => Err(D::Error::custom(
                "a step has either `reply` (and `usage`), or a `status` from 200 to 599 (and `headers`, `body`)",
            )),
        }
    }
}
