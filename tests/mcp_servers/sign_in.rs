//! Signing in to a server with OAuth.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use threadkeep_scripted::{Request, Step, assert_each_extends_the_last};

use super::hosted::{Hosted, call_by_name, wait_for_status};
use crate::harness::World;
use crate::login::issuer::{Form, browse, form, query};
use crate::scene::{Scene, assert_has, cli, printed, text};

/// A server that is its own authorization server. Each refresh token works once.
struct Protected {
    hosted: Hosted,
    grants: Arc<Mutex<Grants>>,
}

#[derive(Default)]
struct Grants {
    asked: Form,
    issued: usize,
    revoked: Vec<String>,
}

impl Protected {
    fn start() -> Self {
        let (hosted, grants) = (Hosted::start(&["one"]), Arc::<Mutex<Grants>>::default());
        hosted.state().token = Some("access-1".into());
        let (address, server) = (hosted.address(), &hosted.server);
        // The resource is not the server's whole URL, which a refresh has to remember.
        let resource = json!({"resource": address, "authorization_servers": [address]});
        server.route("/.well-known/oauth-protected-resource/mcp", Step::http(200, resource));
        let mut metadata = json!({"issuer": address, "code_challenge_methods_supported": ["S256"]});
        for name in ["authorization", "token", "registration", "revocation"] {
            metadata[format!("{name}_endpoint")] = json!(format!("{address}/{name}"));
        }
        server.route("/.well-known/oauth-authorization-server", Step::http(200, metadata));
        let client = json!({"client_id": "registered", "client_secret": "hush", "redirect_uris": []});
        server.route("/registration", Step::http(201, client));
        let shared = grants.clone();
        server.route("/token", Step::with(move |request| shared.lock().grant(request)));
        let shared = grants.clone();
        let revoke = move |request: &Request| {
            shared.lock().revoked.push(form(request)["token"].clone());
            Step::http(200, "")
        };
        server.route("/revocation", Step::with(revoke));
        Self { hosted, grants }
    }

    /// The address that the browser is sent to when the user agrees.
    fn approve(&self, page: &str) -> String {
        let asked = query(page);
        let back = format!("{}?code=code&state={}", asked["redirect_uri"], asked["state"]);
        self.grants.lock().asked = asked;
        back
    }

    fn sign_in(&self, scene: &mut Scene) {
        let login = scene.editor.call("mcpServer/oauth/login", json!({"name": "h"}));
        assert_has(browse(&self.approve(text(&login["authorizationUrl"]))), &["200 OK"]);
        let ended = scene.editor.wait("mcpServer/oauthLogin/completed")["params"].take();
        assert_eq!((&ended["success"], &ended["loginId"]), (&json!(true), &login["loginId"]));
    }
}

impl Grants {
    fn grant(&mut self, request: &Request) -> Step {
        let sent = form(request);
        let client = format!("Basic {}", base64::prelude::BASE64_STANDARD.encode("registered:hush"));
        assert_eq!(
            (request.header("authorization"), &sent["resource"]),
            (Some(&*client), &self.asked["resource"])
        );
        let is_valid = match sent.get("code_verifier") {
            Some(verifier) => {
                BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))
                    == self.asked["code_challenge"]
            }
            None => sent["refresh_token"] == format!("refresh-{}", self.issued),
        };
        if !is_valid {
            return Step::http(400, json!({"error": "invalid_grant"}));
        }
        self.issued += 1;
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-{}", self.issued));
        Step::http(
            200,
            json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600}),
        )
    }
}

fn auth_status(scene: &mut Scene) -> Value {
    scene.editor.call("mcpServerStatus/list", json!({}))["data"][0]["authStatus"].take()
}

#[test]
fn a_thread_gets_a_server_when_its_user_signs_in_and_keeps_it_through_refreshes() {
    let protected = Protected::start();
    let mut scene = protected.hosted.scene("");
    assert_eq!(wait_for_status(&mut scene, "failed")["failureReason"], "reauthenticationRequired");
    scene.say("one");
    assert_has(scene.warnings(), &["threadkeep mcp login h"]);
    assert_eq!(auth_status(&mut scene), "notLoggedIn");

    protected.sign_in(&mut scene);
    assert_eq!(protected.grants.lock().asked["scope"], "read");
    assert_has(scene.result_of(call_by_name("one")), &["ran one"]);
    assert_eq!(auth_status(&mut scene), "oAuth");
    for token in ["access-2", "access-3"] {
        scene.crash();
        protected.hosted.state().token = Some(token.into());
        assert_has(scene.result_of(call_by_name("one")), &["ran one"]);
    }
    assert_each_extends_the_last(&scene.world.model.requests());

    assert_has(printed(&scene.world, &["mcp", "logout", "h"]), &["Signed out"]);
    assert_eq!(protected.grants.lock().revoked, ["refresh-3"]);
    assert_has(scene.result_of(call_by_name("one")), &["threadkeep mcp login h"]);
}

#[test]
fn a_missing_scope_is_asked_for_next_time_and_a_dead_login_is_dropped() {
    let protected = Protected::start();
    let mut scene = protected.hosted.scene("");
    protected.sign_in(&mut scene);
    protected.hosted.state().missing_scope = Some("write");
    assert_has(scene.result_of(call_by_name("one")), &["`write`", "threadkeep mcp login h"]);
    protected.sign_in(&mut scene);
    assert_eq!(protected.grants.lock().asked["scope"], "read write");

    protected.hosted.state().token = Some("another".into());
    protected.grants.lock().issued = 99;
    assert_has(scene.result_of(call_by_name("one")), &["needs the user to sign in"]);
    assert_has(printed(&scene.world, &["mcp", "logout", "h"]), &["No login"]);
}

#[test]
fn a_login_goes_to_its_own_address_alone() {
    let (protected, other) = (Protected::start(), Hosted::start(&[]));
    let mut scene = protected.hosted.scene("");
    protected.sign_in(&mut scene);
    scene.world.configure("", &(other.settings() + "required = true"));
    scene.say("one");
    let requests = other.server.requests_to("/mcp");
    assert!(!requests.is_empty() && requests.iter().all(|request| request.header("authorization").is_none()));
    assert_has(cli(&scene.world, &["mcp", "login", "h"]).1, &["needs no sign-in"]);
}

#[test]
fn the_command_takes_a_pasted_address() {
    let (protected, world) = (Protected::start(), World::new());
    world.configure("", &protected.hosted.settings());
    let mut command = world.command(&["mcp", "login", "h", "--no-browser", "--scopes", "a,b"]);
    let mut login =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(login.stderr.take().unwrap()).lines().map(Result::unwrap);
    let page = lines.find(|line| line.starts_with("http")).unwrap();
    writeln!(login.stdin.as_mut().unwrap(), "{}", protected.approve(&page)).unwrap();
    assert!(login.wait().unwrap().success());
    assert_eq!(protected.grants.lock().asked["scope"], "a b");
    assert_has(printed(&world, &["doctor"]), &["1 tools"]);
}
