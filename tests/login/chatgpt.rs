//! Sign in with ChatGPT, against an authorization server of our own.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Arc;

use serde_json::{Value, json};
use threadkeep_scripted::{Gate, Step};

use super::Newcomer;
use super::issuer::{EMAIL, browse, connect, query};
use crate::harness::{Client, Ran, eventually};

/// The id of a new sign-in, and the address to open.
fn begin(editor: &mut Client) -> (Value, String) {
    let mut started = editor.call("account/login/start", json!({"type": "chatgpt"}));
    (started["loginId"].take(), started["authUrl"].as_str().unwrap().to_owned())
}

fn outcome(editor: &mut Client) -> Value {
    editor.wait("account/login/completed")["params"].take()
}

/// An editor that has signed in, with a first token that lasts `lifetime` seconds, and a thread.
fn signed_in(new: &Newcomer, lifetime: i64) -> (Client, String) {
    let mut editor = new.editor_with(&[("OPENAI_API_KEY", "billed-key")]);
    new.issuer.state().lifetime = lifetime;
    browse(&new.issuer.approve(&begin(&mut editor).1));
    assert_eq!(outcome(&mut editor)["success"], true);
    new.issuer.state().lifetime = 3600;
    let thread = editor.thread(json!({}));
    (editor, thread)
}

#[test]
fn a_browser_signs_in_and_signing_out_revokes_the_tokens() {
    let new = Newcomer::new();
    let mut editor = new.editor_with(&[("OPENAI_API_KEY", "billed-key")]);
    let (id, url) = begin(&mut editor);
    let back = new.issuer.approve(&url);
    let _idle = connect(&back).unwrap();
    assert!(browse(&back.replace("state=", "state=x")).starts_with("HTTP/1.1 400"));
    assert!(browse(&back.replace("auth/callback", "favicon.ico")).starts_with("HTTP/1.1 404"));
    assert!(browse(&back).contains("Threadkeep is signed in"));
    assert_eq!(outcome(&mut editor), json!({"loginId": id, "success": true, "error": null}));
    assert_eq!(editor.wait("account/updated")["params"], json!({"authMode": "chatgpt", "planType": "plus"}));
    let account = editor.call("account/read", json!({}))["account"].take();
    assert_eq!(account, json!({"type": "chatgpt", "email": EMAIL, "planType": "plus"}));
    assert_eq!(editor.call("account/login/cancel", json!({"loginId": id}))["status"], "notFound");

    let thread = editor.thread(json!({}));
    editor.turn(&thread, "go");
    assert_eq!(new.bearer(), "access-token-1");
    for secret in ["access-token-", "refresh-token-"] {
        assert_eq!(new.files_with(secret), ["credentials.json"]);
        assert!(!json!(editor.seen).to_string().contains(secret));
    }

    assert_eq!(editor.call("account/logout", json!(null))["warning"], Value::Null);
    assert_eq!(new.issuer.state().revoked, ["refresh-token-1"]);
    assert_eq!(new.files_with("-token-"), [""; 0]);
    assert_eq!(query(&begin(&mut editor).1)["ext_agent_host_id"], query(&url)["ext_agent_host_id"]);
}

#[test]
fn a_plans_token_goes_to_no_other_address() {
    let new = Newcomer::new();
    let (mut editor, _) = signed_in(&new, 3600);
    let gateway = threadkeep_scripted::Scripted::start();
    let thread = editor.thread(json!({"config": {"model_providers.openai.base_url": gateway.base_url()}}));
    editor.turn(&thread, "go");
    assert_eq!(gateway.last_request().header("authorization"), Some("Bearer billed-key"));

    // Nor does a sign-in at OpenAI begin for a gateway. This is refused before anything is sent.
    new.world.editor().assert_refused("account/login/start", json!({"type": "chatgpt"}), "works only at");
}

#[test]
fn a_machine_with_no_browser_takes_the_pasted_address() {
    let new = Newcomer::new();
    let mut command = new.command(&["login", "--no-browser"]);
    command.stdin(Stdio::piped());
    let mut login = Ran::start(command);
    let mut input = login.stdin.take().unwrap();
    let mut said = BufReader::new(login.stderr.take().unwrap()).lines().map(Result::unwrap);
    let back = new.issuer.approve(&said.find(|line| line.starts_with("http")).unwrap());
    writeln!(input, "http://127.0.0.1/auth/callback?code=only").unwrap();
    said.find(|line| line.contains("not the address of this sign-in")).unwrap();
    writeln!(input, " '{back}' ").unwrap();
    let ran = Ran::finish(login);
    assert!(ran.code == Some(0) && ran.stdout.contains(EMAIL), "{ran:?}");

    new.issuer.state().is_down = true;
    let ran = new.run(&["logout"], "");
    assert!(ran.stderr.contains("could not be told") && new.files_with("-token-").is_empty(), "{ran:?}");
}

#[test]
fn a_sign_in_that_goes_wrong_says_why_and_keeps_the_old_login() {
    let new = Newcomer::new();
    let mut editor = new.editor_with(&[]);
    editor.call("account/login/start", json!({"type": "apiKey", "apiKey": "old-key"}));
    outcome(&mut editor);
    let (same, none) = (("", ""), json!({}));
    for (edit, answer, claims, reason) in [
        (("code=", "error=access_denied&x="), &none, &none, "declined"),
        (("code=", "error=%1B%5B2J&x="), &none, &none, "with no reason"),
        (("code=", "code=x"), &none, &none, "400 invalid_grant"),
        (("client_id=", "x="), &none, &none, "lacks a code or a client id"),
        (same, &json!({"scope": "openid"}), &none, "has not allowed"),
        (same, &json!({"refresh_token": null}), &none, "lacks a token"),
        (same, &none, &json!({"nonce": "other"}), "ID token"),
        (same, &none, &json!({"aud": "other"}), "ID token"),
        (same, &none, &json!({"iss": "other"}), "ID token"),
        (same, &none, &json!({"exp": 1}), "ID token"),
    ] {
        new.issuer.state().answer = answer.clone();
        new.issuer.state().claims = claims.clone();
        let page = browse(&new.issuer.approve(&begin(&mut editor).1).replacen(edit.0, edit.1, 1));
        let error = outcome(&mut editor)["error"].to_string();
        assert!(page.contains(reason) && error.contains(reason) && !error.contains("verifier"), "{error}");
    }
    editor.assert_refused("account/login/start", json!({"type": "chatgptDeviceCode"}), "--no-browser");
    assert_eq!(new.files_with("old-key"), ["credentials.json"]);
}

#[test]
fn cancelling_or_starting_again_ends_a_sign_in() {
    let new = Newcomer::new();
    let mut editor = new.editor_with(&[]);
    let ((first, first_url), (second, _)) = (begin(&mut editor), begin(&mut editor));
    assert_eq!(
        outcome(&mut editor),
        json!({"loginId": first, "success": false, "error": "The sign-in was cancelled."})
    );
    let late = json!({"loginId": first, "redirectUrl": new.issuer.approve(&first_url)});
    editor.assert_refused("account/login/redirect", late, "is over");
    assert_eq!(editor.call("account/login/cancel", json!({"loginId": second}))["status"], "canceled");
    assert_eq!(outcome(&mut editor)["loginId"], second);
    assert_eq!(new.issuer.token_requests(), 0);
}

#[test]
fn threads_share_one_renewal_and_an_interrupt_does_not_lose_it() {
    let new = Newcomer::new();
    let (mut editor, thread) = signed_in(&new, 0);
    let gate = Gate::new();
    let waits = gate.clone();
    new.issuer.state().before_renewal = Some(Arc::new(move || waits.wait()));
    let interrupted = editor.begin(&thread, "one");
    eventually("the renewal is asked for", || new.issuer.token_requests() == 2);
    editor.call("turn/interrupt", json!({"threadId": thread, "turnId": interrupted}));
    editor.finish(&interrupted);
    let threads: Vec<_> = (0..3).map(|_| editor.thread(json!({}))).collect();
    let turns: Vec<_> = threads.iter().map(|thread| editor.begin(thread, "two")).collect();
    gate.open();
    for turn in turns {
        assert_eq!(editor.finish(&turn)["status"], "completed");
    }
    assert_eq!((new.issuer.token_requests(), new.bearer().as_str()), (2, "access-token-2"));
    assert_eq!(new.files_with("refresh-token-2"), ["credentials.json"]);
}

#[test]
fn a_token_that_is_refused_in_mid_turn_is_renewed_once() {
    let new = Newcomer::new();
    let (mut editor, thread) = signed_in(&new, 3600);
    new.world.model.script([Step::shell("true"), Step::error(401, "expired"), Step::say("done")]);
    editor.turn(&thread, "go");
    assert_eq!(new.bearer(), "access-token-2");

    new.world
        .model
        .otherwise(Step::with(|request| Step::error(401, request.header("authorization").unwrap())));
    let error = editor.attempt(&thread, "again")["error"].to_string();
    assert!(error.contains("login --chatgpt") && !error.contains("access-token"), "{error}");
    assert_eq!(new.issuer.state().issued, 3);
}

#[test]
fn an_outage_of_the_issuer_loses_no_login() {
    for (lifetime, status) in [(100, "completed"), (0, "failed")] {
        let new = Newcomer::new();
        let (mut editor, thread) = signed_in(&new, lifetime);
        new.issuer.state().is_down = true;
        assert_eq!(editor.attempt(&thread, "go")["status"], status);
        new.issuer.state().is_down = false;
        editor.turn(&thread, "again");
        assert_eq!(new.bearer(), "access-token-2");
    }
}

#[test]
fn a_sign_in_that_has_ended_bills_no_key_and_its_registration_is_used_again() {
    let new = Newcomer::new();
    let (mut editor, thread) = signed_in(&new, 0);
    new.issuer.state().issued = 7;
    for _ in 0..2 {
        let error = editor.attempt(&thread, "go")["error"].take();
        assert!(error["message"].to_string().contains("sign-in has ended"), "{error}");
    }
    assert_eq!((new.world.model.requests().len(), new.issuer.token_requests()), (0, 2));
    assert_eq!(editor.call("account/read", json!({}))["account"], Value::Null);

    let (_, url) = begin(&mut editor);
    assert_eq!([&query(&url)["client_id"], &query(&url)["login_hint"]], ["registered", EMAIL]);
    browse(&new.issuer.approve(&url));
    editor.turn(&thread, "again");
    assert_eq!(new.bearer(), "access-token-8");
}
