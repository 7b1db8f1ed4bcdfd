//! A user's input, with what its paths hold at the moment that it is sent.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use threadkeep_agent::context;
use threadkeep_agent::conversation::Part;
use threadkeep_agent::log::Message;
use threadkeep_config::skills;
use threadkeep_protocol::{AdditionalContextEntry, UserInput};
use threadkeep_tools::image::{self, Image};

use super::ThreadResources;
use crate::error::{Error, Result};
use crate::settings::TurnConfig;
use crate::{new_id, pools};

const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_PARTS: usize = 256;
/// The whole message is in memory for as long as it is in the prompt, and no provider takes a larger request.
const MAX_IMAGE_BYTES: usize = 32 << 20;
const MAX_MENTIONED_BYTES: u64 = 64 << 10;

pub async fn compose(
    turn_config: &Arc<TurnConfig>,
    resources: &ThreadResources,
    mut input: Vec<UserInput>,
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
    if text_bytes > MAX_TEXT_BYTES || input.len() + context.len() > MAX_PARTS {
        return Err(Error::invalid(format!(
            "a message may have {MAX_PARTS} parts and 4 MiB of text; put longer text in a file"
        )));
    }
    let mut attachments = Vec::new();
    let mut image_bytes = 0;
    let mut count_image = |bytes: usize| {
        image_bytes += bytes;
        if image_bytes > MAX_IMAGE_BYTES {
            let limit = MAX_IMAGE_BYTES >> 20;
            return Err(Error::invalid(format!(
                "a message may have {limit} MiB of images; send fewer, or smaller ones"
            )));
        }
        Ok(())
    };
    for part in input.iter_mut().filter(|part| part.as_text().is_none()) {
        let turn_config = turn_config.clone();
        let given = part.clone();
        match pools::ENCODING.run(move || read(&turn_config, &given)).await? {
            Some(Attachment::Text(text)) => attachments.push(Part::text(text)),
            Some(Attachment::Image(image)) => {
                count_image(image.bytes.len())?;
                attachments.push(resources.store_image(image).await?);
            }
            Some(Attachment::InlineImage(url)) => {
                count_image(url.len() / 4 * 3)?;
                *part = UserInput::Image { url };
            }
            None => {}
        }
    }
    if input.iter().filter_map(UserInput::as_text).any(|text| text.contains('$')) {
        let (turn_config, given) = (turn_config.clone(), input.clone());
        attachments.extend(pools::TURNS.run(move || named_skills(&turn_config, &given)).await?);
    }
    attachments
        .extend(context.iter().map(|(source, entry)| Part::text(context::client_context(source, entry))));
    // Editors attach the open file by themselves, be it `.env`.
    if !attachments.is_empty() {
        let secrets = resources.find_secrets(turn_config, None).await;
        for part in &mut attachments {
            if let Part::Text(text) = part {
                *text = secrets.mask(text).into_owned().into();
            }
        }
    }
    Ok(Message { id: new_id(), client_id, input, attachments, output_schema: None })
}

impl ThreadResources {
    /// Like [`Self::store_image`], but an image that cannot be used costs a tool's result only that image.
    pub(super) async fn store_tool_image(&self, image: Image) -> Part {
        let stored = self.store_image(image).await;
        stored.unwrap_or_else(|error| Part::text(format!("[an image was left out: {error}]")))
    }

    /// Scales `image` to what models take, and stores it. The same bytes are stored only once.
    pub(super) async fn store_image(&self, image: Image) -> Result<Part> {
        let image = pools::ENCODING.run(move || image.scaled()).await.map_err(Error::invalid)?;
        Ok(Part::Image {
            mime: image.mime.to_owned(),
            blob: self.store.put_blob(&self.id, &image.bytes).await?,
        })
    }
}

/// The skills that the text calls for as `$name`, less those that the client has attached itself.
fn named_skills(turn_config: &TurnConfig, input: &[UserInput]) -> Result<Vec<Part>> {
    let TurnConfig { config, settings, .. } = turn_config;
    let open = |path: &Path| turn_config.policy().open_read(path);
    let text = input.iter().filter_map(UserInput::as_text).collect::<Vec<_>>().join("\n");
    let mut parts = Vec::new();
    for skill in skills::named_in(config, &text, &settings.cwd, &open) {
        if !input.iter().any(|part| matches!(part, UserInput::Skill { name, .. } if *name == skill.name)) {
            parts.push(Part::text(
                skills::text(config, &skill.name, &skill.path, &open).map_err(Error::invalid)?,
            ));
        }
    }
    Ok(parts)
}

enum Attachment {
    Text(String),
    Image(Image),
    /// A `data:` URL, scaled. It takes the place of the client's own, so that the image is stored once.
    InlineImage(String),
}

/// Paths obey the sandbox: a user may mention a repository's link without knowing where it leads.
fn read(turn_config: &TurnConfig, part: &UserInput) -> Result<Option<Attachment>> {
    let open = |path: &Path| turn_config.policy().open_read(path);
    Ok(match part {
        UserInput::Text { .. } => None,
        UserInput::Image { url } if url.starts_with("https://") || url.starts_with("http://") => None,
        UserInput::Image { url } => {
            let image = image::from_data_url(url).and_then(Image::scaled).map_err(Error::invalid)?;
            Some(Attachment::InlineImage(image.data_url()))
        }
        UserInput::LocalImage { path } => {
            let image = image::load(path, turn_config.policy()).and_then(Image::scaled);
            Some(Attachment::Image(image.map_err(Error::invalid)?))
        }
        UserInput::Skill { name, path } => Some(Attachment::Text(
            skills::text(&turn_config.config, name, &turn_config.settings.cwd.join(path), &open)
                .map_err(Error::invalid)?,
        )),
        UserInput::Mention { path, .. } => {
            let mut bytes = Vec::new();
            let text = match open(path)
                .and_then(|file| file.take(MAX_MENTIONED_BYTES + 1).read_to_end(&mut bytes))
            {
                Err(error) => format!("[not shown: {error}]"),
                Ok(length) if length as u64 > MAX_MENTIONED_BYTES => {
                    "[too long to show; read what you need of it]".to_owned()
                }
                Ok(_) => encoding_rs::UTF_8.decode(&bytes).0.into_owned(),
            };
            Some(Attachment::Text(context::attachment(
                "mentioned_file",
                path,
                if text.contains('\0') { "[not text]" } else { &text },
            )))
        }
    })
}
