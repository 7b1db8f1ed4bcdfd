//! Steps from a JSON file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::step::{Answer, Part, Step, Usage};
use crate::strict::Service;

/// The content of a script file.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    #[serde(default)]
    pub steps: Vec<Step>,
    /// The answer once the steps have run out.
    pub otherwise: Option<Step>,
    /// The answer of `/responses/compact`.
    pub compact: Option<Step>,
    /// The service whose rules requests have to keep.
    pub strict: Option<Service>,
    /// A file to which each request to the model is added, as a line of JSON.
    pub record: Option<PathBuf>,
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

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{Shutdown, TcpStream};

    use super::*;
    use crate::Scripted;

    fn post(model: &Scripted) -> String {
        let mut connection = TcpStream::connect(("127.0.0.1", model.port())).unwrap();
        connection.write_all(b"POST /v1/responses HTTP/1.1\r\ncontent-length: 2\r\n\r\n{}").unwrap();
        connection.shutdown(Shutdown::Write).unwrap();
        let mut reply = String::new();
        connection.read_to_string(&mut reply).unwrap();
        reply
    }

    #[test]
    fn the_documented_script_plays_in_order() {
        let page = include_str!("../../../docs/scripted-endpoint.md");
        let script = page.split("```json").nth(1).unwrap().split("```").next().unwrap();
        let model = Scripted::listen(0, Script::parse(script).unwrap()).unwrap();
        for expected in [r#"{\"command\":\"ls\"}"#, "retry-after: 1", "*** Begin Patch", "I added hello.txt."]
        {
            let reply = post(&model);
            assert!(reply.contains(expected), "{reply}");
        }
        assert!(post(&model).contains("The script has ended."));
    }

    #[test]
    fn mistakes_are_named() {
        for (script, words) in [
            (r#"{"steps": [{"reply": [{"txt": "a"}]}]}"#, "unknown variant `txt`"),
            (r#"{"steps": [{"reply": [], "status": 500}]}"#, "either `reply`"),
            (r#"{"step": []}"#, "unknown field `step`"),
        ] {
            let error = Script::parse(script).err().unwrap().to_string();
            assert!(error.contains(words) && error.contains("line 1"), "{error}");
        }
    }

    #[test]
    #[should_panic(expected = "a step of the scripted model panicked")]
    fn a_failed_assertion_in_a_step_fails_the_test() {
        let model = Scripted::start();
        model.script([Step::with(|request| Step::say(request.last_output()))]);
        post(&model);
    }
}
