//! Every command that a script spells out: in lists, loops, functions and substitutions, behind redirections,
//! and behind programs that run their arguments.

use std::collections::HashMap;

use tree_sitter::Node;

use crate::bash::syntax_tree;

/// Stands in a word for whatever an expansion gives. No script holds one.
const UNKNOWN: char = '\0';
/// Of scripts inside scripts, and of programs that run programs.
const MAX_NESTING: usize = 8;

const SHELLS: [&str; 5] = ["bash", "dash", "ksh", "sh", "zsh"];
/// Programs that run their arguments, each with the letters of its options that take a value.
const WRAPPERS: [(&str, &str); 13] = [
    ("builtin", ""),
    ("command", ""),
    ("doas", "Cu"),
    ("env", "Cu"),
    ("exec", "a"),
    ("nice", "n"),
    ("nohup", ""),
    ("setsid", ""),
    ("stdbuf", "eio"),
    ("sudo", "CDRTghpu"),
    ("time", "fo"),
    ("timeout", "ks"),
    ("xargs", "EILPadns"),
];

/// Whether words are the ones that a rule names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    Maybe,
    Yes,
}

/// A word of a command, as far as it is known before the script runs.
#[derive(Clone, Debug, Default)]
pub struct Word {
    text: String,
    may_split: bool,
}

/// The commands of a script.
#[derive(Default)]
pub struct Found {
    pub commands: Vec<Vec<Word>>,
    /// Some of the script was not understood.
    pub is_incomplete: bool,
}

pub fn find(script: &str) -> Found {
    let mut found = Found::default();
    found.add_script(script, 0);
    found
}

pub fn mentions(script: &str, program: &str) -> bool {
    let is_in_name = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    script.match_indices(program).any(|(start, _)| {
        !script[..start].ends_with(is_in_name) && !script[start + program.len()..].starts_with(is_in_name)
    })
}

impl Found {
    fn add_script(&mut self, script: &str, nesting: usize) {
        let Some(tree) = syntax_tree(script) else {
            self.is_incomplete = true;
            return;
        };
        self.is_incomplete |= tree.root_node().has_error();

        // The grammar puts a redirection beside the whole list that it ends, and the words after it inside it.
        let mut redirections: HashMap<usize, Vec<Node>> = HashMap::new();
        let mut pending = vec![tree.root_node()];
        while let Some(node) = pending.pop() {
            if node.kind() == "redirected_statement" {
                let owner = node.child_by_field_name("body").map_or(node, last_command);
                redirections.entry(owner.id()).or_default().extend(fields(node, "redirect"));
            }
            let mut redirections = redirections.remove(&node.id()).unwrap_or_default();
            if node.kind() == "command" {
                redirections.extend(fields(node, "redirect"));
            }
            if node.kind() == "command" || !redirections.is_empty() {
                self.add_node(node, redirections, script, nesting);
            }
            pending.extend(node.named_children(&mut node.walk()));
        }
    }

    fn add_node(&mut self, node: Node, mut redirections: Vec<Node>, script: &str, nesting: usize) {
        let mut words = [fields(node, "name"), fields(node, "argument")].concat();
        let mut input = Vec::new();
        while let Some(redirection) = redirections.pop() {
            words.extend(fields(redirection, "destination").into_iter().skip(1));
            words.extend(fields(redirection, "argument"));
            redirections.extend(fields(redirection, "redirect"));
            for child in redirection.named_children(&mut redirection.walk()) {
                if child.kind() == "heredoc_body" {
                    input.push(script[child.byte_range()].to_owned());
                } else if redirection.kind() == "herestring_redirect" {
                    input.push(Word::of(child, script).as_script());
                }
            }
        }
        words.sort_by_key(Node::start_byte);
        let words: Vec<_> = words.into_iter().map(|word| Word::of(word, script)).collect();
        self.add_command(&words, &input, nesting);
    }

    fn add_command(&mut self, words: &[Word], input: &[String], nesting: usize) {
        let Some((program, arguments)) = words.split_first() else { return };
        self.commands.push(words.to_vec());
        if nesting >= MAX_NESTING {
            self.is_incomplete = true;
            return;
        }
        let nesting = nesting + 1;
        match program.file_name() {
            "eval" => {
                self.add_script(&arguments.iter().map(Word::as_script).collect::<Vec<_>>().join(" "), nesting)
            }
            "trap" => {
                arguments.iter().take(1).for_each(|action| self.add_script(&action.as_script(), nesting))
            }
            "find" => {
                let is_action =
                    |word: &Word| ["-exec", "-execdir", "-ok", "-okdir"].contains(&word.text.as_str());
                arguments.split(is_action).skip(1).for_each(|words| self.add_command(words, &[], nesting));
            }
            "command" if arguments.first().is_some_and(|word| word.text.eq_ignore_ascii_case("-v")) => {}
            shell if SHELLS.contains(&shell) => {
                let takes_script =
                    |word: &Word| word.short_options().is_some_and(|letters| letters.contains('c'));
                match arguments.iter().position(takes_script) {
                    Some(place) => {
                        let script = arguments[place..].iter().find(|word| !word.text.starts_with('-'));
                        script.into_iter().for_each(|script| self.add_script(&script.as_script(), nesting));
                    }
                    None => input.iter().for_each(|script| self.add_script(script, nesting)),
                }
            }
            name => {
                if let Some((_, with_values)) = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == name) {
                    let duration = usize::from(name == "timeout");
                    let wrapped = after_options(arguments, with_values).get(duration..).unwrap_or_default();
                    self.add_command(wrapped, input, nesting);
                }
            }
        }
    }
}

fn fields<'a>(node: Node<'a>, name: &str) -> Vec<Node<'a>> {
    node.children_by_field_name(name, &mut node.walk()).collect()
}

fn last_command(mut node: Node) -> Node {
    while matches!(node.kind(), "list" | "negated_command" | "pipeline")
        && let Some(last) = node.named_children(&mut node.walk()).last()
    {
        node = last;
    }
    node
}

/// Skips assignments too, which `env` and `sudo` take.
fn after_options<'a>(mut words: &'a [Word], with_values: &str) -> &'a [Word] {
    while let Some(word) = words.first().filter(|word| word.text.starts_with('-') || word.text.contains('='))
    {
        let value_follows = word.short_options().is_some_and(|letters| {
            letters
                .find(|letter| with_values.contains(letter))
                .is_some_and(|place| place + 1 == letters.len())
        });
        words = words.get(1 + usize::from(value_follows)..).unwrap_or_default();
    }
    words
}

impl Word {
    fn of(node: Node, script: &str) -> Self {
        let mut word = Self::default();
        word.push(node, script);
        word
    }

    fn push(&mut self, node: Node, script: &str) {
        let text = &script[node.byte_range()];
        let inside = |opening: usize| text.get(opening..text.len().saturating_sub(1)).unwrap_or_default();
        match node.kind() {
            "command_name" | "concatenation" => {
                if text.split_once('{').is_some_and(|(start, rest)| start.is_empty() && rest.contains(',')) {
                    self.may_split = true;
                    return self.text.push(UNKNOWN);
                }
                node.children(&mut node.walk()).for_each(|child| self.push(child, script))
            }
            "word" | "number" => self.push_unescaped(text, false),
            "raw_string" => self.text.push_str(inside(1)),
            "ansi_c_string" if !text.contains('\\') => self.text.push_str(inside(2)),
            "string" => {
                let mut start = node.start_byte() + 1;
                let mut cursor = node.walk();
                for expansion in node.named_children(&mut cursor).filter(|it| it.kind() != "string_content") {
                    // The grammar counts the blanks before an expansion as part of it.
                    let blanks = script[expansion.byte_range()].find(['$', '`']).unwrap_or(0);
                    self.push_unescaped(
                        script.get(start..expansion.start_byte() + blanks).unwrap_or_default(),
                        true,
                    );
                    self.text.push(UNKNOWN);
                    self.may_split |= script[expansion.byte_range()].contains('@');
                    start = expansion.end_byte();
                }
                self.push_unescaped(script.get(start..node.end_byte() - 1).unwrap_or_default(), true);
            }
            _ => {
                self.text.push(UNKNOWN);
                self.may_split = true;
            }
        }
    }

    fn push_unescaped(&mut self, text: &str, is_quoted: bool) {
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '\\' => match characters.next_if(|next| !is_quoted || "$`\"\\\n".contains(*next)) {
                    Some('\n') => {}
                    escaped => self.text.push(escaped.unwrap_or('\\')),
                },
                '*' | '?' if !is_quoted => self.text.push(UNKNOWN),
                _ => self.text.push(character),
            }
        }
    }

    /// Whether it can become any number of any words.
    pub fn is_any_words(&self) -> bool {
        self.may_split && self.text.chars().all(|character| character == UNKNOWN)
    }

    pub fn is_option(&self) -> bool {
        self.text.starts_with('-')
    }

    pub fn fit(&self, expected: &str) -> Fit {
        fit(&self.text, expected)
    }

    /// A rule that restricts a name does so in any folder.
    pub fn fit_as_program(&self, expected: &str) -> Fit {
        fit(if expected.contains('/') { &self.text } else { self.file_name() }, expected)
    }

    fn file_name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    fn short_options(&self) -> Option<&str> {
        self.text.strip_prefix('-').filter(|letters| !letters.starts_with('-'))
    }

    fn as_script(&self) -> String {
        self.text.replace(UNKNOWN, "${unknown}")
    }
}

fn fit(text: &str, expected: &str) -> Fit {
    match text.split_once(UNKNOWN).zip(text.rsplit_once(UNKNOWN)) {
        None if text == expected => Fit::Yes,
        Some(((start, _), (_, end)))
            if expected.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)) =>
        {
            Fit::Maybe
        }
        _ => Fit::No,
    }
}
