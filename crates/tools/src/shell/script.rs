//! What a script runs, for approval rules. Whatever is not plainly understood means asking.

use threadkeep_rules::syntax_tree;
use tree_sitter::Node;

pub use super::read_only::is_read_only;

const MAX_SCRIPT_BYTES: usize = 16 << 10;

/// Words that the shell itself acts on where a command's name would stand.
const KEYWORDS: [&str; 17] = [
    "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "in", "select",
    "then", "time", "until", "while",
];

/// Redirections that touch no file.
const HARMLESS_REDIRECTS: [&str; 8] =
    ["2>&1", ">&2", "1>&2", ">/dev/null", "1>/dev/null", "2>/dev/null", "&>/dev/null", "</dev/null"];

/// Every command of a script as its literal words, if it is only such commands joined by `&&`, `||`,
/// `;`, `|` and line ends. A substitution, an expansion, a glob, an assignment, a redirection to a
/// file or any other syntax gives `None`.
pub fn commands(script: &str) -> Option<Vec<Vec<String>>> {
    if script.len() > MAX_SCRIPT_BYTES
        || script.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t'))
    {
        return None;
    }
    let tree = syntax_tree(script)?;
    if tree.root_node().has_error() {
        return None;
    }

    // The grammar says which syntax occurs. Words and commands are split here, on the blanks between
    // tokens, so that where it groups or skips text otherwise than Bash does, nothing goes unseen.
    let mut commands: Vec<Vec<String>> = vec![Vec::new()];
    let mut end = 0;
    let mut in_word = false;
    let mut needs_blank = false;
    for token in tokens(tree.root_node())? {
        let gap = script.get(end..token.start_byte())?;
        let text = script.get(token.byte_range())?;
        end = token.end_byte();
        if !is_blank(gap) {
            return None;
        }
        if gap.contains('\n') {
            commands.push(Vec::new());
        }
        let touches = gap.is_empty() && (in_word || needs_blank);
        let follows_redirect = touches && needs_blank;
        in_word = false;
        needs_blank = false;
        match token.kind() {
            "&&" | "||" | ";" | "|" => commands.push(Vec::new()),
            "comment" if !touches && !text.contains('\n') => {}
            "file_redirect" if !touches && is_harmless(text) => needs_blank = true,
            kind if !follows_redirect => {
                let piece = literal(kind, text)?;
                let words = commands.last_mut()?;
                match words.last_mut() {
                    Some(word) if touches => word.push_str(piece),
                    _ => words.push(piece.into()),
                }
                in_word = true;
            }
            _ => return None,
        }
    }
    commands.retain(|words| !words.is_empty());
    let is_program = |name: &String| !name.contains('=') && !KEYWORDS.contains(&name.as_str());
    if !is_blank(&script[end..]) || commands.is_empty() || !commands.iter().all(|words| is_program(&words[0]))
    {
        return None;
    }
    Some(commands)
}

/// The nodes below those that only join others, in order.
fn tokens(root: Node) -> Option<Vec<Node>> {
    let mut tokens = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        match node.kind() {
            "program"
            | "list"
            | "pipeline"
            | "redirected_statement"
            | "command"
            | "command_name"
            | "concatenation" => {
                let first = pending.len();
                pending.extend(node.children(&mut node.walk()));
                pending[first..].reverse();
            }
            _ if node.byte_range().is_empty() => return None,
            _ => tokens.push(node),
        }
    }
    Some(tokens)
}

fn is_blank(text: &str) -> bool {
    text.chars().all(|c| matches!(c, ' ' | '\t' | '\n'))
}

fn is_harmless(redirect: &str) -> bool {
    HARMLESS_REDIRECTS.contains(&redirect.replace(" /dev/null", "/dev/null").as_str())
}

/// What a token stands for, if that does not depend on the shell's state.
fn literal<'a>(kind: &str, text: &'a str) -> Option<&'a str> {
    match kind {
        "word" | "number" => {
            let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_./:=,@%+^~".contains(c));
            // `HEAD~1` is literal, while `~/x` and `a=~` name a home.
            let names_home = text.starts_with('~') || text.contains("=~") || text.contains(":~");
            (is_plain && !names_home).then_some(text)
        }
        "raw_string" => text.strip_prefix('\'')?.strip_suffix('\'').filter(|inner| !inner.contains('\'')),
        "string" => text.strip_prefix('"')?.strip_suffix('"').filter(|inner| {
            // Before any other character a backslash stands for itself, as in "a\|b".
            !(inner.contains(['$', '`', '"'])
                || inner.contains("\\\\")
                || inner.contains("\\\n")
                || inner.ends_with('\\'))
        }),
        _ => None,
    }
}

#[cfg(test)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[track_caller]
    fn check(script: &str, expected: &[&[&str]]) {
        assert_eq!(commands(script).expect("understood"), expected);
    }

    #[test]
    fn plain_commands_become_words() {
        check("cargo test && rm x", &[&["cargo", "test"], &["rm", "x"]]);
        check("a | b || c; d\n\ne 1 # f\n", &[&["a"], &["b"], &["c"], &["d"], &["e", "1"]]);
        check(r#"rg -g'*.rs' "a b\|c" '$x' '' é"#, &[&["rg", "-g*.rs", r"a b\|c", "$x", "", "é"]]);
        check(
            "git diff HEAD~1 2>&1 | head -n 5 2> /dev/null",
            &[&["git", "diff", "HEAD~1"], &["head", "-n", "5"]],
        );
    }

    #[test]
    fn anything_else_is_not_understood() {
        let scripts = [
            "",
            "cargo test $(rm x)",
            "a `b`",
            "a \"$(b)\"",
            "a $B",
            "a <(b)",
            "a > f",
            "a 2>f",
            "a < f",
            "a >/dev/null -x",
            "a >/dev/null''x",
            "a <<E\nb\nE",
            "A=1 b",
            "A=1",
            "a *",
            "a {b,c}",
            "a ~",
            "a b=~",
            "(a)",
            "{ a; }",
            "a &",
            "! a",
            "time a",
            "if a; then b; fi",
            "f() { a; }",
            "export A=1",
            "a $'b'",
            "a \\\nb",
            "a\\ b",
            "a\rb",
            "a\u{a0}b",
            "a 'b",
            "a ''#b; c",
            "a &&",
            "[[ a ]]",
        ];
        for script in scripts {
            assert_eq!(commands(script), None, "{script:?}");
        }
        assert_eq!(commands(&"a;".repeat(MAX_SCRIPT_BYTES)), None);
    }

    /// What Bash runs, sorted. No program exists, so each command reaches a handler that records it.
    fn run_by_bash(script: &str) -> Vec<Vec<String>> {
        let folder = tempfile::tempdir().unwrap();
        let record =
            r#"PATH=/none; command_not_found_handle() { printf '%s\0' "$@" > ran-$BASHPID; }; eval "$0""#;
        let mut bash = std::process::Command::new("bash");
        bash.args(["-c", record, script]).current_dir(&folder).output().unwrap();
        let words = |text: String| text.split_terminator('\0').map(String::from).collect();
        let files = std::fs::read_dir(&folder).unwrap();
        let mut ran: Vec<_> =
            files.map(|it| words(std::fs::read_to_string(it.unwrap().path()).unwrap())).collect();
        ran.sort();
        ran
    }

    const PIECES: [&str; 34] = [
        "a",
        "a",
        "b ",
        "b ",
        " c",
        " ",
        " ",
        "\t",
        "\n",
        ";",
        " && ",
        "|",
        "'x y'",
        "\"z\"",
        "'",
        "\"",
        "\\",
        "#",
        "=",
        "~",
        "-",
        "2",
        " 2>&1",
        " >/dev/null",
        "$",
        "*",
        "{",
        "}",
        "(",
        ")",
        "é",
        ",",
        "\"\\n\"",
        "!",
    ];

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 3000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default()
        })]

        #[test]
        #[cfg(target_os = "linux")] // The Bash of macOS has no such handler.
        fn bash_runs_exactly_the_commands_found(pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 1..9)) {
            let script = format!("a{}", pieces.concat());
            if let Some(mut found) = commands(&script).filter(|found| found.iter().all(|it| !it[0].contains('/'))) {
                found.sort();
                prop_assert_eq!(found, run_by_bash(&script), "{:?}", script);
            }
        }
    }
}
