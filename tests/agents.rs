//! Sub-agents: spawning, mail, rights, limits, and what a crash, an interrupt or an undo does to a tree.

mod crashes;
mod ps;
mod rights;
mod tree;
mod worktrees;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Part, Request, Step, assert_each_extends_the_last};

use crate::harness::{Ran, World, eventually, items_of, message, words};
use crate::scene::{Scene, assert_has, list, text};

pub const ROOT: &str = "/root";

/// The path of the agent that made a request.
pub fn agent_of(request: &Request) -> String {
    let said = request.all_text();
    let Some((before, _)) = said.rsplit_once(", a sub-agent of ") else { return ROOT.to_owned() };
    before.rsplit(' ').next().unwrap().to_owned()
}

/// Gives each agent its own steps. One that has run out says "done".
pub fn cast<const N: usize>(world: &World, agents: [(&str, Vec<Step>); N]) {
    let scripts = agents.map(|(path, steps)| (path.to_owned(), VecDeque::from(steps)));
    let scripts = Mutex::new(HashMap::from(scripts));
    world.model.otherwise(Step::with(move |request| {
        let step = scripts.lock().unwrap().get_mut(&agent_of(request)).and_then(VecDeque::pop_front);
        step.unwrap_or_else(|| Step::say("done"))
    }));
}

fn requests_of(world: &World, path: &str) -> Vec<Arc<Request>> {
    world.model.requests().into_iter().filter(|request| agent_of(request) == path).collect()
}

fn last_of(world: &World, path: &str) -> Arc<Request> {
    requests_of(world, path).pop().unwrap()
}

fn await_requests(world: &World, path: &str, count: usize) {
    eventually("an agent has made its request", || requests_of(world, path).len() >= count);
}

fn spawn_with(name: &str, mut arguments: Value) -> Part {
    arguments["task_name"] = json!(name);
    arguments["message"] = json!(format!("TASK {name}"));
    Part::call("spawn_agent", arguments)
}

pub fn spawn(name: &str) -> Step {
    Step::reply([spawn_with(name, json!({"fork_turns": "none"}))])
}

pub fn wait() -> Step {
    Step::call("wait_agent", json!({}))
}

fn tell(tool: &str, target: &str, words: &str) -> Step {
    Step::call(tool, json!({"target": target, "message": words}))
}

/// `step`, once the gate has opened.
fn after(gate: &Gate, step: Step) -> Step {
    let (gate, step) = (gate.clone(), Mutex::new(Some(step)));
    Step::with(move |_| {
        gate.wait();
        step.lock().unwrap().take().unwrap()
    })
}

/// A reply that begins and never ends.
fn hang() -> Step {
    Step::reply([Part::wait(&Gate::new())])
}

fn undo(scene: &mut Scene, turn: &str) {
    let result = scene.call("thread/revert", json!({"beforeTurnId": turn, "restoreFiles": true}));
    assert_eq!(result["conflicts"], json!([]));
}

impl Scene {
    fn go(&mut self) -> String {
        self.editor.begin(&self.thread, "go")
    }

    fn children(&mut self) -> Vec<Value> {
        let params = json!({"parentThreadId": self.thread, "sortDirection": "asc"});
        list(&self.editor.call("thread/list", params)["data"]).to_vec()
    }

    fn child(&mut self) -> String {
        text(&self.children()[0]["id"]).to_owned()
    }

    /// The next turn of this thread to end.
    fn end_of(&mut self, thread: &str) -> Value {
        let ends =
            |event: &Value| event["method"] == "turn/completed" && event["params"]["threadId"] == thread;
        self.editor.wait_for(ends)["params"]["turn"].take()
    }

    /// The status of the root's next turn to end.
    fn root_ends(&mut self) -> Value {
        self.end_of(&self.thread.clone())["status"].take()
    }

    /// Waits for the root's turns until one has read these words.
    fn until_root_reads(&mut self, words: &str) {
        loop {
            assert_eq!(self.root_ends(), "completed");
            if last_of(&self.world, ROOT).contains(words) {
                return;
            }
        }
    }
}

#[test]
fn a_child_is_a_thread_that_reports_to_its_parent() {
    let mut scene = Scene::new();
    cast(&scene.world, [(ROOT, vec![spawn("a"), wait()]), ("/root/a", vec![Step::say("ANSWER")])]);
    scene.say("PRIVATE");
    let (parent, child) = (scene.thread.clone(), scene.child());

    let first = &requests_of(&scene.world, "/root/a")[0];
    assert!(first.contains("TASK a") && !first.contains("PRIVATE"));
    assert_eq!(last_of(&scene.world, ROOT).all_text().matches("ANSWER").count(), 1);
    assert_each_extends_the_last(&requests_of(&scene.world, ROOT));

    let stored = scene.editor.stored(&child);
    assert_eq!(words(items_of(&stored)), ["TASK a", "ANSWER"]);
    let origin = json!({
        "parent_thread_id": parent, "depth": 1, "agent_path": "/root/a", "agent_nickname": "a", "agent_role": null,
    });
    assert_eq!(stored["source"], json!({"subAgent": {"thread_spawn": origin}}));
    assert_eq!([&stored["parentThreadId"], &stored["sessionId"]], [&parent; 2]);
    assert_eq!(
        (&stored["threadSource"], &stored["canAcceptDirectInput"]),
        (&json!("subagent"), &json!(false))
    );
    scene.editor.assert_refused("turn/start", message(&child, "hello"), "from its parent");

    let activity = scene.editor.items("subAgentActivity");
    assert_eq!(activity.iter().map(|item| text(&item["kind"])).collect::<Vec<_>>(), ["started", "completed"]);
    assert!(activity.iter().all(|item| item["agentThreadId"] == child && item["agentPath"] == "/root/a"));
    assert!(scene.editor.params("turn/completed").iter().any(|params| params["threadId"] == child));
    assert_eq!(scene.editor.params("thread/started").len(), 1);

    let mut listed = |params| list(&scene.editor.call("thread/list", params)["data"]).len();
    assert_eq!(listed(json!({})), 1);
    assert_eq!(listed(json!({"sourceKinds": ["subAgent"]})), 1);
    assert_eq!(listed(json!({"ancestorThreadId": parent})), 1);
    assert_eq!(listed(json!({"parentThreadId": child})), 0);
}

#[test]
fn a_child_that_forks_extends_its_parents_request() {
    let mut scene = Scene::new();
    scene.say("earlier");
    let both = Step::reply([spawn_with("a", json!({})), spawn_with("b", json!({"agent_type": "explorer"}))]);
    cast(&scene.world, [(ROOT, vec![both, wait()])]);
    scene.go();
    for path in ["/root/a", "/root/b"] {
        await_requests(&scene.world, path, 1);
        let (parents, childs) = (requests_of(&scene.world, ROOT)[1].clone(), last_of(&scene.world, path));
        assert_eq!(parents.body()["prompt_cache_key"], childs.body()["prompt_cache_key"]);
        assert_each_extends_the_last(&[parents, childs]);
    }
    assert_eq!(scene.prefix_breaks(), [""; 0]);
}

#[test]
fn a_finished_child_wakes_an_idle_parent_with_no_client() {
    let (mut scene, gate) = (Scene::new(), Gate::new());
    cast(&scene.world, [(ROOT, vec![spawn("a")]), ("/root/a", vec![after(&gate, Step::say("ANSWER"))])]);
    scene.say("go");
    assert_has(text(&scene.call("thread/read", json!({}))["thread"]["waiting"]["message"]), &["/root/a"]);
    scene.call("thread/unsubscribe", json!({}));
    gate.open();
    await_requests(&scene.world, ROOT, 3);
    assert!(last_of(&scene.world, ROOT).contains("ANSWER"));
}

#[test]
fn exec_prints_the_answer_that_follows_its_childrens() {
    let (world, gate) = (World::new(), Gate::new());
    let parent = vec![spawn("a"), Step::say("I will wait."), Step::say("ALL DONE")];
    cast(&world, [(ROOT, parent), ("/root/a", vec![after(&gate, Step::say("ANSWER"))])]);
    let exec = Ran::start(world.command(&["exec", "go"]));
    await_requests(&world, ROOT, 2);
    gate.open();
    let ran = Ran::finish(exec);
    assert_eq!((ran.code, ran.stdout.trim()), (Some(0), "ALL DONE"), "{ran:?}");
}

#[test]
fn messages_go_both_ways_and_only_a_task_starts_a_turn() {
    let (mut scene, gate) = (Scene::new(), Gate::new());
    let child =
        vec![tell("send_message", ROOT, "HALFWAY"), after(&gate, Step::say("FIRST")), Step::say("SECOND")];
    cast(&scene.world, [(ROOT, vec![spawn("a"), wait()]), ("/root/a", child)]);
    scene.go();
    eventually("the message has come", || {
        requests_of(&scene.world, ROOT).iter().any(|it| it.contains("HALFWAY"))
    });
    gate.open();
    scene.until_root_reads("FIRST");

    cast(
        &scene.world,
        [(ROOT, vec![tell("send_message", "a", "NOTE"), Step::call("list_agents", json!({}))])],
    );
    scene.say("go");
    assert_has(scene.last_output(), &[r#""agent_name":"/root/a","agent_status":"completed""#]);
    assert_eq!(requests_of(&scene.world, "/root/a").len(), 2);

    let parent = vec![tell("followup_task", "/root/a", "MORE"), wait()];
    cast(&scene.world, [(ROOT, parent), ("/root/a", vec![Step::say("SECOND")])]);
    scene.say("go");
    assert_has(last_of(&scene.world, "/root/a").all_text(), &["FIRST", "NOTE", "MORE"]);
    assert!(last_of(&scene.world, ROOT).contains("SECOND"));
}

#[test]
fn a_wait_ends_with_its_time_or_the_users_message_and_a_child_can_be_interrupted() {
    let mut scene = Scene::new();
    let short = Step::call("wait_agent", json!({"timeout_ms": 1}));
    let parent =
        vec![spawn("a"), short, wait(), Step::call("interrupt_agent", json!({"target": "a"})), wait()];
    cast(&scene.world, [(ROOT, parent), ("/root/a", vec![hang()])]);
    scene.go();
    for _ in 0..2 {
        let is_wait =
            |event: &Value| event["method"] == "item/started" && event["params"]["item"]["tool"] == "wait";
        scene.editor.wait_for(is_wait);
    }
    scene.go();
    assert_eq!(scene.root_ends(), "completed");
    let outputs = last_of(&scene.world, ROOT).outputs();
    let expected =
        [r#""timed_out":true"#, "A message follows", r#""previous_status":"running""#, "No agent is"];
    outputs[1..].iter().zip(expected).for_each(|(output, words)| assert_has(output, &[words]));
    let child = scene.child();
    assert_eq!(scene.end_of(&child)["status"], "interrupted");
    assert_eq!(scene.editor.items("collabAgentToolCall")[0]["agentsStates"][&child]["status"], "running");
}

#[test]
fn a_childs_failure_and_a_mistaken_call_are_told_to_the_model() {
    let mut scene = Scene::new();
    let mistakes = Step::reply([
        spawn_with("a", json!({})),
        spawn_with("b/c", json!({})),
        spawn_with("d", json!({"agent_type": "poet"})),
        Part::call("send_message", json!({"target": "nobody", "message": "hello"})),
        Part::call("followup_task", json!({"target": ROOT, "message": "hello"})),
    ]);
    cast(
        &scene.world,
        [(ROOT, vec![spawn("a"), mistakes, wait()]), ("/root/a", vec![Step::error(400, "BROKEN")])],
    );
    scene.say("go");
    let last = last_of(&scene.world, ROOT);
    let expected =
        ["an agent named a", "`task_name`", "default, explorer, worker", "/root, /root/a", "no agent"];
    last.outputs()[1..].iter().zip(expected).for_each(|(output, words)| assert_has(output, &[words]));
    assert_has(last.all_text(), &["<agent_failure from=\"/root/a\">", "BROKEN"]);
    assert_eq!(scene.children().len(), 1);
}

#[test]
fn a_childs_plan_is_part_of_its_answer() {
    let mut scene = Scene::new();
    let answer = Step::say("WORDS\n<proposed_plan>\nSTEPS\n</proposed_plan>");
    cast(&scene.world, [(ROOT, vec![spawn("a"), wait()]), ("/root/a", vec![answer])]);
    let mode = json!({"mode": "plan", "settings": {"model": "scripted"}});
    scene.call("thread/settings/update", json!({"collaborationMode": mode}));
    scene.say("go");
    assert_has(last_of(&scene.world, ROOT).all_text(), &["WORDS", "STEPS"]);
}

#[test]
fn the_tools_can_be_switched_off() {
    for (top, rest) in [("", "[agents]\nenabled = false"), ("features.multi_agent = false", "")] {
        let mut scene = Scene::configured(top, rest);
        assert_has(scene.result_of(spawn("a")), &["switched off"]);
        assert!(!scene.world.model.last_request().tools().iter().any(|name| name.contains("agent")));
    }
}
