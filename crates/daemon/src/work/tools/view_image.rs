//! `view_image`.

use std::path::PathBuf;

use threadkeep_agent::log::Outcome;
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::view_image::NAME;
use threadkeep_protocol::{ImageViewItem, ThreadItem};
use threadkeep_tools::image;

use super::{Prepared, ensure_allowed};
use crate::error::{Error, Result};
use crate::pools;
use crate::work::TurnContext;

pub fn prepare(turn: &TurnContext, id: String, path: PathBuf) -> Result<Prepared> {
    ensure_allowed(turn, NAME)?;
    let item = ImageViewItem { id, path: turn.settings().cwd.join(&path) };
    Ok((PreparedCall::ViewImage(path), ThreadItem::ImageView(item)))
}

pub async fn run(turn: &TurnContext, path: PathBuf) -> Result<Outcome> {
    let turn_config = turn.turn_config.clone();
    let image = pools::ENCODING.run(move || image::load(&path, turn_config.policy())).await;
    let stored = turn.resources.store_image(image.map_err(Error::refused)?).await?;
    Ok(Outcome { images: vec![stored], ..Outcome::completed("The image follows.") })
}
