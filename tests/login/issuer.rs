//! An authorization server on loopback that holds a client to the rules of Sign in with ChatGPT, and a browser.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use threadkeep_scripted::{Request, Scripted, Step};
use url::Url;

pub const EMAIL: &str = "me@example.com";
const SCOPES: &str = "openid profile email offline_access resource.invoke chatgpt.tokens.use.direct";
const TOKEN_PATH: &str = "/api/accounts/oauth/token";

pub type Form = HashMap<String, String>;

pub struct Issuer {
    server: Scripted,
    state: Arc<Mutex<State>>,
}

/// What the server remembers, and the ways in which a test can change its answers.
#[derive(Default)]
pub struct State {
    /// The request behind each code that is still unspent.
    codes: HashMap<String, Form>,
    /// How many pairs of tokens there have been. Only the latest refresh token works.
    pub issued: usize,
    pub revoked: Vec<String>,
    /// The seconds that the next access tokens last.
    pub lifetime: i64,
    /// Overwrites fields of the next answers, and claims of their ID tokens.
    pub answer: Value,
    pub claims: Value,
    pub is_down: bool,
    /// Runs before a renewal is answered.
    pub before_renewal: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Issuer {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State { lifetime: 3600, ..State::default() }));
        let issuer = Self { server: Scripted::start(), state: state.clone() };
        let address = issuer.address();
        let metadata = json!({"issuer": address, "revocation_endpoint": format!("{address}/revoke")});
        issuer.server.route("/.well-known/openid-configuration", Step::http(200, metadata));
        let shared = state.clone();
        issuer.server.route("/revoke", Step::with(move |request| shared.lock().revoke(form(request))));
        let token = move |request: &Request| {
            let before_renewal = state.lock().before_renewal.clone();
            if let Some(hook) = before_renewal {
                hook();
            }
            state.lock().grant(&address, form(request))
        };
        issuer.server.route(TOKEN_PATH, Step::with(token));
        issuer
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port())
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn token_requests(&self) -> usize {
        self.server.requests_to(TOKEN_PATH).len()
    }

    /// Does what the user does at `auth_url`, and returns the address that the browser is then sent to.
    pub fn approve(&self, auth_url: &str) -> String {
        assert!(auth_url.starts_with(&format!("{}/api/accounts/authorize?", self.address())), "{auth_url}");
        let asked = query(auth_url);
        assert_eq!(
            [&asked["response_type"], &asked["code_challenge_method"], &asked["scope"]],
            ["code", "S256", SCOPES]
        );
        assert_eq!(uuid::Uuid::parse_str(&asked["ext_agent_host_id"]).unwrap().get_version_num(), 4);
        let mut back = Url::parse(&asked["redirect_uri"]).unwrap();
        assert_eq!((back.host_str(), back.path()), (Some("127.0.0.1"), "/auth/callback"));
        let code = format!("code-{}", asked["nonce"]);
        back.query_pairs_mut().append_pair("code", &code).append_pair("state", &asked["state"]);
        if asked["client_id"] == "dynamic_agent_client" {
            assert_eq!(asked["agent_name_hint"], "Threadkeep");
            back.query_pairs_mut().append_pair("client_id", "registered");
        } else {
            assert_eq!((asked["client_id"].as_str(), asked.get("agent_name_hint")), ("registered", None));
        }
        self.state().codes.insert(code, asked);
        back.into()
    }
}

impl State {
    fn grant(&mut self, address: &str, sent: Form) -> Step {
        let refuse =
            |code: &str| Step::http(400, json!({"error": code, "error_description": format!("{sent:?}")}));
        if self.is_down {
            return Step::http(503, "down");
        }
        if sent["client_id"] != "registered" || !sent.contains_key("resource") {
            return refuse("invalid_client");
        }
        let mut claims = json!({"iss": address, "aud": ["registered"], "exp": 1_i64 << 40, "email": EMAIL,
            "https://api.openai.com/auth": {"chatgpt_plan_type": "plus"}});
        if sent["grant_type"] == "authorization_code" {
            let Some(asked) = self.codes.remove(&sent["code"]) else { return refuse("invalid_grant") };
            let hash = ring::digest::digest(&ring::digest::SHA256, sent["code_verifier"].as_bytes());
            let is_the_same = ["redirect_uri", "resource"].iter().all(|name| sent[*name] == asked[*name]);
            if !is_the_same || BASE64_URL_SAFE_NO_PAD.encode(hash) != asked["code_challenge"] {
                return refuse("invalid_grant");
            }
            claims["nonce"] = json!(asked["nonce"]);
        } else if sent["refresh_token"] != format!("refresh-token-{}", self.issued) {
            return refuse("refresh_token_reused");
        }
        self.issued += 1;
        let id_token =
            format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(overlay(claims, &self.claims).to_string()));
        let answer = json!({
            "access_token": format!("access-token-{}", self.issued), "refresh_token": format!("refresh-token-{}", self.issued),
            "id_token": id_token, "token_type": "Bearer", "expires_in": self.lifetime, "scope": SCOPES,
        });
        Step::http(200, overlay(answer, &self.answer))
    }

    fn revoke(&mut self, sent: Form) -> Step {
        if self.is_down {
            return Step::http(503, "down");
        }
        self.revoked.push(sent["token"].clone());
        Step::http(200, "")
    }
}

fn overlay(mut base: Value, changes: &Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
    base
}

pub fn form(request: &Request) -> Form {
    assert_eq!(request.header("content-type"), Some("application/x-www-form-urlencoded"));
    url::form_urlencoded::parse(&request.raw).into_owned().collect()
}

pub fn query(url: &str) -> Form {
    Url::parse(url).unwrap().query_pairs().into_owned().collect()
}

/// Opens a connection to the loopback server that `url` names.
pub fn connect(url: &str) -> std::io::Result<TcpStream> {
    TcpStream::connect(("127.0.0.1", Url::parse(url).unwrap().port().unwrap()))
}

/// The whole response that a browser gets for `url`.
pub fn browse(url: &str) -> String {
    let mut stream = connect(url).unwrap();
    let target = &Url::parse(url).unwrap()[url::Position::BeforePath..];
    write!(stream, "GET {target} HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}
