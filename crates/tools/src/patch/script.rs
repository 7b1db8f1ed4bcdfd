//! Recognises a shell script that does nothing but call `apply_patch`, which is not a program here.

use std::path::PathBuf;

/// The directory and the patch of `[cd DIR &&] apply_patch <<'EOF' … EOF` or `… apply_patch 'PATCH'`.
/// A script that does anything more, or that needs the shell to expand something, is `None`.
pub fn from_script(script: &str) -> Option<(Option<PathBuf>, String)> {
    let (mut command, mut rest) = word(script.trim_start())?;
    let mut directory = None;
    if command == "cd" {
        let (path, after) = word(rest).filter(|(path, _)| !path.starts_with('-'))?;
        directory = Some(PathBuf::from(path));
        (command, rest) = word(after.strip_prefix("&&")?.trim_start())?;
    }
    if !matches!(command.as_str(), "apply_patch" | "applypatch") {
        return None;
    }
    let patch = match rest.strip_prefix("<<") {
        Some(redirection) => here_document(redirection)?,
        None => word(rest).filter(|(_, after)| after.trim().is_empty())?.0,
    };
    Some((directory, patch))
}

fn here_document(redirection: &str) -> Option<String> {
    let (head, body) = redirection.split_once('\n')?;
    let (strips_tabs, head) = head.strip_prefix('-').map_or((false, head), |head| (true, head));
    let (delimiter, _) = word(head.trim()).filter(|(_, after)| after.is_empty())?;
    // Models mean `$x` literally even under a bare delimiter, but one that writes `\$x` is counting on a shell.
    if head.trim() == delimiter && (body.contains("\\$") || body.contains("\\`")) {
        return None;
    }
    let mut lines =
        body.split_inclusive('\n').map(|line| if strips_tabs { line.trim_start_matches('\t') } else { line });
    let patch = lines.by_ref().take_while(|line| line.trim_end() != delimiter).collect();
    lines.all(|line| line.trim().is_empty()).then_some(patch)
}

/// The literal shell word at the start of `text`, and what follows the blanks after it.
fn word(text: &str) -> Option<(String, &str)> {
    let mut word = String::new();
    let mut quote = None;
    let mut characters = text.char_indices();
    let end = loop {
        let Some((at, character)) = characters.next() else { break text.len() };
        match (quote, character) {
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (Some('\''), _) => word.push(character),
            (_, '$' | '`') => return None,
            (_, '\\') => match characters.next()?.1 {
                '\n' => {}
                escaped if quote.is_none() || "$`\"\\".contains(escaped) => word.push(escaped),
                other => word.extend(['\\', other]),
            },
            (None, _) if character.is_ascii_whitespace() || "&|;<>()*?[{~#".contains(character) => break at,
            _ => word.push(character),
        }
    };
    (quote.is_none() && !word.is_empty()).then(|| (word, text[end..].trim_start_matches([' ', '\t'])))
}
