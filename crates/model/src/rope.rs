//! Append-only bytes that are cheap to clone and are sent without being joined.

use std::convert::Infallible;

use bytes::Bytes;
use reqwest::RequestBuilder;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use serde::Serialize;

/// A clone copies less than this, and shares the rest.
const SEGMENT: usize = 32 << 10;

#[derive(Clone, Default)]
pub(crate) struct Rope {
    sealed: Vec<Bytes>,
    tail: Vec<u8>,
}

impl Rope {
    pub fn len(&self) -> usize {
        self.sealed.iter().map(Bytes::len).sum::<usize>() + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.sealed.is_empty() && self.tail.is_empty()
    }

    pub fn raw(&mut self, text: &str) {
        self.tail.extend_from_slice(text.as_bytes());
    }

    pub fn json(&mut self, value: &impl Serialize) {
        serde_json::to_writer(&mut self.tail, value).expect("our JSON has only string keys");
        if self.tail.len() >= SEGMENT {
            self.seal();
        }
    }

    /// Adds to a comma-separated list.
    pub fn element(&mut self, value: &impl Serialize) {
        if !self.is_empty() {
            self.raw(",");
        }
        self.json(value);
    }

    /// Adds a member to an object that already has one.
    pub fn field(&mut self, name: &str, value: &impl Serialize) {
        self.raw(",");
        self.json(&name);
        self.raw(":");
        self.json(value);
    }

    pub fn append(&mut self, other: Rope) {
        if !other.sealed.is_empty() {
            self.seal();
            self.sealed.extend(other.sealed);
        }
        self.tail.extend_from_slice(&other.tail);
    }

    /// Makes this the JSON body of `request`. It has a length, as some servers refuse a chunked one.
    pub fn attach(mut self, request: RequestBuilder) -> RequestBuilder {
        let request = request.header(CONTENT_TYPE, "application/json").header(CONTENT_LENGTH, self.len());
        self.seal();
        let segments = self.sealed.into_iter().map(Ok::<_, Infallible>);
        request.body(reqwest::Body::wrap_stream(futures_util::stream::iter(segments)))
    }

    #[cfg(feature = "fuzzing")]
    pub fn to_vec(&self) -> Vec<u8> {
        [self.sealed.concat(), self.tail.clone()].concat()
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.sealed.push(std::mem::take(&mut self.tail).into_boxed_slice().into());
        }
    }
}
