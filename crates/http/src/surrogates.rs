//! JSON in which a `\u` escape is half of a surrogate pair, as when JavaScript has cut a string.
//!
//! `serde_json` refuses a whole message for one of those.

const ESCAPE_BYTES: usize = 6;

/// Rewrites JSON as it arrives, and leaves out each half that has no other.
#[derive(Default)]
pub struct Surrogates {
    spans_strings: bool,
    /// An escape whose end has not arrived.
    escape: Vec<u8>,
    /// A first half, which is written only with its second.
    first_half: Vec<u8>,
}

impl Surrogates {
    /// For a stream of deltas, where the second half begins a later string.
    pub fn across_strings() -> Self {
        Self { spans_strings: true, ..Self::default() }
    }

    /// Takes the next bytes, which may end anywhere.
    pub fn mend(&mut self, json: &[u8]) -> Vec<u8> {
        let mut mended = Vec::with_capacity(json.len());
        for &byte in json {
            if self.escape.is_empty() && byte != b'\\' {
                mended.push(byte);
            } else {
                self.escape.push(byte);
                match self.escape[..] {
                    [_] | [_, b'u'] => continue,
                    [_, b'u', ..] if self.escape.len() < ESCAPE_BYTES && byte.is_ascii_hexdigit() => continue,
                    [_, b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', _, _] => {
                        self.first_half = std::mem::take(&mut self.escape);
                        continue;
                    }
                    [_, b'u', b'd' | b'D', b'c'..=b'f' | b'C'..=b'F', _, _] => {
                        mended.extend_from_slice(&self.first_half);
                        if !self.first_half.is_empty() {
                            mended.extend_from_slice(&self.escape);
                        }
                    }
                    _ => mended.extend_from_slice(&self.escape),
                }
                self.escape.clear();
            }
            if !self.spans_strings {
                self.first_half.clear();
            }
        }
        mended
    }
}
