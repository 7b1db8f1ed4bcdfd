use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn load_as(text: &str, is_trusted: bool) -> Result<RuleSet, String> {
    RuleSet::load(vec![RulesFile { path: "a.rules".into(), text: text.into(), is_trusted }])
}

#[track_caller]
fn load(text: &str) -> RuleSet {
    load_as(text, true).unwrap()
}

fn allows(rules: &RuleSet, command: &str) -> bool {
    rules.allows(&shlex::split(command).unwrap())
}

#[test]
fn a_file_may_compute_its_rules() {
    let rules = load(
        r#"
# Reading is fine.
READ = ["view", "list"]
prefix_rule(
    pattern = ["gh", "pr", READ],  # either
    match = ["gh pr view 7 --json 'a b'", ["/usr/bin/gh", "pr", "list"]],
    not_match = ["gh pr merge"],
)
prefix_rule(["echo", "a\"\\\n\u00e9\x41\101\d", r"\n", 'x', """y"z""", ""], "prompt")

def forbid(*words):
    """Adds a rule."""
    prefix_rule(pattern = list(words), decision = "forbidden")

def under(tool, verbs, decision = "prompt"):
    for verb in verbs:
        if verb == "skip":
            continue
        elif verb.startswith("stop"):
            break
        else:
            prefix_rule([tool] + verb.split(), decision = decision, justification = "%s: %d" % (tool, 1))
    return len(verbs)

forbid("rm", "-rf")
count = under("git", ["push -f", "skip", "stop", "never"])
for tool, verbs in {"npm": ["publish"], "none": []}.items():
    under(tool, verbs, decision = "forbidden")
flags = []
flags.append("-a")
flags += ["-b"]
n = "kept"
words = [f"{n}{count}" for n in flags if n not in ("-c",)]
prefix_rule(**{"pattern": ["{}-{x}".format(n, x = count - 1), words, "+".join(flags[1:] + flags[:-1])]})
prefix_rule([flags[-1] if count > 3 and not False else "no"])
"#,
    );
    let found: Vec<_> =
        rules.commands().map(|rule| format!("{} {}", rule.decision, rule.words().join(" "))).collect();
    let expected = [
        "allow gh pr view|list",
        "prompt echo a\"\\\néAA\\d \\n x y\"z ",
        "forbidden rm -rf",
        "prompt git push -f",
        "forbidden npm publish",
        "allow kept-3 -a4|-b4 -b+-a",
        "allow -b",
    ];
    assert_eq!(found, expected);
    assert_eq!(rules.commands().nth(3).unwrap().justification.as_deref(), Some("git: 1"));
    assert_eq!(rules.commands().next().unwrap().place, "a.rules:4");
}

#[test]
fn a_fault_names_its_line() {
    let cases = [
        ("prefix_rule(pattern = [\"a\"] decision = \"prompt\")", "not valid Starlark"),
        ("prefix_rule(pattern = [\"a\"", "not valid Starlark"),
        ("prefix_rule(pattern = [\"a], decision = \"prompt\")", "not valid Starlark"),
        ("this is no rule", "not valid Starlark"),
        ("prefix_rule([\"a\"], \"deny\")", "must be \"allow\""),
        ("prefix_rule([\"a\"], decison = \"prompt\")", "no argument `decison`"),
        ("prefix_rules([\"a\"])", "no function `prefix_rules`"),
        ("prefix_rule(MISSING)", "no variable `MISSING`"),
        ("prefix_rule(\"git push\")", "a list is needed"),
        ("prefix_rule([])", "at least one word"),
        ("prefix_rule([\"a\", []])", "at least one word"),
        ("prefix_rule([\"a\", \"b\"], match = [\"a c\"])", "misses its example `a c`"),
        ("prefix_rule([\"a\"], not_match = [\"a c\"])", "matches `a c`"),
        ("network_rule(\"https://a.test/\", \"https\", \"allow\")", "write a host as"),
        ("host_executable(\"git\", [\"bin/git\"])", "absolute"),
        ("load(\"other.rules\", \"x\")", "no function `load`"),
        ("f = lambda x: x", "lambda is not supported"),
        ("a = []; b = a; b.append(1)", "in use elsewhere"),
        ("return", "outside its loop or function"),
        ("x = range(1000000000000)", "too much work"),
        ("x = [1 for a in range(9999) for b in range(9999)]", "too much work"),
        ("for i in range(99): s = s + s", "too much work"),
        ("for i in range(99): s = [s]", "nested more than"),
        ("def f(): f()\nf()", "nested more than"),
    ];
    for (text, why) in cases {
        let error = load_as(&format!("s = \"s\"\n\n{text}\n"), true).unwrap_err();
        assert!(error.starts_with("a.rules:3: ") && error.contains(why), "{text}: {error}");
    }
    let deep = format!("x = {}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert!(load_as(&deep, true).is_err());
}

#[test]
fn an_allowed_program_is_not_one_that_the_agent_could_have_written() {
    let text = "prefix_rule([['git', 'tool'], 'gc'])\nhost_executable('tool', ['/opt/tool'])";
    let rules = load(text);
    for command in ["git gc", "git gc --auto", "/usr/bin/git gc", "/opt/tool gc"] {
        assert!(allows(&rules, command), "{command}");
    }
    for command in
        ["git", "git gcx", "./git gc", "/tmp/git gc", "/usr/bin/../../tmp/git gc", "/usr/bin/tool gc"]
    {
        assert!(!allows(&rules, command), "{command}");
    }
}

#[test]
fn a_file_that_is_not_trusted_only_restricts() {
    let text = "prefix_rule(['a'])\nprefix_rule(['b'], 'prompt')\nnetwork_rule('a.test', 'https', 'allow')\nnetwork_rule('b.test', 'https', 'deny')";
    let rules = load_as(text, false).unwrap();
    assert!(!allows(&rules, "a") && rules.restriction("b").is_some());
    assert_eq!(rules.hosts().map(|rule| rule.decision).collect::<Vec<_>>(), [Decision::Forbidden]);
}

const RESTRICTIONS: &str =
    "prefix_rule(['git', 'push'], 'forbidden')\nprefix_rule(['git'])\nprefix_rule(['curl', '-d'], 'prompt')";

#[test]
fn a_forbidden_command_is_found_wherever_it_stands() {
    let rules = load(RESTRICTIONS);
    for script in [
        "git push",
        "curl -d x; true && git push -f | cat",
        "git push > log 2>&1",
        "true && git > log push",
        "git 2>&1 push",
        "> log git push",
        "git push <<E\ntext\nE",
        "cat <<E && git push\ntext\nE",
        "cat <<E\n$(git push)\nE",
        "echo $(git push)",
        "echo \"a `git push`\"",
        "x=$(git push)",
        "diff <(git push) x",
        "A=1 git push $REMOTE",
        "(cd x; git push) &",
        "f() { git push; }",
        "for x in a; do if true; then git push; fi; done",
        "! git \\\n push",
        "/usr/bin/git push",
        "$HOME/bin/git push",
        "\\git 'pu'\"sh\"",
        "time sudo -u me env -i A=1 timeout -s KILL 5 nice -n1 git push",
        "echo x | xargs -I {} git push {}",
        "find . -exec git push \\;",
        "bash -lc \"cd $x && git push\"",
        "bash <<'E'\ngit push\nE",
        "sh <<< 'git push'",
        "eval git push",
        "trap 'git push' EXIT",
    ] {
        assert!(rules.restriction(script).is_some_and(|found| found.forbids()), "{script}");
    }
}

#[test]
fn a_command_that_may_be_the_forbidden_one_is_asked_about() {
    let rules = load(RESTRICTIONS);
    for script in [
        "git $VERB",
        "\"$GIT\" push",
        "$COMMAND",
        "git pu$x",
        "git pus?",
        "eval \"$x\"",
        "{git,push}",
        "git status )",
        "git -C dir push",
        "git --no-pager -c a=b --git-dir=x push origin",
        "curl -s -d x",
    ] {
        assert!(rules.restriction(script).is_some_and(|found| !found.is_certain), "{script}");
    }
    let prompted = rules.restriction("git $VERB; curl -d x").unwrap();
    assert!(prompted.is_certain && !prompted.forbids());
}

#[test]
fn the_words_of_a_rule_do_nothing_where_they_are_no_command() {
    let rules = load(RESTRICTIONS);
    for script in [
        "git status; git pushy; git",
        "echo git push 'git push' # git push",
        "cat > notes <<'E'\ngit push\n$(git push)\nE",
        "git commit -m \"git push $x\" > push",
        "git add *.rs $files",
        "git -C \"$dir\" status; git -C dir stash push",
        "command -v git push",
        "\"$PYTHON\" -m pytest",
        "xargs grep git push",
        "echo (",
    ] {
        assert!(rules.restriction(script).is_none(), "{script}");
    }
}

const PIECES: [&str; 30] = [
    "prefix_rule(",
    "git ",
    "push",
    "[",
    "]",
    "(",
    ")",
    "{",
    "}",
    "\"",
    "'",
    "\\",
    "$",
    "`",
    "é",
    ",",
    " ",
    "\n",
    "\n  ",
    "=",
    "x",
    ":",
    "for x in ",
    "%",
    ".",
    "f\"",
    "<<",
    "-",
    "sh -c ",
    "1",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_loads_or_names_a_line_and_hides_no_command_before_it(pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..12)) {
        let text = pieces.concat();
        if let Err(error) = load_as(&text, true) {
            prop_assert!(error.starts_with("a.rules:"));
        }
        let script = format!("git push\n{text}");
        prop_assert!(load(RESTRICTIONS).restriction(&script).is_some());
    }
}
