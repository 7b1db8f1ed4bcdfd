//! Keys, logins, proxies and redirects.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use threadkeep_config::{Env, ProviderKind};
use threadkeep_model::ErrorKind;
use threadkeep_scripted::{Scripted, Step};

use crate::{Rig, user};

const KEY: &str = "sk-0123456789abcdef";

fn with_key() -> Rig {
    let mut rig = Rig::new(ProviderKind::Azure);
    rig.provider.env_key = Some("KEY".into());
    rig.env = Env::from_iter([("KEY", format!("{KEY}\r\n")), ("TEAM", "team-secret".into())]);
    rig
}

#[tokio::test]
async fn credentials_are_sent_and_never_shown() {
    let mut rig = with_key();
    rig.provider.http_headers = [("X-Color".into(), "blue".into())].into();
    rig.provider.env_http_headers =
        [("X-Team".into(), "TEAM".into()), ("X-None".into(), "UNSET".into())].into();
    rig.provider.query_params = [("sig".into(), "a signature&".into())].into();
    rig.server.script([Step::with(|request| {
        Step::error(401, &format!("{} {:?} a signature&", request.path, request.headers))
    })]);
    let error = rig.ask(&[user("go")]).await.unwrap_err();
    let request = rig.server.last_request();
    assert_eq!(request.path, "/v1/responses?sig=a+signature%26");
    let sent = ["authorization", "x-color", "x-team", "x-none"].map(|name| request.header(name));
    assert_eq!(sent, [Some(&*format!("Bearer {KEY}")), Some("blue"), Some("team-secret"), None]);
    assert!(error.kind == ErrorKind::Unauthorized && error.message.ends_with("Check the key in KEY."));
    assert!(
        ![KEY, "team-secret", "signature"].iter().any(|secret| error.message.contains(secret)),
        "{error}"
    );
}

#[tokio::test]
async fn bad_settings_are_named_before_anything_is_sent() {
    let mut rig = with_key();
    let remote = "https://model.invalid/v1";
    for (url, variable, value, words) in [
        ("localhost:8080", "KEY", KEY, "not an http:// or https:// address"),
        (remote, "KEY", "", "Set KEY"),
        (remote, "KEY", "a\nb", "HTTP does not allow"),
        (remote, "SSL_CERT_FILE", env!("CARGO_MANIFEST_PATH"), "No certificate can be read"),
        (remote, "ALL_PROXY", "socks5://proxy.invalid", "ALL_PROXY must be"),
    ] {
        rig.provider.base_url = url.into();
        rig.env = Env::from_iter([("KEY", KEY), (variable, value)]);
        let error = rig.try_endpoint().await.err().unwrap();
        assert!(error.message.contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_redirect_takes_no_key_elsewhere() {
    let (rig, elsewhere) = (with_key(), Scripted::start());
    for status in [302, 307] {
        let redirect =
            Step::http(status, "").header("location", &format!("{}/responses", elsewhere.base_url()));
        rig.server.script([redirect]);
        assert!(rig.ask(&[user("go")]).await.unwrap_err().message.contains("redirects to"));
    }
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn the_turns_proxy_is_used_except_for_loopback() {
    let (mut rig, proxy) = (Rig::new(ProviderKind::Azure), Scripted::start());
    rig.env = Env::from_iter([("HTTP_PROXY", format!("http://127.0.0.1:{}", proxy.port()))]);
    rig.ask(&[user("go")]).await.unwrap();
    assert_eq!(proxy.connections(), 0);
    rig.provider.base_url = "http://model.invalid/v1".into();
    rig.ask(&[user("go")]).await.unwrap();
    assert_eq!(proxy.last_request().path, "http://model.invalid/v1/responses");
}

#[tokio::test]
async fn a_proxy_that_no_proxy_passes_over_may_be_of_any_kind() {
    // Making an endpoint of this kind sends nothing.
    let mut rig = Rig::new(ProviderKind::Azure);
    rig.provider.base_url = "http://model.invalid/v1".into();
    for (hosts, is_direct) in [("a.test, .invalid", true), ("*", true), ("other.invalid", false)] {
        rig.env = Env::from_iter([("all_proxy", "socks5://proxy.invalid"), ("NO_PROXY", hosts)]);
        assert_eq!(rig.try_endpoint().await.is_ok(), is_direct, "{hosts}");
    }
}

#[tokio::test]
async fn the_chatgpt_login_is_only_read() {
    let home = tempfile::tempdir().unwrap();
    let mut rig = Rig::new(ProviderKind::ChatGpt);
    rig.env = Env::from_iter([("CODEX_HOME", home.path())]);
    assert!(rig.try_endpoint().await.err().unwrap().message.contains("no ChatGPT login"));

    let path = home.path().join("auth.json");
    let log_in = |expiry: u64| {
        let token = format!("h.{}.s", BASE64_URL_SAFE_NO_PAD.encode(json!({ "exp": expiry }).to_string()));
        let file = json!({ "tokens": { "access_token": token, "account_id": "acct" } }).to_string();
        std::fs::write(&path, &file).unwrap();
        (token, file)
    };
    log_in(1);
    let error = rig.try_endpoint().await.err().unwrap();
    assert!(error.message.contains("expired") && error.message.contains("codex login"), "{error}");

    let (token, file) = log_in(1 << 40);
    rig.server.script([Step::error(401, "revoked")]);
    assert!(rig.ask(&[user("go")]).await.unwrap_err().message.contains("codex login"));
    let request = rig.server.last_request();
    let sent =
        ["authorization", "chatgpt-account-id", "originator"].map(|name| request.header(name).unwrap());
    assert_eq!(sent, [&format!("Bearer {token}"), "acct", "threadkeep"]);
    assert!(request.header("user-agent").unwrap().starts_with("threadkeep/"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), file);
}
