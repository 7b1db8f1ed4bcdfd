use serde_json::json;
use threadkeep_protocol::{AskForApproval, SandboxMode};

use crate::testing::{World, saved_on_windows};
use crate::{Config, ProviderKind, Tools, WebSearch, WireApi};

fn refusal(world: &World, settings: &str) -> String {
    world.tidy(world.load(settings).unwrap_err())
}

fn warnings(world: &World, settings: &str) -> String {
    world.tidy(world.load(settings).unwrap().warnings.join("\n"))
}

#[test]
fn no_file_at_all_gives_safe_defaults() {
    let world = World::new();
    let config = Config::load_with(&world.sources, None, &world.path("etc")).unwrap();
    assert_eq!(config.sandbox_mode, SandboxMode::WorkspaceWrite);
    assert_eq!(config.approval_policy(&world.path("work")), AskForApproval::OnRequest);
    assert_eq!((config.model_provider, config.warnings), (None, vec![]));
}

#[test]
fn each_layer_overrides_the_last() {
    let mut world = World::new();
    let model = |world: &World, settings| world.load(settings).unwrap().model.unwrap();
    world.write("work/.codex/config.toml", "model = 'repository'");
    world.write("etc/config.toml", "model = 'system'");
    assert_eq!(model(&world, ""), "system");
    world.write("user/.codex/config.toml", "model = 'codex'\nprofiles.p.model = 'profile'");
    assert_eq!(model(&world, ""), "codex");
    assert_eq!(model(&world, "model = 'ours'"), "ours");
    assert_eq!(model(&world, "model = 'ours'\nprofile = 'p'"), "profile");
    world.write("user/.codex/q.config.toml", "model = 'profile file'");
    world.sources.profile = Some("q".into());
    assert_eq!(model(&world, "profile = 'p'"), "profile file");
    world.sources.overrides = vec!["model=\"first\"".into(), "model = flag".into()];
    assert_eq!(model(&world, ""), "flag");
    world.sources.thread.insert("model".into(), json!(null));
    assert_eq!(model(&world, ""), "flag");
    world.sources.thread.insert("model".into(), json!("thread"));
    assert_eq!(model(&world, ""), "thread");
}

#[test]
fn tables_merge_across_layers_and_dotted_keys() {
    let mut world = World::new();
    world.write("user/.codex/config.toml", "[mcp_servers]\n'a.b'.command = 'x'\nc.command = 'x'");
    world.sources.overrides = vec![r#"mcp_servers."a.b"={required=true}"#.into()];
    world.sources.thread.insert("daemon.idle_exit_secs".into(), json!(1));
    let config = world.load("daemon.thread_idle_secs = 2\nmcp_servers.c.url = 'http://c/mcp'").unwrap();
    assert_eq!((config.daemon.idle_exit_secs, config.daemon.thread_idle_secs), (1, 2));
    assert!(config.mcp_servers["a.b"].required);
    assert_eq!([config.mcp_servers["a.b"].target(), config.mcp_servers["c"].target()], ["x", "http://c"]);
}

#[test]
fn paths_are_relative_to_what_sets_them() {
    let mut world = World::new();
    world.write("home/base.md", "BASE\r\n");
    world.sources.overrides = vec!["sandbox_workspace_write.writable_roots=['out']".into()];
    let config = world.load("model_instructions_file = 'base.md'\nsandbox_paths.hide = ['~/.x']").unwrap();
    assert_eq!(config.model_instructions().unwrap().unwrap(), "BASE");
    assert_eq!(config.sandbox_paths.hide, [world.path("user/.x")]);
    assert_eq!(config.sandbox_workspace_write.writable_roots, [world.path("work/out")]);
}

#[test]
fn a_file_saved_on_windows_loads() {
    for saved in saved_on_windows("developer_instructions = '''\na\nb'''\n") {
        assert_eq!(World::new().load(saved).unwrap().developer_instructions.unwrap(), "a\nb");
    }
}

#[test]
fn one_file_under_two_names_is_read_once() {
    let world = World::new();
    world.link("user/.codex/config.toml", "home/config.toml");
    assert_eq!(world.load("modle = 'x'").unwrap().warnings.len(), 1);
}

#[test]
fn a_misspelt_setting_names_its_file_line_and_likely_key() {
    let world = World::new();
    for (settings, line, key, hint) in [
        ("\n\naproval_policy = 'never'", 3, "aproval_policy", "; did you mean `approval_policy`?"),
        ("sandboxMode = 'danger-full-access'", 1, "sandboxMode", "; did you mean `sandbox_mode`?"),
        ("[mcp-servers.a]\ncommand = 'a'", 1, "mcp-servers", "; did you mean `mcp_servers`?"),
        ("[profiles.p]\nmodle = 'a'", 2, "profiles.p.modle", "; did you mean `model`?"),
        ("[daemon]\nidle_exit_sec = 1", 2, "daemon.idle_exit_sec", "; did you mean `idle_exit_secs`?"),
        ("[tui]\nmodel = 'a'", 2, "tui.model", "; move it above the first [table]"),
        ("colour = 1", 1, "colour", ""),
    ] {
        let expected = format!("home/config.toml:{line}: `{key}` is not a setting and has no effect{hint}");
        assert_eq!(warnings(&world, settings), expected);
    }
}

#[test]
fn a_slip_in_a_restriction_is_an_error() {
    let world = World::new();
    for (settings, end) in [
        ("sandbox_mod = 'read-only'", "did you mean `sandbox_mode`?"),
        ("[tui]\napproval_policy = 'untrusted'", "move it above the first [table]"),
        ("[sandbox_path]\nhide = ['~/a']", "did you mean `sandbox_paths`?"),
        ("[sandbox_workspace_write]\nexclude_slash_temp = true", "did you mean `exclude_slash_tmp`?"),
        ("[mcp_servers.a]\ncommand = 'a'\nenable = false", "did you mean `enabled`?"),
    ] {
        assert!(refusal(&world, settings).ends_with(end), "{settings}");
    }
    world.write("user/.codex/config.toml", "[projects.a]\napproval_policy = 'on-request'");
    assert_eq!(world.load("").unwrap().warnings.len(), 1);
}

#[test]
fn what_only_concerns_codex_is_named_once_to_each_client() {
    let world = World::new();
    world.write(
        "user/.codex/config.toml",
        "from_the_future = 2027-01-01\nmodle = 'a'\nmodel_providers.amazon-bedrock.aws.region = 'r'\ntui.theme = 'a'",
    );
    let config = world
        .load("[analytics]\nenabled = false\n[features]\nplugins = false\nhooks = true\napps = true")
        .unwrap();
    assert_eq!(config.warnings.len(), 1);
    assert_eq!(
        world.tidy(config.unused_news_for("editor").join("\n")),
        "user/.codex/config.toml: no effect in Threadkeep: `from_the_future`, \
         `model_providers.amazon-bedrock.aws.region`, `tui.theme`\n\
         home/config.toml: no effect in Threadkeep: `features.apps`"
    );
    assert_eq!(["editor", "terminal"].map(|client| config.unused_news_for(client).len()), [0, 2]);
}

#[test]
fn a_permission_profile_becomes_our_sandbox_or_a_stricter_one() {
    let world = World::new();
    let load = |top: &str, entries: &str| {
        let profiles = "[permissions.base]\nextends = ':workspace'\nnetwork.enabled = true\n\
            [permissions.p]\nextends = 'base'\nworkspace_roots.'~/lib' = true\nfilesystem.'~/tax/**' = 'deny'";
        let settings = format!(
            "{top}\ndefault_permissions = 'p'\n{profiles}\n[permissions.p.filesystem.':workspace_roots']\n{entries}"
        );
        world.load(settings).unwrap()
    };
    let config = load("", "'**/*.env' = 'deny'\n'.git/config' = 'read'");
    assert_eq!((config.sandbox_mode, &config.warnings[..]), (SandboxMode::WorkspaceWrite, &[][..]));
    assert_eq!(config.sandbox_paths.hide_matching, ["**/*.env", "~/tax"]);
    assert_eq!(config.sandbox_workspace_write.writable_roots, [world.path("user/lib")]);
    assert!(config.sandbox_workspace_write.network_access);

    let stricter = load("", "docs = 'read'");
    assert!(stricter.sandbox_mode == SandboxMode::ReadOnly && stricter.warnings[0].contains("`docs`"));
    let beside = load("sandbox_mode = 'workspace-write'", "");
    assert!(!beside.sandbox_workspace_write.network_access && beside.warnings[0].contains("no effect"));
    assert_eq!(beside.sandbox_paths.hide_matching, ["~/tax"]);
}

#[test]
fn what_of_a_profile_or_a_waiver_has_no_effect_is_named() {
    let world = World::new();
    let profile = |lines: &str| format!("default_permissions = 'p'\n[permissions.p]\n{lines}");
    let config = world.load(profile("filesystem = { '/' = 'read', ':workspace_roots' = 'write' }")).unwrap();
    assert_eq!((config.sandbox_mode, config.warnings.len()), (SandboxMode::WorkspaceWrite, 0));
    assert!(warnings(&world, &profile("filesystem.':root' = 'write'")).contains("read-only here"));

    let network =
        "extends = ':workspace'\nnetwork = { domains.'a.test' = 'allow', allow_local_binding = true }";
    let config = world.load(profile(network)).unwrap();
    assert!(config.warnings.concat().contains("`domains` has no effect"));
    assert!(config.unused.concat().ends_with(": `permissions.p.network.allow_local_binding`"));
    assert!(warnings(&world, "waived_restrictions = ['hooks']").contains("\"hooks\" has no effect"));
}

#[test]
fn errors_name_the_place_and_never_quote_a_key() {
    let mut world = World::new();
    for (settings, start) in [
        ("\nkey = sk-SECRET", "home/config.toml:2: this is not valid TOML"),
        ("\nsandbox_mode = 'readonly'", "home/config.toml:2: `sandbox_mode` is not valid: unknown variant"),
        (
            "[mcp_servers.a]\nenv = 'K=SECRET'",
            "home/config.toml:2: `mcp_servers.a.env` is not valid: expected a table",
        ),
        (
            "profile = 'p'\n[profiles.p]\nmodel = 1",
            "home/config.toml:3: `model` is not valid: expected a string",
        ),
        (
            "model_provider = 'x'",
            "home/config.toml:1: there is no model provider `x`; choose one of anthropic,",
        ),
        (
            "[model_providers.x]\nbase_url = 'localhost:1'",
            "home/config.toml:1: provider `x` needs a base_url",
        ),
        ("approved_commands = [[]]", "home/config.toml:1: an empty prefix would approve every command"),
        ("turn_token_budget = 0", "home/config.toml:1: `turn_token_budget` cannot be 0"),
        ("profile = 'p'", "there is no profile `p`"),
    ] {
        let error = refusal(&world, settings);
        assert!(error.starts_with(start) && !error.contains("SECRET"), "{error}");
    }
    assert!(refusal(&world, "[mcp_servers.a]\ncomand = 'x'").ends_with("did you mean `command`?"));
    world.sources.overrides = vec!["checkpoints.enabled=no".into()];
    assert_eq!(refusal(&world, ""), "-c: `checkpoints.enabled` is not valid: expected true or false");
}

#[test]
fn a_value_that_only_codex_can_use_costs_itself_unless_it_is_in_our_file() {
    for (line, named) in [
        ("model_auto_compact_token_limit = 0", "`model_auto_compact_token_limit`"),
        ("model_context_window = -1", "`model_context_window`"),
        ("models.default = 'a'", "`models`"),
        ("network = true", "`network`"),
        ("mcp_servers.a = { url = '${URL}', bearer_token_env_var = 'HIDDEN' }", "`a` is off"),
        ("model_providers.x = { base_url = 'YOUR_URL', env_key = 'HIDDEN' }", "provider `x`"),
    ] {
        let world = World::new();
        assert!(refusal(&world, line).starts_with("home/config.toml:1:"), "{line}");
        world.write("user/.codex/config.toml", line);
        let said = warnings(&world, "");
        assert!(said.starts_with("user/.codex/config.toml:1:") && said.contains(named), "{said}");
        let config = world.load("").unwrap();
        assert!(config.mcp_servers.values().all(|server| !server.enabled));
        assert_eq!(config.credential_variables().contains(&"HIDDEN"), line.contains("HIDDEN"));
    }
}

#[test]
fn a_value_that_restricts_or_is_needed_is_never_passed_over() {
    let world = World::new();
    let proxy = |action: &str| {
        format!("features.network_proxy = {{ enabled = true, domains.'https://a.test' = '{action}' }}")
    };
    assert!(warnings(&world, &proxy("allow")).contains("has no effect"));
    for line in [
        proxy("deny").as_str(),
        "network.deny = ['https://a.test']",
        "openai_base_url = 'proxy.test'",
        "model_providers.openai.base_url = 'proxy.test'",
        "model_provider = 'x'\nmodel_providers.x.base_url = 'a.test'",
        "mcp_servers.a = { url = 'a.test', required = true }",
    ] {
        world.write("user/.codex/config.toml", line);
        assert!(world.load("").is_err(), "{line}");
    }
}

#[test]
fn providers_are_built_in_overridden_or_recognised() {
    let config = World::new().load(
        r#"
        openai_base_url = "http://proxy/v1/"
        [model_providers]
        ollama = { base_url = "http://box:1/v1", request_max_retries = 5000 }
        azure.base_url = "https://me.openai.azure.com/openai/v1"
        local.base_url = "http://127.0.0.1:11434/v1"
        gateway = { base_url = "https://g.example/v1", wire_api = "chat" }
        "#,
    );
    let providers = config.unwrap().providers;
    assert_eq!(providers["openai"].base_url, "http://proxy/v1");
    assert_eq!(providers["openai"].env_key.as_deref(), Some("OPENAI_API_KEY"));
    let kinds = ["ollama", "azure", "local", "gateway"].map(|id| providers[id].kind);
    assert_eq!(
        kinds,
        [ProviderKind::Ollama, ProviderKind::Azure, ProviderKind::Ollama, ProviderKind::Unknown]
    );
    assert_eq!(providers["ollama"].request_max_retries, 100);
    let gateway = &providers["gateway"];
    assert_eq!((gateway.wire_api, gateway.web_search, &gateway.env_key), (WireApi::Chat, false, &None));
}

#[test]
fn restrictions_that_we_can_apply_are_applied() {
    let world = World::new();
    world.write("user/.codex/config.toml", "sandbox_mode = 'danger-full-access'\nweb_search = 'live'");
    let load = |settings| world.load(settings).unwrap();
    assert_eq!(load("default_permissions = ':read-only'").sandbox_mode, SandboxMode::ReadOnly);
    assert_eq!(load("tools.web_search = false").web_search, WebSearch::Disabled);
    assert_eq!(load("tools.web_search.allowed_domains = ['a']").web_search, WebSearch::Disabled);
    let off =
        load("features = { shell_tool = false, view_image = false }\ntools.update_plan.enabled = false");
    assert_eq!(off.tools, Tools { shell: false, view_image: false, update_plan: false, agents: true });
    assert!(!load("mcp_servers.a = { command = 'a', environment_id = 'far' }").mcp_servers["a"].enabled);
}

#[test]
fn hosts_come_from_our_keys_and_codexs_and_close_an_open_network() {
    let hosts = |text: &str| {
        let settings = format!("sandbox_workspace_write.network_access = true\n{text}");
        let config = World::new().load(&settings).unwrap();
        assert_eq!(config.warnings, [""; 0]);
        (config.sandbox_workspace_write.network_access, serde_json::to_string(&config.network).unwrap())
    };
    let lists =
        |allow: &str, deny: &str| format!(r#"{{"allow":[{allow}],"deny":[{deny}]}}"#).replace('\'', "\"");
    let domains = "domains = { 'a.test' = 'allow', 'b.test' = 'deny' }";
    let both = (false, lists("'a.test'", "'b.test'"));
    assert_eq!(hosts(&format!("[features.network_proxy]\nenabled = true\n{domains}")), both);
    let profile =
        "default_permissions = 'p'\nwaived_restrictions = ['permissions']\nfeatures.network_proxy = true";
    assert_eq!(hosts(&format!("{profile}\n[permissions.p.network]\n{domains}")), both);
    let limited = hosts(&format!("[features.network_proxy]\nenabled = true\nmode = 'limited'\n{domains}"));
    assert_eq!(limited, (false, lists("", "'b.test'")));
    assert_eq!(hosts(&format!("[features.network_proxy]\n{domains}")), (true, lists("", "")));
    assert_eq!(hosts("network.deny = ['b.test']"), (false, lists("'*'", "'b.test'")));
}

#[test]
fn an_untrusted_project_asks_first() {
    let world = World::new();
    let project = |path, trust| format!("[projects.{:?}]\ntrust_level = '{trust}'\n", world.path(path));
    let config = world.load(project("work", "untrusted") + &project("work/mine", "trusted")).unwrap();
    let policies =
        ["work/src", "work/mine/src", "workshop"].map(|path| config.approval_policy(&world.path(path)));
    assert_eq!(policies, [AskForApproval::Untrusted, AskForApproval::OnRequest, AskForApproval::OnRequest]);
}

#[test]
fn other_restrictions_are_refused_until_waived() {
    for (name, file, content) in [
        ("permissions", "user/.codex/config.toml", "default_permissions = 'locked'"),
        (
            "permissions",
            "user/.codex/config.toml",
            "default_permissions = 'p'\npermissions.p.filesystem.':minimal' = 'read'",
        ),
        ("rollout_budget", "user/.codex/config.toml", "features.rollout_budget.enabled = true"),
        ("requirements", "etc/requirements.toml", "allowed_sandbox_modes = ['read-only']"),
    ] {
        let world = World::new();
        world.write(file, content);
        let error = refusal(&world, "");
        assert!(error.starts_with(file) && error.contains(&format!("add \"{name}\" to waived_")), "{error}");
        assert_eq!(warnings(&world, &format!("waived_restrictions = ['{name}']")), "");
    }
}

#[test]
fn mcp_tools_need_approval_unless_read_only_or_allowed() {
    let config = World::new().load(
        "[mcp_servers.a]\ncommand = 'a'\nenabled_tools = ['on', 'off']\ndisabled_tools = ['off']\n\
         tools = { ask.approval_mode = 'prompt', free.approval_mode = 'approve' }",
    );
    let server = &config.unwrap().mcp_servers["a"];
    assert_eq!(["on", "off", "other"].map(|tool| server.offers(tool)), [true, false, false]);
    let calls = [("on", true), ("on", false), ("ask", true), ("free", false)];
    assert_eq!(
        calls.map(|(tool, read_only)| server.needs_approval(tool, read_only)),
        [false, true, true, false]
    );
}

#[test]
fn each_hosted_provider_finds_its_usual_key() {
    for (variable, id, wire_api) in [
        ("OPENAI_API_KEY", "openai", WireApi::Responses),
        ("ANTHROPIC_API_KEY", "anthropic", WireApi::Anthropic),
        ("ANTHROPIC_AUTH_TOKEN", "anthropic", WireApi::Anthropic),
        ("GEMINI_API_KEY", "gemini", WireApi::Chat),
        ("GOOGLE_API_KEY", "gemini", WireApi::Chat),
        ("OPENROUTER_API_KEY", "openrouter", WireApi::Chat),
    ] {
        let mut world = World::new();
        world.sources.env =
            [(variable, "key"), ("ANTHROPIC_BASE_URL", "http://gateway/")].into_iter().collect();
        let config = world.load("").unwrap();
        let with_key: Vec<_> =
            config.providers.values().filter(|one| one.api_key(&config.env).is_some()).collect();
        assert_eq!((with_key.len(), with_key[0].id.as_str(), with_key[0].wire_api), (1, id, wire_api));
        assert!(config.model_info(with_key[0].default_model().unwrap()).list_price.is_some());
        assert_eq!(config.providers["anthropic"].base_url, "http://gateway");
    }
}
