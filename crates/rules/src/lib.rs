//! Codex's rules files, and what they say of a script.
//!
//! A rule that allows needs a command's exact words. One that restricts looks at every command that a script spells
//! out, wherever it stands.

mod bash;
mod commands;
mod declarations;
mod starlark;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use threadkeep_config::{HostPattern, RulesFile};

pub use self::bash::syntax_tree;
use self::commands::{Fit, Word};
use self::declarations::Declarations;

/// A program in one of these counts as the one that a rule allows by name. No confined command can write there.
const SYSTEM_FOLDERS: [&str; 6] =
    ["/bin", "/opt/homebrew/bin", "/sbin", "/usr/bin", "/usr/local/bin", "/usr/sbin"];
const MAX_CACHED_FILES: usize = 64;

/// Files are read for each turn, and run again only when their text has changed.
static CACHE: Mutex<BTreeMap<PathBuf, (String, Arc<Declarations>)>> = Mutex::new(BTreeMap::new());

/// What a rule decides, from the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Decision {
    Allow,
    Prompt,
    Forbidden,
}

/// One `prefix_rule`.
#[derive(Debug)]
pub struct PrefixRule {
    /// For each of a command's first words, what it may be.
    pub pattern: Vec<Vec<String>>,
    pub decision: Decision,
    pub justification: Option<String>,
    /// The file and the line.
    pub place: String,
}

/// One `network_rule`.
#[derive(Debug)]
pub struct HostRule {
    pub host: HostPattern,
    pub decision: Decision,
    pub place: String,
}

/// A rule that keeps a script from simply running.
#[derive(Debug)]
pub struct Match<'a> {
    pub rule: &'a PrefixRule,
    /// If not, it depends on a word that is known only once the script runs, or on what an option means.
    pub is_certain: bool,
}

impl Match<'_> {
    /// What may or may not be forbidden is for a person to judge.
    pub fn forbids(&self) -> bool {
        self.is_certain && self.rule.decision == Decision::Forbidden
    }
}

/// The rules of all the files that apply to a thread.
#[derive(Clone, Debug, Default)]
pub struct RuleSet {
    /// Each with whether its rules may allow anything.
    files: Vec<(Arc<Declarations>, bool)>,
}

impl RuleSet {
    /// The error names the file and the line.
    pub fn load(files: Vec<RulesFile>) -> Result<Self, String> {
        let load = |file: RulesFile| Ok((cached(file.path, file.text)?, file.is_trusted));
        Ok(Self { files: files.into_iter().map(load).collect::<Result<_, String>>()? })
    }

    pub fn commands(&self) -> impl Iterator<Item = &PrefixRule> {
        self.files.iter().flat_map(|(file, is_trusted)| {
            file.commands.iter().filter(|rule| *is_trusted || rule.decision != Decision::Allow)
        })
    }

    pub fn hosts(&self) -> impl Iterator<Item = &HostRule> {
        self.files.iter().flat_map(|(file, is_trusted)| {
            file.hosts.iter().filter(|rule| *is_trusted || rule.decision != Decision::Allow)
        })
    }

    /// Whether a rule allows the command with exactly these words. Another may still restrict it.
    pub fn allows(&self, words: &[String]) -> bool {
        let Some((program, arguments)) = words.split_first() else { return false };
        let name = self.name_of(program);
        let mut rules = self.commands().filter(|rule| rule.decision == Decision::Allow);
        rules.any(|rule| rule.matches(program, arguments) || rule.matches(name, arguments))
    }

    /// The name that a program's path stands for. The agent could write a `./git` of its own.
    fn name_of<'a>(&self, program: &'a str) -> &'a str {
        let Some((folder, name)) = program.rsplit_once('/') else { return program };
        let trusted = self.files.iter().filter(|(_, is_trusted)| *is_trusted);
        let is_known = match trusted.filter_map(|(file, _)| file.executables.get(name)).next_back() {
            Some(paths) => paths.iter().any(|path| path == program),
            None => SYSTEM_FOLDERS.contains(&folder),
        };
        if is_known { name } else { program }
    }

    /// The strictest of the rules that forbid, or prompt for, any command of a script.
    pub fn restriction(&self, script: &str) -> Option<Match<'_>> {
        let rules: Vec<_> = self.commands().filter(|rule| rule.decision != Decision::Allow).collect();
        if rules.is_empty() {
            return None;
        }
        let found = commands::find(script);
        let matches = rules.into_iter().filter_map(|rule| {
            let mut fit = found.commands.iter().map(|words| rule.fit(words)).max().unwrap_or(Fit::No);
            if found.is_incomplete
                && rule.pattern[0].iter().any(|program| commands::mentions(script, program))
            {
                fit = fit.max(Fit::Maybe);
            }
            (fit != Fit::No).then_some(Match { rule, is_certain: fit == Fit::Yes })
        });
        matches.max_by_key(|found| (found.forbids(), found.is_certain, found.rule.decision))
    }
}

fn cached(path: PathBuf, text: String) -> Result<Arc<Declarations>, String> {
    if let Some((_, declarations)) = CACHE.lock().get(&path).filter(|(known, _)| *known == text) {
        return Ok(declarations.clone());
    }
    let declarations = Arc::new(run(&path, &text)?);
    let mut cache = CACHE.lock();
    if cache.len() >= MAX_CACHED_FILES {
        cache.pop_first();
    }
    cache.insert(path, (text, declarations.clone()));
    Ok(declarations)
}

fn run(path: &Path, text: &str) -> Result<Declarations, String> {
    let place = |line: usize| format!("{}:{line}", path.display());
    let mut declarations = Declarations::default();
    starlark::run(text, &mut |name, arguments, line| declarations.declare(name, arguments, place(line)))
        .map_err(|error| {
            format!("{}: {}. No turn starts until this file of rules loads.", place(error.line), error.why)
        })?;
    Ok(declarations)
}

impl PrefixRule {
    fn matches(&self, program: &str, arguments: &[String]) -> bool {
        let words = [program].into_iter().chain(arguments.iter().map(String::as_str));
        self.pattern.len() <= arguments.len() + 1
            && self
                .pattern
                .iter()
                .zip(words)
                .all(|(choices, word)| choices.iter().any(|choice| choice == word))
    }

    fn fit(&self, words: &[Word]) -> Fit {
        let fit = self.fit_skipping(words, 0);
        // Options may come first, as in `git -C dir push`, and only the program knows which of them take a value.
        let options = words.windows(2).take_while(|pair| pair.iter().any(Word::is_option)).count();
        if fit == Fit::No && (1..=options).any(|skipped| self.fit_skipping(words, skipped) == Fit::Yes) {
            return Fit::Maybe;
        }
        fit
    }

    /// Passes over `skipped` words after the program.
    fn fit_skipping(&self, words: &[Word], skipped: usize) -> Fit {
        let mut fit = Fit::Yes;
        for (place, choices) in self.pattern.iter().enumerate() {
            let Some(word) = words.get(if place == 0 { 0 } else { place + skipped }) else { return Fit::No };
            if word.is_any_words() {
                return Fit::Maybe;
            }
            let fit_of =
                |choice: &String| if place == 0 { word.fit_as_program(choice) } else { word.fit(choice) };
            fit = fit.min(choices.iter().map(fit_of).max().unwrap_or(Fit::No));
            if fit == Fit::No {
                break;
            }
        }
        fit
    }

    /// The pattern for a reader, with `|` between choices.
    pub fn words(&self) -> Vec<String> {
        self.pattern.iter().map(|choices| choices.join("|")).collect()
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allow => "allow",
            Self::Prompt => "prompt",
            Self::Forbidden => "forbidden",
        })
    }
}
