use serde_json::json;
use threadkeep_protocol::{ConfigBatchWriteParams, ConfigEdit, SandboxMode, TrustStatus};

use super::*;
use crate::testing::World;
use crate::{WebSearch, edit};

const FILE: &str = "work/.codex/config.toml";
const SERVER: &str = "mcp_servers.db.command = 'db'\n";

fn in_project(folder: &str) -> World {
    let mut world = World::new();
    world.sources.project = Some(world.path(folder));
    world
}

fn left_out(config: &Config) -> Vec<String> {
    config.project_trust().unwrap().files.into_iter().flat_map(|file| file.left_out).collect()
}

fn has_server(world: &World) -> bool {
    world.load("").unwrap().mcp_servers.contains_key("db")
}

#[test]
fn what_restricts_applies_with_no_trust_and_no_warning() {
    let world = in_project("work");
    world.write(
        "work/.threadkeep/config.toml",
        "default_permissions = ':read-only'\ntools.web_search = false\nnetwork.deny = ['b.test']\n\
         approved_commands = [['ls']]\nturn_token_budget = 5\nmcp_servers.a.enabled_tools = ['y']",
    );
    let config = world.load(
        "network.deny = ['a.test']\napproved_commands = [['ls'], ['make']]\nturn_token_budget = 9\n\
         mcp_servers.a = { command = 'a', enabled_tools = ['x', 'y'] }",
    );
    let config = config.unwrap();
    assert_eq!(config.warnings, [""; 0]);
    assert_eq!((config.sandbox_mode, config.web_search), (SandboxMode::ReadOnly, WebSearch::Disabled));
    assert_eq!(json!(config.network.deny), json!(["a.test", "b.test"]));
    assert_eq!(config.approved_commands, [["ls"]]);
    assert_eq!(config.turn_token_budget, Some(5));
    assert_eq!(["x", "y"].map(|tool| config.mcp_servers["a"].offers(tool)), [false, true]);
}

#[test]
fn nothing_else_of_an_untrusted_project_changes_a_setting() {
    let users = "sandbox_mode = 'read-only'\napproval_policy = 'untrusted'\nweb_search = 'disabled'\n\
        turn_token_budget = 9\nshell_environment_policy = { include_only = ['PATH'], filters.A = 'include' }\n\
        features.network_proxy = { enabled = false, domains.'*' = 'allow' }\n\
        mcp_servers.a = { command = 'a', enabled = false, default_tools_approval_mode = 'prompt' }";
    let world = in_project("work");
    let values = |config: &Config| {
        config.settings().into_iter().map(|setting| (setting.key, setting.value)).collect::<Vec<_>>()
    };
    let before = values(&world.load(users).unwrap());
    for line in [
        "sandbox_mode = 'workspace-write'",
        "default_permissions = ':danger-full-access'",
        "approval_policy = 'never'",
        "approvals_reviewer = 'auto_review'",
        "approved_commands = [['sh']]",
        "tools.web_search = true",
        "turn_token_budget = 10",
        "repeated_failure_limit = 0",
        "checkpoints.enabled = false",
        "network.allow = ['*']",
        "features.network_proxy = true",
        "sandbox_paths.reveal = ['~/.ssh']",
        "sandbox_workspace_write.writable_roots = ['/']",
        "sandbox_workspace_write.network_access = true",
        "shell_environment_policy.set.PATH = '.'",
        "shell_environment_policy.include_only = ['HOME']",
        "shell_environment_policy.filters.A = 'exclude'",
        "mcp_servers.a.enabled = true",
        "mcp_servers.a.args = ['x']",
        "mcp_servers.a.tools.t.approval_mode = 'writes'",
        "mcp_servers.b = { command = 'b', disabled_tools = ['x'] }",
        "model_instructions_file = '/etc/passwd'",
        "model = 'dear'",
    ] {
        world.write(FILE, line);
        let config = world.load(users).unwrap();
        assert_eq!(values(&config), before, "{line}");
        assert!(config.warnings.concat().contains("in .codex/config.toml"), "{line}: {:?}", config.warnings);
    }
}

#[test]
fn trust_is_for_one_project_and_one_content() {
    let mut world = in_project("work");
    world.write(FILE, SERVER);
    world.write("work/.codex/rules/a.rules", "");
    let marked = format!("projects.{:?}.trust_level = 'trusted'", world.path("work"));
    let config = world.load(marked).unwrap();
    assert_eq!(left_out(&config), ["mcp_servers.db", "any rule that allows"]);

    assert!(set_trust(&world.sources, true, Some("blake3:other")).is_err());
    let shown = config.project_trust().unwrap().hash;
    assert!(!set_trust(&world.sources, true, Some(&shown)).unwrap().needs_trust);
    assert!(has_server(&world));
    assert!(world.load("").unwrap().project.files(ProjectFileKind::Rules).unwrap()[0].is_trusted());

    world.write(FILE, format!("{SERVER}# edited"));
    assert!(!has_server(&world));
    assert_eq!(world.load("").unwrap().project_trust().unwrap().files[0].status, TrustStatus::Modified);
    world.write(FILE, SERVER.replace('\n', "\r\n"));
    assert!(has_server(&world));
    set_trust(&world.sources, false, None).unwrap();
    assert!(!has_server(&world));

    set_trust(&world.sources, true, None).unwrap();
    world.write("copy/.codex/config.toml", SERVER);
    world.sources.project = Some(world.path("copy"));
    assert!(!has_server(&world));
}

#[test]
fn a_codex_client_trusts_by_writing_the_trust_level() {
    let world = in_project("work");
    world.write(FILE, SERVER);
    for (level, expected) in [("trusted", true), ("untrusted", false)] {
        let key_path = format!("projects.{:?}.trust_level", world.path("work"));
        let edits = vec![ConfigEdit { key_path, value: level.into(), ..Default::default() }];
        edit(&world.sources, &ConfigBatchWriteParams { edits, ..Default::default() }).unwrap();
        assert_eq!(Config::load(world.sources.clone()).unwrap().mcp_servers.contains_key("db"), expected);
    }
    assert!(!set_trust(&world.sources, true, None).unwrap().needs_trust);
}

#[test]
fn a_worktree_shares_trust_only_if_its_checkout_knows_it() {
    let mut world = in_project("work");
    world.write(FILE, SERVER);
    set_trust(&world.sources, true, None).unwrap();
    world.write("work/.git/worktrees/w/gitdir", format!("{}\n", world.path("linked/.git").display()));
    for (folder, expected) in [("linked", true), ("pretender", false)] {
        world.write(&format!("{folder}/.git"), "gitdir: ../work/.git/worktrees/w\n");
        world.write(&format!("{folder}/.codex/config.toml"), SERVER);
        world.sources.project = Some(world.path(folder));
        assert_eq!(has_server(&world), expected, "{folder}");
    }
}

#[test]
fn a_trusted_project_is_a_layer_that_keeps_the_users_denials_and_providers() {
    let mut world = in_project("work/sub");
    world.write(FILE, "model = 'root'\nopenai_base_url = 'http://a.test'\nnetwork.deny = ['b.test']");
    world.write("work/sub/.threadkeep/config.toml", "model = 'sub'");
    set_trust(&world.sources, true, None).unwrap();
    let config = world.load("model = 'ours'\nnetwork.deny = ['a.test']").unwrap();
    assert_eq!(config.model.as_deref(), Some("sub"));
    assert_eq!(json!(config.network.deny), json!(["a.test", "b.test"]));
    assert_eq!(config.providers["openai"].base_url, "https://api.openai.com/v1");
    assert!(config.warnings[0].contains("config.toml:2: `openai_base_url` has no effect in a project"));
    world.sources.overrides = vec!["model=flag".into()];
    assert_eq!(world.load("").unwrap().model.as_deref(), Some("flag"));
}

#[test]
fn a_file_that_may_hold_a_restriction_must_load() {
    let world = in_project("work");
    for text in ["sandbox_mode = read-only", "sandbox_mode = 'readonly'", "sandbox_mod = 'read-only'"] {
        world.write(FILE, text);
        assert!(world.tidy(world.load("").unwrap_err()).starts_with("work/.codex/config.toml:1:"), "{text}");
    }
}

#[test]
fn the_users_own_folder_is_no_project() {
    let world = in_project("user");
    world.write("user/.codex/config.toml", SERVER);
    assert_eq!(world.load("").unwrap().warnings, [""; 0]);
}

#[test]
fn a_server_that_cannot_be_used_is_named_in_the_projects_threads() {
    let world = in_project("work");
    world.write(FILE, format!("{SERVER}mcp_servers.a.url = 'YOUR_URL'"));
    set_trust(&world.sources, true, None).unwrap();
    assert!(has_server(&world));
    assert!(world.load("").unwrap().thread_warnings.concat().contains("`a` is off"));
}

#[test]
fn an_empty_dot_git_is_no_projects_root() {
    let world = World::new();
    fs::create_dir_all(world.path("tmp/.git")).unwrap();
    world.write("work/linked/.git", "gitdir: elsewhere");
    let root_of = |cwd: &str| folders_down_to(&world.path(cwd), &[".git".to_owned()])[0].to_owned();
    assert_eq!(root_of("work/a"), world.path("work"));
    assert_eq!(root_of("work/linked/a"), world.path("work/linked"));
    assert_ne!(root_of("tmp/a"), world.path("tmp"));
}
