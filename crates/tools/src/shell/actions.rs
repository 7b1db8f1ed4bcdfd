//! What a script that only looks at files does, so that clients can show it as a line.

use std::path::{Path, PathBuf};

use threadkeep_protocol::CommandAction;

use super::read_only::is_read_only;

/// A summary of each of these commands, or `None` unless all that they do is read, list and search files.
/// It is for display alone, and no approval depends on it.
pub fn actions(commands: &[Vec<String>], cwd: &Path) -> Option<Vec<CommandAction>> {
    let mut folder = PathBuf::new();
    let mut actions = Vec::new();
    for words in commands {
        if !is_read_only(words) {
            return None;
        }
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let command = shlex::try_join(words.iter().copied()).ok()?;
        let place = |paths: &[&str]| {
            let paths: Vec<_> = paths.iter().map(|path| folder.join(path).display().to_string()).collect();
            let text = if paths.is_empty() { folder.display().to_string() } else { paths.join(", ") };
            (!text.is_empty()).then_some(text)
        };
        let files = match words[..] {
            ["cd", to] => {
                folder.push(to);
                continue;
            }
            ["cat", ref rest @ ..] => operands(rest, &[]),
            ["head" | "tail", ref rest @ ..] => operands(rest, &["-c", "-n", "--bytes", "--lines"]),
            ["nl", ref rest @ ..] => operands(rest, &["-b", "-i", "-n", "-s", "-v", "-w"]),
            ["sed", "-n", _, ref files @ ..] => files.to_vec(),
            // These only shape the output of the others.
            ["echo", ..] => continue,
            ["sort" | "uniq" | "wc", ref rest @ ..] if operands(rest, &[]).is_empty() => continue,
            ["ls", ref rest @ ..] => {
                actions.push(CommandAction::ListFiles { command, path: place(&operands(rest, &["-I"])) });
                continue;
            }
            ["find", ref rest @ ..] => {
                let roots = rest.iter().take_while(|word| !word.starts_with(['-', '(', '!'])).count();
                let path = place(&rest[..roots]);
                actions.push(match value_of(rest, &["-name", "-iname", "-path"]) {
                    Some(name) => CommandAction::Search { command, query: Some(name.to_owned()), path },
                    None => CommandAction::ListFiles { command, path },
                });
                continue;
            }
            ["rg", ref rest @ ..] | ["git", "ls-files", ref rest @ ..]
                if words[0] == "git" || rest.contains(&"--files") =>
            {
                let path = place(&operands(rest, &SEARCH_OPTIONS));
                actions.push(CommandAction::ListFiles { command, path });
                continue;
            }
            ["rg" | "grep", ref rest @ ..] | ["git", "grep", ref rest @ ..] => {
                let mut paths = operands(rest, &SEARCH_OPTIONS);
                let query = match value_of(rest, &["-e", "--regexp"]) {
                    Some(pattern) => pattern,
                    None if paths.is_empty() => return None,
                    None => paths.remove(0),
                };
                let (query, path) = (Some(query.to_owned()), place(&paths));
                actions.push(CommandAction::Search { command, query, path });
                continue;
            }
            _ => return None,
        };
        for file in files {
            let path: PathBuf = cwd.join(&folder).join(file).components().collect();
            let name = path.file_name()?.to_string_lossy().into_owned();
            actions.push(CommandAction::Read { command: command.clone(), name, path });
        }
    }
    (!actions.is_empty()).then_some(actions)
}

/// The options of `rg` and `grep` whose value is the next word.
const SEARCH_OPTIONS: [&str; 20] = [
    "-A",
    "-B",
    "-C",
    "-M",
    "-e",
    "-f",
    "-g",
    "-m",
    "-t",
    "--context",
    "--exclude",
    "--exclude-dir",
    "--glob",
    "--iglob",
    "--include",
    "--max-count",
    "--max-depth",
    "--regexp",
    "--sort",
    "--type",
];

/// The words that are neither an option nor the value of one.
fn operands<'a>(arguments: &[&'a str], options_with_value: &[&str]) -> Vec<&'a str> {
    let mut operands = Vec::new();
    let mut words = arguments.iter().copied();
    while let Some(word) = words.next() {
        if word == "--" {
            operands.extend(words.by_ref());
        } else if options_with_value.contains(&word) {
            words.next();
        } else if !word.starts_with('-') {
            operands.push(word);
        }
    }
    operands
}

fn value_of<'a>(arguments: &[&'a str], options: &[&str]) -> Option<&'a str> {
    arguments.windows(2).find(|pair| options.contains(&pair[0])).map(|pair| pair[1])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::script::commands;

    fn summary(script: &str) -> Option<String> {
        let word = |action| match action {
            CommandAction::Read { path, .. } => format!("read {}", path.display()),
            CommandAction::ListFiles { path, .. } => format!("list {}", path.unwrap_or_default()),
            CommandAction::Search { query, path, .. } => {
                format!("search {} in {}", query.unwrap(), path.unwrap_or_default())
            }
            CommandAction::Unknown { command } => panic!("{command}"),
        };
        let actions = actions(&commands(script)?, Path::new("/w"))?;
        Some(actions.into_iter().map(word).collect::<Vec<_>>().join("; "))
    }

    #[test]
    fn reads_lists_and_searches_are_named() {
        for (script, expected) in [
            ("cat a 'b c'", "read /w/a; read /w/b c"),
            ("nl -ba src/a.rs | sed -n '1,20p'", "read /w/src/a.rs"),
            ("cd src && head -n 5 ./a; echo ---; ls -la", "read /w/src/a; list src"),
            ("rg -n -g '*.rs' -C 2 'fn main' src tests | head -20", "search fn main in src, tests"),
            ("grep -rn -e -x -- . | wc -l", "search -x in ."),
            ("rg --files docs | sort; git ls-files", "list docs; list "),
            ("find . -type f -name '*.py'", "search *.py in ."),
        ] {
            assert_eq!(summary(script).as_deref(), Some(expected), "{script}");
        }
    }

    #[test]
    fn a_script_that_does_anything_else_has_no_summary() {
        for script in
            ["cat a; rm a", "sed -i s/a/b/ f", "find . -delete", "git status", "echo hi", "cat", "wc -l a"]
        {
            assert_eq!(summary(script), None, "{script}");
        }
    }
}
