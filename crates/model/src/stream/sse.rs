//! Server-sent events. Unlike the libraries for them, this bounds an event, skips lines it does not
//! know as the standard requires, and allocates nothing for each event.

use crate::attempt::AttemptError;

/// The last event of a reply repeats all of it.
const MAX_EVENT: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Decoder {
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    name: Vec<u8>,
    data: Vec<u8>,
    after_cr: bool,
}

impl Decoder {
    /// Calls `on_event` with the name and the data of each event that `chunk` completes.
    pub fn feed(
        &mut self,
        mut chunk: &[u8],
        on_event: &mut impl FnMut(&[u8], &[u8]) -> Result<(), AttemptError>,
    ) -> Result<(), AttemptError> {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) {
            let ends_crlf = self.after_cr && end == 0 && chunk[0] == b'\n' && self.partial.is_empty();
            self.after_cr = chunk[end] == b'\r';
            if !self.partial.is_empty() {
                let mut line = std::mem::take(&mut self.partial);
                line.extend_from_slice(&chunk[..end]);
                self.line(&line, on_event)?;
            } else if !ends_crlf {
                self.line(&chunk[..end], on_event)?;
            }
            chunk = &chunk[end + 1..];
        }
        self.partial.extend_from_slice(chunk);
        if self.partial.len() + self.data.len() > MAX_EVENT {
            return Err(AttemptError::too_large("an event", MAX_EVENT));
        }
        Ok(())
    }

    /// Delivers a last event that no blank line followed.
    pub fn finish(
        &mut self,
        on_event: &mut impl FnMut(&[u8], &[u8]) -> Result<(), AttemptError>,
    ) -> Result<(), AttemptError> {
        self.feed(b"\n\n", on_event)
    }

    fn line(
        &mut self,
        line: &[u8],
        on_event: &mut impl FnMut(&[u8], &[u8]) -> Result<(), AttemptError>,
    ) -> Result<(), AttemptError> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if let Some(name) = line.strip_prefix(b"event:") {
            name.trim_ascii().clone_into(&mut self.name);
        } else if line.is_empty() {
            let data = self.data.trim_ascii();
            if !data.is_empty() {
                on_event(&self.name, data)?;
            }
            self.name.clear();
            self.data.clear();
        }
        Ok(())
    }
}
