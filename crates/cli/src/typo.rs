//! Telling a mistyped command from a prompt of one word, which would be sent to the model.

use anyhow::{Result, bail};

/// Fails if `prompt` is one word that was probably meant as a command. After `--` it is always a prompt.
pub fn check(prompt: &str) -> Result<()> {
    if std::env::args_os().any(|argument| argument == "--") {
        return Ok(());
    }
    if let Some(command) = meant_command(prompt) {
        bail!(
            "there is no command `{prompt}`; did you mean `threadkeep {command}`?\n\
             To send the word to the model: threadkeep -- {prompt}"
        );
    }
    Ok(())
}

fn meant_command(prompt: &str) -> Option<String> {
    if !prompt.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') {
        return None;
    }
    let word = prompt.to_ascii_lowercase();
    let root = crate::command();
    let commands = || root.get_subcommands().filter(|command| !command.is_hide_set());
    let flags = [("help", "--help"), ("version", "--version")];
    let names = commands().map(|command| (command.get_name(), command.get_name())).chain(flags);
    let near = names.map(|(name, meant)| (strsim::osa_distance(&word, name), name, meant)).min();
    if let Some((distance, name, meant)) = near
        && distance <= if name.len() > 6 { 2 } else { 1 }
    {
        return Some(meant.to_owned());
    }
    // Several commands have a `list` or a `status`, and these two are the likeliest.
    let mut parents: Vec<_> = commands().filter(|command| command.find_subcommand(&word).is_some()).collect();
    parents.sort_by_key(|parent| !matches!(parent.get_name(), "daemon" | "threads"));
    parents.first().map(|parent| format!("{} {word}", parent.get_name()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_caught_and_an_ordinary_word_is_not() {
        for (word, meant) in
            [("resuem", "resume"), ("Doctor", "doctor"), ("thread", "threads"), ("status", "daemon status")]
        {
            assert_eq!(meant_command(word).as_deref(), Some(meant));
        }
        for prompt in ["hello", "go", "hi", "continue", "refactor", "undo it", "usage?"] {
            assert_eq!(meant_command(prompt), None, "{prompt}");
        }
    }
}
