//! A file's bytes as lines, and back again without loss.

use std::borrow::Cow;
use std::collections::HashMap;

use encoding_rs::{Encoding, UTF_8, UTF_16LE};

use super::PatchError;

const MARK: &[u8] = "\u{feff}".as_bytes();

/// A file without its byte order mark. UTF-16 is held as UTF-8; any other encoding as it is.
pub(super) struct Text<'a> {
    mark: &'a [u8],
    encoding: &'static Encoding,
    pub body: Cow<'a, [u8]>,
}

/// A line of a file, and how it ends.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub text: &'a [u8],
    /// Empty for a last line that has no line end.
    pub end: &'a [u8],
}

impl<'a> Text<'a> {
    /// Refuses UTF-16 that is damaged, and so could not be written back as it was.
    pub fn decode(name: &str, bytes: &'a [u8]) -> Result<Self, PatchError> {
        let (encoding, length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
        let (mark, rest) = bytes.split_at(length);
        let body = if encoding == UTF_8 {
            Cow::Borrowed(rest)
        } else {
            let text = encoding.decode_without_bom_handling_and_without_replacement(rest);
            let text = text.ok_or_else(|| PatchError::file(name, "is not valid UTF-16"))?;
            Cow::Owned(text.into_owned().into_bytes())
        };
        Ok(Self { mark, encoding, body })
    }

    /// Whether the body is UTF-8. If not, nobody knows what its bytes beyond ASCII say.
    pub fn is_utf8(&self) -> bool {
        str::from_utf8(&self.body).is_ok()
    }

    /// The bytes of a file like this one that holds `body`.
    pub fn encode(&self, body: &[u8]) -> Vec<u8> {
        // A model that saw the mark repeats it in a new first line.
        let is_repeated = !self.mark.is_empty() && body.starts_with(MARK) && !self.body.starts_with(MARK);
        let body = if is_repeated { &body[MARK.len()..] } else { body };
        if self.encoding == UTF_8 {
            return [self.mark, body].concat();
        }
        let unit = if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        let text = String::from_utf8_lossy(body);
        self.mark.iter().copied().chain(text.encode_utf16().flat_map(unit)).collect()
    }

    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let separator = if self.body.contains(&b'\n') { b'\n' } else { b'\r' };
        self.body.split_inclusive(move |&byte| byte == separator).map(move |line| {
            let length = if line.ends_with(b"\r\n") { 2 } else { usize::from(line.ends_with(&[separator])) };
            let (text, end) = line.split_at(line.len() - length);
            Line { text, end }
        })
    }
}

/// A line's indentation, and the rest of it.
pub(super) fn split_indent(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(line.len() - line.trim_ascii_start().len())
}

/// A file's content for people to read. A binary file has none.
pub(super) fn readable(bytes: &[u8]) -> Cow<'_, str> {
    let (text, ..) = UTF_8.decode(bytes);
    if text.contains('\0') { Cow::Borrowed("") } else { text }
}

/// A line without what models misquote: spacing, and typographic quotes and dashes.
///
/// In a file that is not UTF-8, each run of bytes beyond ASCII stands for any other.
pub(super) fn loose_form(line: &[u8], is_utf8: bool) -> String {
    let mut key = String::with_capacity(line.len());
    let mut spaced = false;
    for character in String::from_utf8_lossy(line).chars() {
        let plain = match character {
            _ if !is_utf8 && !character.is_ascii() => char::REPLACEMENT_CHARACTER,
            '\u{feff}' => continue,
            '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
            '\u{2018}'..='\u{201b}' => '\'',
            '\u{201c}'..='\u{201f}' => '"',
            other => other,
        };
        if plain.is_whitespace() {
            spaced = !key.is_empty();
            continue;
        }
        if std::mem::take(&mut spaced) {
            key.push(' ');
        }
        if !(plain == char::REPLACEMENT_CHARACTER && key.ends_with(plain)) {
            key.push(plain);
        }
    }
    key
}

/// How a file of unknown encoding writes what is not ASCII, learnt from the lines that a hunk quotes.
#[derive(Default)]
pub(super) struct ForeignBytes<'a>(HashMap<&'a [u8], Option<&'a [u8]>>);

impl<'a> ForeignBytes<'a> {
    pub fn learn(&mut self, quoted: &'a [u8], actual: &'a [u8]) {
        let foreign = |line| runs(line).filter(|run| !run.is_ascii());
        for (quoted, actual) in foreign(quoted).zip(foreign(actual)) {
            let known = self.0.entry(quoted).or_insert(Some(actual));
            if *known != Some(actual) {
                *known = None;
            }
        }
    }

    /// `None` if the line has a character whose bytes are unknown or in doubt.
    pub fn encode(&self, line: &[u8]) -> Option<Vec<u8>> {
        let encoded = runs(line).map(|run| if run.is_ascii() { Some(run) } else { *self.0.get(run)? });
        Some(encoded.collect::<Option<Vec<_>>>()?.concat())
    }
}

fn runs(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.chunk_by(|a, b| a.is_ascii() == b.is_ascii())
}
