//! Whole threads against each service's rules, and what happens to the cache when something changes.

use serde_json::{Value, json};
use threadkeep_scripted::{Part, Service, Step, Usage, assert_each_extends_the_last};

use crate::harness::World;
use crate::scene::{PNG, Scene, assert_has};

const OPENAI: &str = "kind = 'openai'";
const ANTHROPIC: &str = "kind = 'anthropic'\nwire_api = 'anthropic'";
const CHAT: &str = "wire_api = 'chat'";

/// Each service, its provider's keys, and one of its models.
const SERVICES: [(Service, &str, &str); 8] = [
    (Service::OpenAi, OPENAI, "gpt-6.2-sol"),
    (Service::Anthropic, ANTHROPIC, "claude-opus-5-6"),
    (Service::Gemini, CHAT, "gemini-4-argon"),
    (Service::OpenRouter, CHAT, "anthropic/claude-opus-5.6"),
    (Service::Vllm, CHAT, "Qwen/Qwen3.8-27B"),
    (Service::DeepSeek, CHAT, "deepseek-v4-pro"),
    (Service::Mistral, CHAT, "mistral-medium-latest"),
    (Service::OpenAi, "kind = 'openai'\nwire_api = 'chat'", "gpt-5.5"),
];

fn strict(service: Service, provider: &str, model: &str) -> Scene {
    let world = World::new();
    world.configure("", provider);
    world.model.strict(service);
    world.model.otherwise(Step::reply([Part::reasoning("hm", "SEALED"), Part::text("words ".repeat(100))]));
    Scene::start(world, json!({"model": model}))
}

/// A turn with reasoning, parallel calls of which one fails, a patch and an image.
fn work(scene: &mut Scene, file: &str) {
    scene.world.write("a.png", PNG);
    let look = Part::call("view_image", json!({"path": "a.png"}));
    scene.play([
        Step::reply([Part::reasoning("hm", "SEALED"), Part::text("So."), look, Part::shell("exit 3")]),
        Step::patch(format!("*** Add File: {file}\n+pear")),
    ]);
    assert_eq!(scene.world.read(file), "pear\n");
}

fn interrupt_a_command(scene: &mut Scene) {
    let turn = scene.begin([Step::shell("sleep 600")]);
    scene.editor.wait_for(|message| message["params"]["item"]["command"].to_string().contains("sleep 600"));
    scene.call("turn/interrupt", json!({"turnId": turn}));
    assert_eq!(scene.end()["status"], "interrupted");
}

#[test]
fn no_service_refuses_a_thread_with_calls_an_image_an_interrupt_a_restart_and_a_compaction() {
    for (service, provider, model) in SERVICES {
        let mut scene = strict(service, provider, model);
        work(&mut scene, "one");
        interrupt_a_command(&mut scene);
        scene.crash();
        scene.turn_with(json!({"sandboxPolicy": {"type": "dangerFullAccess"}}));
        work(&mut scene, "two");
        assert_each_extends_the_last(&scene.world.model.requests());
        assert_eq!(scene.compact()["status"], "completed");
        work(&mut scene, "three");
        assert_eq!((scene.world.model.refusals(), scene.warnings()), (vec![], String::new()), "{model}");
    }
}

#[test]
fn a_thread_moves_through_every_provider_with_its_history() {
    let mut scene = strict(Service::OpenAi, OPENAI, "gpt-6.2-sol");
    let url = scene.world.model.base_url();
    let tables = SERVICES.iter().enumerate();
    let tables =
        tables.map(|(n, (_, keys, _))| format!("[model_providers.p{n}]\nbase_url = '{url}'\n{keys}\n"));
    scene.world.configure("", &format!("{OPENAI}\n{}", tables.collect::<String>()));
    scene.say("FIRST WORDS");
    for (n, (service, _, model)) in SERVICES.into_iter().enumerate() {
        scene.world.model.strict(service);
        scene.call("thread/resume", json!({"modelProvider": format!("p{n}"), "model": model}));
        work(&mut scene, &format!("file{n}"));
        let request = scene.world.model.last_request();
        assert!(
            request.body()["model"] == model && request.contains("FIRST WORDS") && request.contains("file0")
        );
    }
    assert_eq!(scene.world.model.refusals(), [""; 0]);
}

#[test]
fn what_one_model_sealed_does_not_reach_another_at_the_same_provider() {
    let mut scene = Scene::new();
    scene.world.model.compact(Step::compacted("SEALED"));
    scene.play([Step::say("EARLY ".repeat(200))]);
    scene.say("two");
    scene.compact();
    scene.play([Step::reply([Part::reasoning("hm", "SEALED"), Part::text("so")])]);
    scene.turn_with(json!({"model": "another"}));
    let request = scene.world.model.last_request();
    assert!(request.contains("EARLY") && !request.contains("SEALED") && !request.contains("msg_"));
}

#[test]
fn a_new_effort_or_schema_is_appended_where_the_model_can_take_that() {
    let mut scene = strict(Service::OpenAi, OPENAI, "gpt-6.2-sol");
    let schema = json!({"type": "object"});
    scene.turn_with(json!({"effort": "low"}));
    scene.turn_with(json!({"effort": "high", "outputSchema": schema}));
    scene.crash();
    scene.say("in words again");
    let requests = scene.world.model.requests();
    assert_each_extends_the_last(&requests);
    assert!(
        requests.iter().all(|it| it.body()["reasoning"]["effort"] == "low" && it.body()["text"].is_null())
    );
    let updates = requests[2].input().iter().filter(|item| item["type"] == "configuration_update");
    let changes: Vec<_> =
        updates.map(|it| json!([it["reasoning"]["effort"], it["text"]["format"]["type"]])).collect();
    assert_eq!(changes, [json!(["high", "json_schema"]), json!([null, "text"])]);
    assert!(scene.prefix_breaks().is_empty());

    // The summary is asked behind the same prefix, and the next prefix begins with the effort in force.
    scene.compact();
    scene.say("on");
    let request = scene.world.model.last_request();
    assert!(request.body()["reasoning"]["effort"] == "high" && !request.contains("configuration_update"));
    assert_eq!(scene.world.model.refusals(), [""; 0]);
}

#[test]
fn a_server_that_refuses_an_update_gets_the_new_effort_with_a_warning() {
    let mut scene = strict(Service::OpenAi, OPENAI, "gpt-6.2-sol");
    scene.turn_with(json!({"effort": "low"}));
    scene.world.model.script([Step::error(400, "The 'configuration_update' item type is not supported.")]);
    scene.turn_with(json!({"effort": "high"}));
    assert_has(scene.warnings(), &["the server's rules changed"]);
    scene.crash();
    scene.say("three");
    let requests = scene.world.model.requests();
    assert_each_extends_the_last(&requests[2..]);
    assert!(
        requests[3].body()["reasoning"]["effort"] == "high" && !requests[3].contains("configuration_update")
    );
}

#[test]
fn whatever_shapes_the_encoding_is_logged_and_reported() {
    let mut scene = Scene::new();
    let input = json!([{"type": "localImage", "path": scene.world.write("a.png", PNG)}]);
    scene.turn_with(json!({"input": input}));
    let blind = "models.scripted.images = false";
    let mut causes = Vec::new();
    for (top, provider, params, cause) in [
        (blind, "", json!({}), "the model's abilities or the server's rules changed"),
        (blind, CHAT, json!({}), "the provider's wire_api changed"),
        (blind, CHAT, json!({"effort": "high"}), "the reasoning effort changed"),
        (blind, CHAT, json!({"outputSchema": {"type": "object"}}), "the output schema changed"),
        (
            "service_tier = 'flex'\nmodels.scripted.images = false",
            CHAT,
            json!({}),
            "the service tier changed",
        ),
    ] {
        scene.world.configure(top, provider);
        scene.crash();
        scene.turn_with(params);
        assert_eq!(scene.warnings(), format!("The prompt cache starts anew, because {cause}."));
        causes.push(cause);
    }
    let mut logged = scene.prefix_breaks();
    logged.sort();
    causes.sort();
    assert_eq!(logged, causes);
}

#[test]
fn settings_reach_the_request_and_cache_writes_are_counted() {
    let world = World::new();
    world.configure(
        "model_reasoning_effort = 'ultra'\nservice_tier = 'fast'\nmodel_verbosity = 'low'",
        OPENAI,
    );
    let mut scene = Scene::start(world, json!({"model": "gpt-6.2-sol"}));
    let step = || Step::say("so").usage(Usage { input: 900, cache_write: 700, ..Usage::default() });
    scene.play([step()]);
    scene.play([step()]);
    let request = scene.world.model.last_request();
    let sent = ["/reasoning/effort", "/service_tier", "/text/verbosity"]
        .map(|at| request.body().pointer(at).unwrap());
    assert_eq!(sent, ["max", "priority", "low"]);
    let usage = &scene.editor.params("thread/tokenUsage/updated")[1]["tokenUsage"];
    assert_eq!(
        [&usage["last"]["cacheWriteInputTokens"], &usage["total"]["cacheWriteInputTokens"]],
        [700, 1400]
    );
}

#[test]
fn a_turn_goes_on_while_the_reply_says_so_but_not_for_ever() {
    let mut scene = Scene::new();
    let end = json!({"type": "response.completed", "response": {"end_turn": false}});
    let unfinished = Step::unframed([Part::text("I will look."), Part::event(end)]);
    scene.play([unfinished.clone()]);
    assert_eq!(
        scene.world.model.last_request().texts().pop(),
        Some(("assistant", "I will look.".to_owned()))
    );
    scene.world.model.otherwise(unfinished);
    scene.begin([]);
    assert_has(scene.failure().to_string(), &["20 times in a row"]);
}

#[test]
fn an_answer_that_was_cut_short_can_be_continued_where_the_user_must_speak_last() {
    let mut scene = strict(Service::Anthropic, ANTHROPIC, "claude-opus-5-6");
    scene.begin([Step::reply([Part::text("as far as"), Part::CutShort("max_output_tokens".into())])]);
    scene.failure();
    scene.call("turn/continue", json!({}));
    scene.complete();
}

/// A message of images that differ only in their addresses.
fn showing(names: &[&str]) -> Value {
    let images =
        names.iter().map(|name| json!({"type": "image", "url": format!("https://images.invalid/{name}")}));
    json!({"input": images.collect::<Value>()})
}

#[test]
fn a_refused_image_costs_that_image_alone_and_not_the_cache() {
    for refusal in [Step::error(400, "The image is not valid."), Step::error(413, "Request Entity Too Large")]
    {
        let mut scene = Scene::new();
        let fine = Step::reply([Part::reasoning("hm", "SEALED"), Part::text("fine")]);
        let answer = move |is_bad| if is_bad { refusal.clone() } else { fine.clone() };
        scene.world.model.otherwise(Step::with(move |request| answer(request.contains("invalid/bad"))));
        scene.turn_with(showing(&["old"]));
        scene.turn_with(showing(&["first", "bad", "last"]));
        assert_has(scene.warnings(), &["An image was left out", "answered 4"]);
        assert!(scene.editor.items("contextCompaction").is_empty() && !scene.warnings().contains("cache"));
        let before = scene.world.model.requests();
        scene.crash();
        scene.say("again");
        let last = scene.world.model.last_request();
        assert!(
            ["invalid/old", "invalid/first", "invalid/last", "SEALED"].iter().all(|kept| last.contains(kept))
        );
        assert_each_extends_the_last(&[before[0].clone(), before[before.len() - 1].clone(), last]);
        assert_eq!(scene.world.model.requests().len(), before.len() + 1);
    }
}

#[test]
fn images_are_kept_when_leaving_them_out_does_not_help() {
    let mut scene = Scene::new();
    scene
        .world
        .model
        .script([Step::error(400, "No image, no anything."), Step::error(400, "No image, still.")]);
    scene.call("turn/start", showing(&["kept"]));
    scene.failure();
    scene.say("again");
    assert!(scene.world.model.last_request().contains("invalid/kept"));
}

#[test]
fn too_many_bytes_of_text_are_compacted_and_otherwise_named_as_the_cause() {
    let mut scene = Scene::new();
    let too_large = || Step::error(413, "Request Entity Too Large");
    scene.begin([too_large()]);
    assert_has(scene.failure().to_string(), &["413", "too many bytes"]);
    scene.play([Step::say("words ".repeat(500))]);
    scene.play([too_large()]);
    assert_eq!(scene.editor.items("contextCompaction").len(), 1);
}

#[test]
fn an_image_is_scaled_wherever_it_comes_from_and_stays_so_through_a_compaction() {
    // A GIF of one pixel on a screen of 4,000 by 2.
    const WIDE: &[u8] =
        b"GIF89a\xa0\x0f\x02\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    const WIDE_URL: &str = "data:image/gif;base64,R0lGODlhoA8CAIAAAAAAAP///ywAAAAAAQABAAACAkQBADs=";
    // The start of a PNG that is 2,000 pixels wide.
    const SCALED: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAB9AA";
    let mut scene = Scene::new();
    let count = |scene: &Scene| scene.world.model.last_request().body().to_string().matches(SCALED).count();
    let path = scene.world.write("a.gif", WIDE);
    scene
        .world
        .model
        .script([Step::call("view_image", json!({"path": "a.gif"})), Step::say("words ".repeat(5000))]);
    scene.turn_with(
        json!({"input": [{"type": "localImage", "path": path}, {"type": "image", "url": WIDE_URL}]}),
    );
    assert_eq!(count(&scene), 3);

    scene.world.model.compact(Step::with(|request| {
        let shown = request.input().iter().find(|item| item.to_string().contains(SCALED));
        Step::http(200, json!({"output": [shown, {"type": "compaction", "encrypted_content": "E"}]}))
    }));
    scene.say("two");
    scene.compact();
    scene.crash();
    scene.say("three");
    assert_eq!(count(&scene), 2);
}
