//! HTTP clients for model endpoints and MCP servers. They follow the proxy and certificate variables of
//! the front that began the turn, because the daemon's own environment has none.

mod callback;
mod sign_in;
mod surrogates;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Certificate, Client, Proxy, Url, redirect};
use threadkeep_config::Env;

pub use self::callback::{CallbackAddress, Redirect};
pub use self::sign_in::{SignIn, SignIns};
pub use self::surrogates::Surrogates;

const MAX_REDIRECTS: usize = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// All that a client depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    /// The variable's name, and its value.
    proxy: Option<(String, String)>,
    /// `None` when there is no TLS: loading the system's roots takes longer than a cold start may.
    roots: Option<ExtraRoots>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ExtraRoots {
    file: Option<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Route {
    pub fn new(env: &Env, url: &Url) -> Self {
        let proxy = proxy_for(env, url);
        let tls = url.scheme() == "https" || proxy.as_ref().is_some_and(|(_, url)| url.starts_with("https:"));
        let roots = tls.then(|| ExtraRoots {
            file: env.path("CODEX_CA_CERTIFICATE").or(env.path("SSL_CERT_FILE")),
            folders: env.paths("SSL_CERT_DIR"),
        });
        Self { proxy, roots }
    }

    /// The error is a sentence for the user.
    pub async fn client(&self) -> Result<Client, String> {
        if self.roots.is_none() {
            return self.build();
        }
        let route = self.clone();
        tokio::task::spawn_blocking(move || route.build()).await.map_err(|error| error.to_string())?
    }

    fn build(&self) -> Result<Client, String> {
        // This fails only when a provider is installed already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far quicker to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("threadkeep/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirect::Policy::custom(within_origin))
            .referer(false)
            .no_proxy();
        if let Some((name, url)) = &self.proxy {
            let proxy = Proxy::all(url).ok().filter(|_| !url.starts_with("socks"));
            let proxy =
                proxy.ok_or_else(|| format!("{name} must be the http:// or https:// address of a proxy."))?;
            builder = builder.proxy(proxy);
        }
        builder = match &self.roots {
            Some(roots) => builder.tls_certs_merge(roots.load()?),
            None => builder.tls_certs_only([]),
        };
        builder.build().map_err(|error| format!("Cannot set up HTTP: {}", root_cause(error)))
    }
}

impl ExtraRoots {
    fn load(&self) -> Result<Vec<Certificate>, String> {
        let mut found = rustls_native_certs::load_certs_from_paths(self.file.as_deref(), None).certs;
        if let Some(file) = self.file.as_ref().filter(|_| found.is_empty()) {
            return Err(format!(
                "No certificate can be read from {}. Correct or unset CODEX_CA_CERTIFICATE and SSL_CERT_FILE.",
                file.display()
            ));
        }
        for folder in &self.folders {
            found.extend(rustls_native_certs::load_certs_from_paths(None, Some(folder)).certs);
        }
        Ok(found.iter().filter_map(|der| Certificate::from_der(der).ok()).collect())
    }
}

/// The variable that names the user's proxy for `url`, and its value.
pub fn proxy_for(env: &Env, url: &Url) -> Option<(String, String)> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_uppercase()]
            .into_iter()
            .find_map(|name| env.get(&name).map(|value| (name.clone(), value.to_owned())))
    };
    let proxy = variable(&format!("{}_proxy", url.scheme())).or_else(|| variable("all_proxy"))?;
    let is_exempt = is_loopback(url) || variable("no_proxy").is_some_and(|(_, hosts)| covers(hosts, url));
    if is_exempt { None } else { Some(proxy) }
}

/// Whether a `no_proxy` list exempts `url`, by reqwest's own matcher. That has to be given some proxy.
fn covers(hosts: String, url: &Url) -> bool {
    let matcher = Matcher::builder().all("http://unused.invalid").no(hosts).build_lossy();
    url.as_str().parse().is_ok_and(|uri| matcher.intercept(&uri).is_none())
}

/// Any configured header may be a key, so no request is carried to another origin.
fn within_origin(attempt: redirect::Attempt) -> redirect::Action {
    let same = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
    if same && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

/// The innermost cause. Unlike reqwest's own text, it says what went wrong and has no URL.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}
