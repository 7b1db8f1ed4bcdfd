//! A user's input, with what its paths hold at the moment that it is sent.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use threadkeep_agent::briefing;
use threadkeep_agent::conversation::Part;
use threadkeep_agent::log::Message;
use threadkeep_config::skills;
use threadkeep_protocol::{AdditionalContextEntry, UserInput};
use threadkeep_tools::image::{self, Image};

use super::Site;
use crate::error::{Error, Result};
use crate::thread::Handle;
use crate::{blocking, new_id};

const MOST_TEXT_BYTES: usize = 4 << 20;
const MOST_PARTS: usize = 256;
const MOST_MENTIONED_BYTES: u64 = 64 << 10;

pub async fn compose(
    site: &Arc<Site>,
    handle: &Handle,
    input: Vec<UserInput>,
    context: Option<BTreeMap<String, AdditionalContextEntry>>,
    client_id: Option<String>,
) -> Result<Message> {
    let context = context.unwrap_or_default();
    let context_texts = context.iter().flat_map(|(source, entry)| [source.as_str(), &entry.value]);
    let text_bytes: usize =
        input.iter().filter_map(UserInput::as_text).chain(context_texts).map(str::len).sum();
    if input.iter().all(|part| part.as_text().is_some_and(|text| text.trim().is_empty())) {
        return Err(Error::invalid("the message is empty; turn/continue picks up a turn without one"));
    }
    if text_bytes > MOST_TEXT_BYTES || input.len() + context.len() > MOST_PARTS {
        return Err(Error::invalid(format!(
            "a message may have {MOST_PARTS} parts and 4 MiB of text; put longer text in a file"
        )));
    }
    let mut attachments = Vec::new();
    for part in input.iter().filter(|part| part.as_text().is_none()) {
        let (site, part) = (site.clone(), part.clone());
        match blocking(move || read(&site, &part)).await? {
            Some(Attachment::Text(text)) => attachments.push(Part::text(text)),
            Some(Attachment::Image(image)) => attachments.push(store_image(handle, image).await?),
            None => {}
        }
    }
    attachments
        .extend(context.iter().map(|(source, entry)| Part::text(briefing::client_context(source, entry))));
    Ok(Message { id: new_id(), client_id, input, attachments, output_schema: None })
}

pub async fn store_image(handle: &Handle, image: Image) -> Result<Part> {
    Ok(Part::Image {
        mime: image.mime.to_owned(),
        blob: handle.store.put_blob(&handle.id, &image.bytes).await?,
    })
}

enum Attachment {
    Text(String),
    Image(Image),
}

/// Paths obey the sandbox: a user may mention a repository's link without knowing where it leads.
fn read(site: &Site, part: &UserInput) -> Result<Option<Attachment>> {
    let open = |path: &Path| site.policy.open_read(path);
    Ok(match part {
        UserInput::Text { .. } => None,
        UserInput::Image { url } if url.starts_with("https://") || url.starts_with("http://") => None,
        UserInput::Image { url } => image::from_data_url(url).map(|_| None).map_err(Error::invalid)?,
        UserInput::LocalImage { path } => {
            Some(Attachment::Image(image::load(path, &site.policy).map_err(Error::invalid)?))
        }
        UserInput::Skill { name, path } => Some(Attachment::Text(
            skills::text(&site.config, name, &site.settings.cwd.join(path), &open).map_err(Error::invalid)?,
        )),
        UserInput::Mention { path, .. } => {
            let mut bytes = Vec::new();
            let text = match open(path)
                .and_then(|file| file.take(MOST_MENTIONED_BYTES + 1).read_to_end(&mut bytes))
            {
                Err(error) => format!("[not shown: {error}]"),
                Ok(length) if length as u64 > MOST_MENTIONED_BYTES => {
                    "[too long to show; read what you need of it]".to_owned()
                }
                Ok(_) => encoding_rs::UTF_8.decode(&bytes).0.into_owned(),
            };
            Some(Attachment::Text(briefing::attachment(
                "mentioned_file",
                path,
                if text.contains('\0') { "[not text]" } else { &text },
            )))
        }
    })
}
