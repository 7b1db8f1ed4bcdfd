//! Commands that only read, which the `untrusted` policy runs without asking. They are still confined.

/// No option of these writes a file or runs a program.
const ALWAYS: [&str; 29] = [
    "basename", "cat", "cd", "cmp", "comm", "cut", "df", "diff", "dirname", "du", "echo", "false", "grep",
    "head", "id", "ls", "nl", "paste", "pwd", "readlink", "realpath", "seq", "stat", "tail", "tr", "true",
    "uname", "wc", "which",
];

const FIND_ACTIONS: [&str; 9] =
    ["-delete", "-exec", "-execdir", "-fls", "-fprint", "-fprint0", "-fprintf", "-ok", "-okdir"];

const GIT_READERS: [&str; 11] = [
    "blame",
    "describe",
    "diff",
    "grep",
    "log",
    "ls-files",
    "ls-tree",
    "merge-base",
    "rev-parse",
    "show",
    "status",
];
const GIT_ACTING_OPTIONS: [&str; 6] =
    ["ext-diff", "help", "open-files-in-pager", "output", "show-signature", "textconv"];
const GIT_LISTING_OPTIONS: [&str; 8] =
    ["--all", "--list", "--remotes", "--show-current", "-a", "-r", "-v", "-vv"];

/// Whether a command, given as literal words, is known to change nothing and start nothing else.
pub fn is_read_only(words: &[impl AsRef<str>]) -> bool {
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    let Some((&program, arguments)) = words.split_first() else { return false };
    match program {
        "find" => !arguments.iter().any(|argument| FIND_ACTIONS.contains(argument)),
        "git" => git_only_reads(arguments),
        "rg" => !has_option(arguments, "z", &["hostname-bin", "pre", "search-zip"]),
        "sed" => {
            matches!(arguments, ["-n", script, files @ ..] if prints_lines(script) && !files.iter().any(|it| it.starts_with('-')))
        }
        "sort" => !has_option(arguments, "oT", &["compress-program", "output", "temporary-directory"]),
        // A second file is its output, so allow none.
        "uniq" => arguments.iter().all(|argument| ["-c", "-d", "-i", "-u"].contains(argument)),
        _ => ALWAYS.contains(&program),
    }
}

/// Whether some use of this program counts as read-only.
pub(super) fn is_known_program(name: &str) -> bool {
    ALWAYS.contains(&name) || ["find", "git", "rg", "sed", "sort", "uniq"].contains(&name)
}

/// Short options may be bundled, and long ones shortened to any prefix.
pub(super) fn has_option(arguments: &[&str], short: &str, long: &[&str]) -> bool {
    arguments.iter().any(|argument| match argument.strip_prefix("--") {
        Some("") => false,
        Some(option) => {
            let name = option.split_once('=').map_or(option, |(name, _)| name);
            long.iter().any(|known| known.starts_with(name))
        }
        None => argument.starts_with('-') && argument.contains(|letter| short.contains(letter)),
    })
}

/// `12p`, `1,20p` or `5,$p`.
fn prints_lines(script: &str) -> bool {
    script
        .strip_suffix('p')
        .is_some_and(|range| range.chars().all(|c| c.is_ascii_digit() || matches!(c, ',' | '$')))
}

/// Options before the subcommand, such as `-c`, can make git run anything.
fn git_only_reads(arguments: &[&str]) -> bool {
    match arguments.strip_prefix(&["--no-pager"]).unwrap_or(arguments) {
        ["branch", options @ ..] => options.iter().all(|option| GIT_LISTING_OPTIONS.contains(option)),
        ["remote"] | ["remote", "-v"] | ["stash", "list"] | ["tag"] | ["worktree", "list"] => true,
        [command, options @ ..] => {
            GIT_READERS.contains(command) && !has_option(options, "O", &GIT_ACTING_OPTIONS)
        }
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(lines: &[&str], expected: bool) {
        for line in lines {
            assert_eq!(is_read_only(&line.split_whitespace().collect::<Vec<_>>()), expected, "{line}");
        }
    }

    #[test]
    fn readers_are_known() {
        check(
            &["ls -la", "find . -name x", "rg -n --pretty x -- y", "sed -n 1,20p f", "sort -rn f", "uniq -c"],
            true,
        );
        check(
            &["git status --short", "git --no-pager log --oneline", "git branch -a", "git diff --stat"],
            true,
        );
    }

    #[test]
    fn an_option_that_writes_or_runs_is_not() {
        check(
            &["", "rm x", "./ls", "env ls", "find . -exec x ;", "find -delete", "rg --pre=x y", "rg -nz x"],
            false,
        );
        check(
            &["sed -i s/a/b/ f", "sed -n 1p -i f", "sed -n 1wp f", "sort -ro f", "sort --out=f", "uniq a b"],
            false,
        );
        check(
            &[
                "git -c a=b status",
                "git diff --output=f",
                "git grep -Ox y",
                "git branch x",
                "git branch -D x",
            ],
            false,
        );
        check(&["git", "git commit", "git tag v1", "git stash", "git log --ext"], false);
    }
}
