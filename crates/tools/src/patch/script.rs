//! Finds the patches in a shell script, so that none is run as commands or changed by the shell.

use std::path::PathBuf;

use threadkeep_rules::syntax_tree;
use tree_sitter::{Node, Tree};

use super::parse::starts_like_patch;

pub(crate) const PROGRAM_NAMES: [&str; 3] = ["apply_patch", "applypatch", "apply-patch"];
const MAX_EXAMINED_VARIABLES: usize = 100;
/// The syntax in which a patch's lines are text and not commands.
const QUOTING: [&str; 5] = ["heredoc_redirect", "raw_string", "string", "ansi_c_string", "comment"];

/// What a script that the model sent to the shell has to do with patches.
#[derive(Debug, PartialEq)]
pub enum ScriptKind {
    /// It has nothing to do with them.
    Plain,
    /// It is a patch, or does nothing but apply one, starting in `folder`.
    Patch { folder: PathBuf, text: String },
    /// It may call `apply_patch` among other commands. This is the script to run.
    CallsApplyPatch(String),
    /// The shell would run the lines of a patch, from the line with this number, as commands.
    UnquotedPatch(usize),
}

pub fn classify_script(script: &str) -> ScriptKind {
    if !may_hold_patch(script) {
        return ScriptKind::Plain;
    }
    if starts_like_patch(script) {
        return ScriptKind::Patch { folder: PathBuf::new(), text: script.to_owned() };
    }
    if let Some((folder, text)) = lone_call(script) {
        return ScriptKind::Patch { folder, text };
    }
    let Some(tree) = syntax_tree(script) else { return ScriptKind::Plain };
    let unquoted = patch_lines(script).into_iter().find(|&offset| !is_quoted(&tree, offset));
    // The grammar misreads a few scripts, so the text before the line must also be complete by itself.
    if let Some(offset) = unquoted
        && syntax_tree(&script[..offset]).is_some_and(|before| !before.root_node().has_error())
    {
        return ScriptKind::UnquotedPatch(script[..offset].matches('\n').count() + 1);
    }
    if may_call_apply_patch(script) {
        ScriptKind::CallsApplyPatch(quote_delimiters(script, &tree))
    } else {
        ScriptKind::Plain
    }
}

/// False for a script that is surely plain. Unlike [`classify_script`], it parses nothing.
pub fn may_hold_patch(script: &str) -> bool {
    starts_like_patch(script) || may_call_apply_patch(script) || !patch_lines(script).is_empty()
}

pub fn may_call_apply_patch(script: &str) -> bool {
    PROGRAM_NAMES.iter().any(|name| script.contains(name))
}

/// The offsets of the lines that only a patch would have.
fn patch_lines(script: &str) -> Vec<usize> {
    const STARTS: [&str; 6] =
        ["*** Begin Patch", "*** Update File:", "*** Add File:", "diff --git ", "+++ ", "@@"];
    let mut offsets = Vec::new();
    let mut end = 0;
    for line in script.split_inclusive('\n') {
        end += line.len();
        let text = line.trim_start();
        if STARTS.iter().any(|start| text.starts_with(start)) {
            offsets.push(end - text.len());
        }
    }
    offsets
}

fn is_quoted(tree: &Tree, offset: usize) -> bool {
    let innermost = tree.root_node().descendant_for_byte_range(offset, offset + 1);
    std::iter::successors(innermost, Node::parent).any(|node| QUOTING.contains(&node.kind()))
}

/// Turns `<<EOF` into `<<'EOF'` wherever a patch follows that is meant literally.
fn quote_delimiters(script: &str, tree: &Tree) -> String {
    let mut quoted = String::new();
    let mut copied = 0;
    for (operator, _) in script.match_indices("<<") {
        let after = script[operator + 2..].trim_start_matches(['-', ' ', '\t']);
        let start = script.len() - after.len();
        let node = tree.root_node().descendant_for_byte_range(start, start + 1);
        if node.is_none_or(|node| node.kind() != "heredoc_start") {
            continue;
        }
        let delimiter = after.split(|c| !is_name_character(c)).next().unwrap_or_default();
        let (_, rest) = after.split_once('\n').unwrap_or_default();
        let body_length =
            rest.split_inclusive('\n').take_while(|line| line.trim() != delimiter).map(str::len).sum();
        let body = &rest[..body_length];
        if !delimiter.is_empty() && starts_like_patch(body) && !expects_expansion(body, &script[..operator]) {
            quoted.extend([&script[copied..start], "'", delimiter, "'"]);
            copied = start + delimiter.len();
        }
    }
    quoted + &script[copied..]
}

/// Models mean `$x` literally even under a bare delimiter, unless they escape one, or have just set `x`.
fn expects_expansion(body: &str, script_before: &str) -> bool {
    let is_set = |after_dollar: &str| {
        let name =
            after_dollar.trim_start_matches('{').split(|c| !is_name_character(c)).next().unwrap_or_default();
        let ways = [
            format!("{name}="),
            format!("for {name} in "),
            format!("read {name}"),
            format!("read -r {name}"),
        ];
        let mut commands = script_before.split(['\n', ';', '&', '|']).map(str::trim_start);
        !name.is_empty()
            && commands.any(|command| {
                let command = command.trim_start_matches("export ").trim_start_matches("while ");
                ways.iter().any(|way| command.starts_with(way))
            })
    };
    body.contains("\\$")
        || body.contains("\\`")
        || body.split('$').skip(1).take(MAX_EXAMINED_VARIABLES).any(is_set)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// The directory and the patch of `[cd DIR &&] apply_patch <<'EOF' … EOF` or `… apply_patch 'PATCH'`.
/// A script that does anything more, or that needs the shell to expand something, is `None`.
fn lone_call(script: &str) -> Option<(PathBuf, String)> {
    let (mut command, mut rest) = word(script.trim_start())?;
    let mut directory = PathBuf::new();
    if command == "cd" {
        let (path, after) = word(rest).filter(|(path, _)| !path.starts_with('-'))?;
        directory = PathBuf::from(path);
        (command, rest) = word(after.strip_prefix("&&")?.trim_start())?;
    }
    if !PROGRAM_NAMES.contains(&command.as_str()) {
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
    let strips_tabs = head.starts_with('-');
    let head = head.trim_start_matches('-');
    let (delimiter, _) = word(head.trim()).filter(|(_, after)| after.is_empty())?;
    if head.trim() == delimiter && expects_expansion(body, "") {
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
    if quote.is_some() || word.is_empty() {
        return None;
    }
    Some((word, text[end..].trim_start_matches([' ', '\t'])))
}
