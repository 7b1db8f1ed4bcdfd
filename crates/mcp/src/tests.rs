use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;
use threadkeep_config::{Config, Sources};
use threadkeep_protocol::{McpServerConnectionStatus, McpServerElicitationRequestParams};
use threadkeep_store::Store;

use super::fixture::Fixture;
use super::*;

const REQUIRED: &str = "required = true\n";

struct World {
    root: tempfile::TempDir,
    cwd: PathBuf,
    config: Config,
    pool: McpPool,
}

impl World {
    fn new(settings: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let pool = McpPool::new(Store::in_memory().unwrap());
        let mut world = Self { cwd: PathBuf::new(), root, config: Config::default(), pool };
        world.enter("one");
        world.configure(settings);
        world
    }

    fn enter(&mut self, folder: &str) {
        self.cwd = self.root.path().join(folder);
        std::fs::create_dir(&self.cwd).unwrap();
    }

    fn configure(&mut self, settings: &str) {
        std::fs::write(self.root.path().join("config.toml"), settings).unwrap();
        let env = [("PATH", std::env::var("PATH").unwrap()), ("API_KEY", "sk-0123456789".to_owned())];
        let sources =
            Sources { home: self.root.path().into(), env: env.into_iter().collect(), ..Sources::default() };
        self.config = Config::load(sources).unwrap();
    }

    fn scope<'a>(&'a self, thread: &'a str) -> Scope<'a> {
        Scope { config: &self.config, cwd: &self.cwd, thread: Some(thread) }
    }

    async fn tools(&self, thread: &str) -> (String, String) {
        let found = sendable(self.pool.tools(self.scope(thread))).await.unwrap();
        (found.tools.iter().map(|tool| &*tool.name).collect::<Vec<_>>().join(" "), found.warnings.join("\n"))
    }

    async fn call(&self, tool: &str) -> McpOutput {
        sendable(self.pool.call(self.scope("t"), "f", tool, json!({"n": 1}), ASK_NOBODY)).await
    }
}

/// The daemon awaits these in spawned tasks.
fn sendable<F: Future + Send>(future: F) -> F {
    future
}

#[tokio::test]
async fn tools_are_paged_sorted_and_called_on_both_transports() {
    let fixture = Fixture::start().await;
    for transport in [fixture.stdio(), fixture.http()] {
        let world = World::new(&(transport + REQUIRED));
        assert_eq!(world.tools("t").await, ("mcp__f__echo mcp__f__write".into(), String::new()));
        let output = world.call("echo").await;
        assert_eq!((output.text.as_str(), output.is_error), (r#"{"n":1}"#, false));
        assert!(world.call("fail").await.is_error);
    }
}

#[tokio::test]
async fn threads_share_a_process_unless_folder_environment_or_settings_say_otherwise() {
    let fixture = Fixture::start().await;
    let settings = fixture.stdio() + REQUIRED;
    let mut world = World::new(&settings);
    tokio::join!(world.tools("a"), world.tools("b"));
    world.enter("two");
    world.tools("c").await;
    world.configure(&format!("{settings}env.GIVEN = '+'\nenv_vars = ['API_KEY']"));
    world.tools("d").await;
    world.configure(&format!("{settings}shared = false"));
    for thread in ["e", "f", "f"] {
        world.tools(thread).await;
    }
    assert_eq!(
        fixture.seen("start"),
        ["start one", "start two", "start two+sk-0123456789", "start two", "start two"]
    );
}

#[tokio::test]
async fn a_server_and_its_children_end_with_the_last_thread_that_uses_it() {
    let fixture = Fixture::start().await;
    let mut world = World::new(&(fixture.stdio() + REQUIRED));
    for thread in ["a", "t"] {
        world.tools(thread).await;
    }
    world.pool.release("a");
    assert!(!world.call("echo").await.is_error);
    world.pool.release("t");
    fixture.until("end", 1).await;
    assert_eq!(fixture.seen("start").len(), 1);

    world.tools("t").await;
    world.configure("");
    world.pool.warm(world.scope("t"));
    fixture.until("end", 2).await;
}

#[tokio::test]
async fn a_slow_optional_server_is_not_waited_for_and_its_list_is_remembered() {
    let fixture = Fixture::start().await;
    let mut world = World::new(&format!("mcp_optional_startup_grace_ms = 0\n{}", fixture.stdio()));
    fixture.held.send_replace(true);
    let (tools, warning) = world.tools("t").await;
    assert!(tools.is_empty() && warning.contains("`f` is still starting"));
    fixture.held.send_replace(false);
    assert!(!world.call("echo").await.is_error);

    // Writes are committed in order, so this waits for the list.
    world.pool.store.remember("barrier", b"", None).await.unwrap();
    world.pool = McpPool::new(world.pool.store.clone());
    world.enter("two");
    fixture.held.send_replace(true);
    assert_eq!(world.tools("t").await, ("mcp__f__echo mcp__f__write".into(), String::new()));
}

#[tokio::test]
async fn a_call_that_may_have_run_is_not_sent_again_and_a_dead_server_restarts() {
    let fixture = Fixture::start().await;
    for (round, transport) in [fixture.stdio(), fixture.http()].iter().enumerate() {
        let world = World::new(transport);
        let output = world.call("quit").await;
        assert!(output.is_error && output.text.ends_with("may or may not have run."), "{}", output.text);
        assert!(!world.call("echo").await.is_error);
        assert_eq!(fixture.seen("call quit").len(), round + 1);
    }
}

#[tokio::test]
async fn a_dropped_or_overdue_call_is_cancelled_at_the_server() {
    let fixture = Fixture::start().await;
    let mut world = World::new(&fixture.stdio());
    tokio::select! {
        output = world.call("hang") => panic!("{output:?}"),
        () = fixture.until("call hang", 1) => {}
    }
    fixture.until("notifications/cancelled", 1).await;
    world.configure(&(fixture.stdio() + "tool_timeout_sec = 0.05"));
    assert!(world.call("hang").await.text.contains("no answer in 50ms"));
    fixture.until("notifications/cancelled", 2).await;
}

#[tokio::test]
async fn a_failure_to_start_says_why_and_gives_away_no_key() {
    for (settings, why) in [
        ("command = 'no-such-program'", "cannot run no-such-program"),
        (
            "command = 'sh'\nargs = ['-c', 'echo bad $API_KEY >&2']\nenv_vars = ['API_KEY']",
            "It printed: bad <redacted>",
        ),
        ("command = 'sleep'\nargs = ['600']\nstartup_timeout_ms = 50", "raise startup_timeout_sec"),
        ("url = 'http://localhost/'\nbearer_token_env_var = 'UNSET'", "UNSET, is not set"),
    ] {
        let mut world =
            World::new(&format!("mcp_optional_startup_grace_ms = 600000\n[mcp_servers.f]\n{settings}"));
        let (_, warning) = world.tools("t").await;
        assert!(warning.contains(why), "{warning}");
        world.configure(&format!("[mcp_servers.f]\n{REQUIRED}{settings}"));
        assert!(world.pool.tools(world.scope("t")).await.unwrap_err().to_string().contains(why));
        assert!(world.call("echo").await.text.contains(why));
    }
}

#[tokio::test]
async fn a_tool_that_is_turned_off_is_neither_listed_nor_called() {
    let fixture = Fixture::start().await;
    let world = World::new(&(fixture.stdio() + REQUIRED + "disabled_tools = ['write']"));
    assert_eq!(world.tools("t").await.0, "mcp__f__echo");
    assert!(world.call("write").await.is_error);
    assert_eq!(fixture.seen("call"), [""; 0]);
}

#[tokio::test]
async fn a_changed_list_is_read_again_and_read_only_is_not_taken_from_an_old_one() {
    let fixture = Fixture::start().await;
    let world = World::new(&(fixture.stdio() + REQUIRED));
    let listed = world.pool.tools(world.scope("t")).await.unwrap().tools;
    let allowed = |tool: &McpTool| world.pool.is_allowed(world.scope("t"), "f", &tool.tool, tool.read_only);
    assert_eq!([allowed(&listed[0]), allowed(&listed[1])], [true, false]);
    world.call("grow").await;
    // One more round trip, by which the notification has been handled.
    world.call("echo").await;
    assert_eq!(world.tools("t").await.0, "mcp__f__echo mcp__f__late mcp__f__write");
    assert!(!allowed(&listed[0]));
}

#[tokio::test]
async fn a_reload_starts_each_server_once_more() {
    let fixture = Fixture::start().await;
    let world = World::new(&(fixture.stdio() + REQUIRED));
    tokio::join!(world.tools("a"), world.tools("b"));
    sendable(world.pool.reload()).await;
    fixture.until("end", 1).await;
    world.tools("a").await;
    assert_eq!(fixture.seen("start").len(), 2);
}

#[tokio::test]
async fn status_covers_every_server_and_leaves_none_running() {
    use McpServerConnectionStatus::{Connected, Disabled, Failed};
    let fixture = Fixture::start().await;
    let world = World::new(&(fixture.stdio() + "[mcp_servers]\ng.command = 'false'\nh.enabled = false"));
    let status = sendable(world.pool.status(Scope { thread: None, ..world.scope("") }, true)).await;
    let summary: Vec<_> =
        status.iter().map(|s| (s.runtime_status.unwrap(), s.tools.len(), s.tools_error.is_some())).collect();
    assert_eq!(summary, [(Connected, 2, false), (Failed, 0, true), (Disabled, 0, false)]);
    fixture.until("end", 1).await;
}

#[tokio::test]
async fn http_sends_its_headers_and_renews_an_expired_session() {
    let fixture = Fixture::start().await;
    let world =
        World::new(&(fixture.http() + "bearer_token_env_var = 'API_KEY'\nhttp_headers.X-Team = 'blue'"));
    assert!(!world.call("echo").await.is_error);
    fixture.session.fetch_add(1, SeqCst);
    assert!(!world.call("write").await.is_error);
    assert_eq!(fixture.seen("call write").len(), 1);
    assert_eq!(fixture.seen("authorization")[0], "authorization: Bearer sk-0123456789");
    assert_eq!(fixture.seen("x-team")[0], "x-team: blue");
}

#[tokio::test]
async fn a_server_that_asks_without_reading_is_disconnected_and_starts_again() {
    let fixture = Fixture::start().await;
    for (round, transport) in [fixture.stdio(), fixture.http()].iter().enumerate() {
        let world = World::new(transport);
        let output = world.call("flood").await;
        assert!(output.is_error && output.text.contains("without reading the answers"), "{}", output.text);
        assert!(!world.call("echo").await.is_error);
        drop(world);
        fixture.until("end", 2 + round).await;
    }
}

#[tokio::test]
async fn a_burst_of_requests_from_a_server_that_reads_is_answered() {
    let fixture = Fixture::start().await;
    let world = World::new(&fixture.stdio());
    assert!(!world.call("ask").await.is_error);
    fixture.until("answered 999", 1).await;
}

#[tokio::test]
async fn a_result_with_half_a_character_arrives_without_it() {
    let fixture = Fixture::start().await;
    // It is long enough for a read to end inside an escape.
    let text = "<low>a<high><low>b<high> ".repeat(2000);
    for transport in [fixture.stdio(), fixture.http()] {
        let world = World::new(&transport);
        let output = world.pool.call(world.scope("t"), "f", "stream", json!([text]), ASK_NOBODY).await;
        assert_eq!(output.text, json!(["a🦀b ".repeat(2000)]).to_string());
    }
}

#[tokio::test]
async fn over_http_a_question_goes_to_the_thread_whose_call_it_belongs_to() {
    async fn questions_of(world: &World, thread: &str) -> Vec<String> {
        let asked = parking_lot::Mutex::new(Vec::new());
        let ask = |question: McpServerElicitationRequestParams| {
            asked.lock().push(question.message.clone());
            ASK_NOBODY(question)
        };
        let output =
            world.pool.call(world.scope(thread), "f", "stream", json!({"question": thread}), &ask).await;
        assert!(!output.is_error, "{}", output.text);
        asked.into_inner()
    }
    let fixture = Fixture::start().await;
    let world = World::new(&fixture.http());
    let (first, second) = tokio::join!(questions_of(&world, "a"), questions_of(&world, "b"));
    assert_eq!([first, second], [["a"], ["b"]]);
}
