//! A typed message as input: its text, and the files and skills that it names.
//!
//! An attachment is only ever a word in the text, so it outlasts the history, an editor and a failed send.

use std::path::Path;

use threadkeep_protocol::{SkillMetadata, SkillsListParams, UserInput};

use crate::{Client, Result};

const IMAGE_EXTENSIONS: [&str; 5] = ["gif", "jpeg", "jpg", "png", "webp"];
/// A pasted log may name any number of files.
const MAX_ATTACHMENTS: usize = 32;
const PUNCTUATION: [char; 7] = ['.', ',', ':', ';', '?', '!', ')'];

/// The text, each existing file that it names as `@path` or `@"a path"`, and each skill that it names as `$name`.
pub async fn input(client: &Client, cwd: &Path, text: &str) -> Result<Vec<UserInput>> {
    let mut attached = Vec::new();
    for word in marked_words(text, '@') {
        let mut paths =
            [word, word.trim_end_matches(PUNCTUATION)].into_iter().map(|name| (name, cwd.join(name)));
        let Some((name, path)) = paths.find(|(_, path)| path.is_file()) else { continue };
        let is_image = is_image(&path);
        attached.push(if is_image {
            UserInput::LocalImage { path }
        } else {
            UserInput::Mention { name: name.to_owned(), path }
        });
    }
    let names: Vec<_> = marked_words(text, '$').map(|word| word.trim_end_matches(PUNCTUATION)).collect();
    if !names.is_empty() {
        let named =
            skills(client, cwd).await?.into_iter().filter(|skill| names.contains(&skill.name.as_str()));
        attached.extend(named.map(|skill| UserInput::Skill { name: skill.name, path: skill.path }));
    }
    let mut input = vec![UserInput::text(text)];
    for part in attached {
        if input.len() <= MAX_ATTACHMENTS && !input.contains(&part) {
            input.push(part);
        }
    }
    Ok(input)
}

/// The skills that are enabled in `cwd`.
pub async fn skills(client: &Client, cwd: &Path) -> Result<Vec<SkillMetadata>> {
    let listed = client.call(SkillsListParams { cwds: Some(vec![cwd.to_owned()]) }).await?;
    Ok(listed.data.into_iter().flat_map(|folder| folder.skills).filter(|skill| skill.enabled).collect())
}

/// The word that attaches this file.
pub fn mention(path: &Path) -> String {
    let path = path.to_string_lossy();
    if path.contains(char::is_whitespace) { format!("@\"{path}\"") } else { format!("@{path}") }
}

pub fn is_image(path: &Path) -> bool {
    path.extension()
        .is_some_and(|found| IMAGE_EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// What follows `mark` wherever that starts a word.
fn marked_words(text: &str, mark: char) -> impl Iterator<Item = &str> {
    text.match_indices(mark).filter_map(|(at, _)| {
        if text[..at].ends_with(|before: char| !before.is_whitespace() && before != '(') {
            return None;
        }
        let rest = &text[at + 1..];
        // No path is longer, and searching further would make a large paste cost its square.
        let rest = &rest[..rest.floor_char_boundary(4096)];
        let word = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?.0,
            None => rest.split(char::is_whitespace).next()?,
        };
        (!word.is_empty()).then_some(word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_is_found_again_and_an_address_is_none() {
        let text = format!("ask me@example.com about {} (@b.rs) @ \"x\"", mention(Path::new("my shot.png")));
        assert_eq!(marked_words(&text, '@').collect::<Vec<_>>(), ["my shot.png", "b.rs)"]);
    }
}
