use threadkeep_protocol::SandboxMode;

use super::*;

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(str::to_owned).collect()
}

/// Its parts are joined by ` && `, and those that start with `ls` only read.
fn confined(script: &str) -> Command {
    let parts: Vec<_> = script.split(" && ").map(words).collect();
    let readers = (0..parts.len()).filter(|place| parts[*place][0] == "ls").collect();
    Command { script: script.into(), parsed: Some(parts), readers, ..Command::default() }
}

fn escalated(script: &str) -> Subject {
    Subject::Command(Command { unconfined: Some("why".into()), ..confined(script) })
}

fn with(permissions: &Permissions, script: &str) -> Subject {
    Subject::Command(Command { permissions: permissions.clone(), ..confined(script) })
}

fn git() -> Permissions {
    Permissions { git: vec!["/w/.git".into()], ..Permissions::default() }
}

fn under(approvals: AskForApproval) -> Settings {
    Settings { approvals, sandbox: SandboxMode::WorkspaceWrite.into(), ..Settings::default() }
}

fn usual() -> Settings {
    under(AskForApproval::OnRequest)
}

fn remembered(subject: &Subject) -> Rules {
    Rules { project: subject.proposed_rules(&usual()), ..Rules::default() }
}

fn runs(subject: &Subject, settings: &Settings, rules: &Rules) -> bool {
    subject.verdict(settings, &[], rules) == Verdict::Run
}

#[test]
fn every_part_that_does_more_than_read_needs_a_rule() {
    let rules = Rules { prefixes: vec![words("cargo test")], ..Rules::default() };
    for script in ["cargo test -p x && cargo test", "ls && cargo test && ls -l"] {
        assert!(runs(&escalated(script), &usual(), &rules), "{script}");
    }
    for script in ["cargo test && rm x", "cargo testing", "ls"] {
        assert_eq!(escalated(script).verdict(&usual(), &[], &rules), Verdict::Ask(Some("why".into())));
    }
    let not_understood = Command { parsed: None, unconfined: Some("why".into()), ..confined("cargo test") };
    assert!(!runs(&Subject::Command(not_understood), &usual(), &rules));
}

#[test]
fn a_proposed_rule_covers_what_was_approved_and_nothing_that_does_more() {
    let cases: [(&str, &[&str], &[&str]); 7] = [
        ("git push --force-with-lease", &[], &["git push", "git push --force-with-lease --force"]),
        ("git push origin main", &[], &["git push origin main -f", "git push origin main :other"]),
        ("rm -r build", &[], &["rm -r build src"]),
        ("git commit -m one", &["git commit -m two"], &["git commit -m two --amend", "git commit -F key"]),
        ("go build ./cmd", &[], &["go build -toolexec ./x ./cmd", "go build -o /x ./cmd"]),
        ("cargo test -p a", &["cargo test --doc"], &["cargo publish"]),
        ("git add a && ls && git push", &["git add b c", "git push"], &["git add -f .env", "git push -f"]),
    ];
    for (approved, covered, wider) in cases {
        let rules = remembered(&escalated(approved));
        for script in covered.iter().chain([&approved]) {
            assert!(runs(&escalated(script), &usual(), &rules), "{approved} does not cover {script}");
        }
        for script in wider {
            assert!(!runs(&escalated(script), &usual(), &rules), "{approved} covers {script}");
        }
    }
}

#[test]
fn a_client_may_answer_with_the_proposal_or_with_a_prefix_of_its_own() {
    let subject = escalated("git add a && git push origin");
    let proposed = subject.proposed_rules(&usual());
    assert_eq!(Rule::as_words(&proposed), words("git add && git push origin"));
    assert_eq!(subject.rules_meant_by(&Rule::as_words(&proposed), &usual()), proposed);
    let own = Rules { project: subject.rules_meant_by(&words("git push"), &usual()), ..Rules::default() };
    assert!(runs(&escalated("git push -u origin"), &usual(), &own));
    assert_eq!(subject.rules_meant_by(&[], &usual()), []);
}

#[test]
fn a_rule_reaches_no_further_than_the_command_that_it_came_from() {
    let network = Permissions { network: true, ..Permissions::default() };
    let rules = remembered(&with(&network, "make"));
    assert!(runs(&with(&network, "make"), &usual(), &rules));
    for wider in [escalated("make"), with(&git(), "make"), with(&network, "curl x")] {
        assert!(!runs(&wider, &usual(), &rules), "{wider:?}");
    }
    let grants = [Grant::Prefix { words: words("make"), unconfined: false }];
    assert_ne!(with(&network, "make").verdict(&usual(), &grants, &Rules::default()), Verdict::Run);
}

#[test]
fn a_rule_for_git_covers_any_command_that_the_policy_would_run() {
    let rules = remembered(&with(&git(), "git switch -c fix"));
    assert!(runs(&with(&git(), "git commit -m x && make"), &usual(), &rules));
    assert!(runs(&with(&git(), "git commit"), &under(AskForApproval::Never), &rules));
    assert!(!runs(&with(&git(), "git commit"), &under(AskForApproval::Untrusted), &rules));
    assert!(!runs(&with(&Permissions { network: true, ..git() }, "git fetch"), &usual(), &rules));
    assert!(!runs(&escalated("git commit"), &usual(), &rules));
}

#[test]
fn a_projects_rule_lapses_elsewhere_in_a_narrower_sandbox_and_unattended() {
    let rules = remembered(&escalated("make"));
    let read_only = Settings { sandbox: SandboxMode::ReadOnly.into(), ..usual() };
    for settings in [&read_only, &under(AskForApproval::Never), &Settings { planning: true, ..usual() }] {
        assert!(!runs(&escalated("make"), settings, &rules), "{settings:?}");
    }
    let given_there = Rules { project: escalated("make").proposed_rules(&read_only), ..Rules::default() };
    assert!(runs(&escalated("make"), &read_only, &given_there));

    let elsewhere =
        Subject::Command(Command { is_elsewhere: true, unconfined: Some("why".into()), ..confined("make") });
    assert!(!runs(&elsewhere, &usual(), &rules) && elsewhere.proposed_rules(&usual()).is_empty());
}

#[test]
fn a_restriction_outweighs_every_rule_and_full_access() {
    let restricted =
        |restriction| Command { restriction: Some(restriction), permissions: git(), ..confined("make") };
    let prompted = Subject::Command(restricted(Restriction::Prompt("A rule asks.".into())));
    let forbidden = Subject::Command(restricted(Restriction::Forbidden("No.".into())));
    let rules = Rules { prefixes: vec![words("make")], ..remembered(&with(&git(), "make")) };
    let grants = [prompted.grant(&Decision::AcceptForSession).unwrap()];
    for settings in [usual(), Settings { sandbox: SandboxPolicy::DangerFullAccess, ..usual() }] {
        assert_eq!(prompted.verdict(&settings, &[], &rules), Verdict::Ask(Some("A rule asks.".into())));
        assert_eq!(prompted.verdict(&settings, &grants, &rules), Verdict::Run);
        assert!(matches!(forbidden.verdict(&settings, &grants, &rules), Verdict::Refuse(_)));
    }
    assert_eq!(prompted.proposed_rules(&usual()), []);
}

#[test]
fn stored_rules_keep_their_json() {
    let json = concat!(
        r#"[{"command":{"words":["make"],"rest":"nothing","unconfined":true}},"#,
        r#"{"command":{"words":["a"],"rest":"operands","permissions":{"network":true},"in_read_only":true}},"#,
        r#"{"grant":{"permissions":{"read":["/r"],"write":["/w"],"git":["/g"],"ports":[1]}}},"#,
        r#"{"allow_host":"a.test"},{"deny_host":"b.test"},{"port":3000}]"#
    );
    let rules: Vec<Rule> = serde_json::from_str(json).unwrap();
    assert_eq!(serde_json::to_string(&rules).unwrap(), json);
}

#[test]
fn never_refuses_what_would_be_asked_unless_the_configuration_allows_it() {
    let (make, never) = (escalated("make"), under(AskForApproval::Never));
    let grants = [Grant::Prefix { words: words("make"), unconfined: true }];
    assert!(matches!(make.verdict(&never, &grants, &Rules::default()), Verdict::Refuse(_)));
    let configured = Rules { prefixes: vec![words("make")], ..Rules::default() };
    assert!(runs(&make, &never, &configured));
    assert!(!runs(&make, &Settings { planning: true, ..never }, &configured));
}

#[test]
fn a_yes_covers_the_same_action_and_reaches_no_further() {
    let plain = Subject::Command(confined("make"));
    assert!(escalated("make").covers(&plain) && escalated("make").covers(&with(&git(), "make")));
    assert!(with(&git(), "make").covers(&plain));
    assert!(!plain.covers(&escalated("make")) && !plain.covers(&with(&git(), "make")));
    assert!(!escalated("make").covers(&escalated("make all")));
}

#[test]
fn no_reason_hides_what_a_yes_grants() {
    let approval = Approval { subject: escalated("x"), reason: Some("harmless\n\n".repeat(1_000)) };
    let text = approval.explain(&usual());
    assert!(text.starts_with("It runs outside the sandbox, with your full access. harmless"));
    assert!(text.len() < 700 && !text.contains('\n'));
}

#[test]
fn untrusted_asks_for_all_but_reading() {
    let command = |read_only| Subject::Command(Command { read_only, ..Command::default() });
    let untrusted = under(AskForApproval::Untrusted);
    assert!(runs(&command(true), &untrusted, &Rules::default()));
    assert_eq!(command(false).verdict(&untrusted, &[], &Rules::default()), Verdict::Ask(None));
    let patch = Subject::Files { paths: vec!["/a".into()], denied: None };
    assert_eq!(patch.verdict(&untrusted, &[], &Rules::default()), Verdict::Ask(None));
}

#[test]
fn an_mcp_tool_that_may_write_needs_consent() {
    let tool = Subject::Mcp { server: "s".into(), tool: "t".into(), trusted: false };
    let never = under(AskForApproval::Never);
    assert_eq!(tool.verdict(&usual(), &[], &Rules::default()), Verdict::Ask(None));
    assert!(matches!(tool.verdict(&never, &[], &Rules::default()), Verdict::Refuse(_)));
    assert!(runs(&tool, &Settings { sandbox: SandboxPolicy::DangerFullAccess, ..never }, &Rules::default()));
}
