//! The top-level fields of a request, some of which it can do without.

use serde_json::{Map, Value};

use crate::rope::Rope;

/// A field that a request can do without, should the server refuse it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OptionalField {
    /// Its place in the body, such as `reasoning.effort`.
    pub path: &'static str,
    /// Its value, if that is the user's choice. Another choice is then tried afresh, and its loss is reported.
    pub choice: Option<String>,
}

/// A body while it is put together.
pub(crate) struct Fields<'a> {
    members: Map<String, Value>,
    refused: &'a [OptionalField],
    offered: Vec<OptionalField>,
}

/// A request that is ready to be sent.
pub(crate) struct Outgoing {
    pub route: &'static str,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: Rope,
    /// The optional fields that the body has.
    pub offered: Vec<OptionalField>,
}

impl<'a> Fields<'a> {
    pub fn new(model: &str, refused: &'a [OptionalField]) -> Self {
        Self { members: Map::from_iter([("model".into(), model.into())]), refused, offered: Vec::new() }
    }

    /// Sets a field that the request needs. `path` is a name, or two with a dot between them.
    pub fn set(&mut self, path: &str, value: impl Into<Value>) {
        match path.split_once('.') {
            Some((parent, name)) => self.members.entry(parent).or_insert(Value::Null)[name] = value.into(),
            None => drop(self.members.insert(path.into(), value.into())),
        }
    }

    /// Sets an optional field unless it was refused, and says whether it did.
    pub fn offer(&mut self, path: &'static str, value: impl Into<Value>) -> bool {
        let is_allowed = self.allows(OptionalField { path, choice: None });
        if is_allowed {
            self.set(path, value);
        }
        is_allowed
    }

    /// Like [`Fields::offer`], for a setting that the user may have made.
    pub fn offer_choice(&mut self, path: &'static str, choice: Option<&str>) {
        if let Some(choice) = choice
            && self.allows(OptionalField { path, choice: Some(choice.to_owned()) })
        {
            self.set(path, choice);
        }
    }

    /// Whether `field` may be sent. If so, the caller is taken to send it.
    pub fn allows(&mut self, field: OptionalField) -> bool {
        let is_allowed = !self.refused.contains(&field);
        if is_allowed {
            self.offered.push(field);
        }
        is_allowed
    }

    /// Ends the body with the list `name`, whose elements are those of `first` and then of `rest`.
    pub fn finish(self, route: &'static str, name: &str, first: Option<Value>, rest: Rope) -> Outgoing {
        let mut body = Rope::default();
        body.raw("{");
        for (name, value) in &self.members {
            body.json(name);
            body.raw(":");
            body.json(value);
            body.raw(",");
        }
        body.json(&name);
        body.raw(":[");
        if let Some(first) = first {
            body.json(&first);
            if !rest.is_empty() {
                body.raw(",");
            }
        }
        body.append(rest);
        body.raw("]}");
        Outgoing { route, headers: Vec::new(), body, offered: self.offered }
    }
}
