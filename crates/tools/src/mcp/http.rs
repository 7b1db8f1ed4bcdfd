//! The HTTP client for a remote server.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Certificate, Client, NoProxy, Proxy, Url, redirect};
use threadkeep_config::Env;

const MAX_REDIRECTS: usize = 5;

/// The front's proxies and certificates. The daemon's own environment has none.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Network {
    http_proxy: Option<String>,
    https_proxy: Option<String>,
    no_proxy: Option<String>,
    certificates: Option<String>,
}

impl Network {
    pub fn new(env: &Env) -> Self {
        let first = |names: &[&str]| names.iter().find_map(|name| env.get(name)).map(str::to_owned);
        Self {
            http_proxy: first(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
            https_proxy: first(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
            no_proxy: first(&["no_proxy", "NO_PROXY"]),
            certificates: first(&["CODEX_CA_CERTIFICATE", "SSL_CERT_FILE"]),
        }
    }

    pub async fn client(&self, url: &str) -> Result<Client, String> {
        let url = Url::parse(url).map_err(|error| format!("its url is not valid: {error}"))?;
        let network = self.clone();
        // It reads the system's certificates from disk.
        tokio::task::spawn_blocking(move || network.build(&url)).await.map_err(|error| error.to_string())?
    }

    fn build(&self, url: &Url) -> Result<Client, String> {
        // This fails only when a provider is installed already.
        #[allow(deprecated, reason = "the same provider as the model client's")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let origin = url.origin();
        // Any configured header may be a key, so no request is carried to another origin.
        let redirects = redirect::Policy::custom(move |attempt| {
            let follow = attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS;
            if follow { attempt.follow() } else { attempt.stop() }
        });
        let mut builder = Client::builder()
            .user_agent(concat!("threadkeep/", env!("CARGO_PKG_VERSION")))
            .redirect(redirects)
            .referer(false)
            .no_proxy();
        let tls = url.scheme() == "https";
        let proxy =
            if tls { &self.https_proxy } else { &self.http_proxy }.as_ref().filter(|_| !is_loopback(url));
        if let Some(proxy) = proxy {
            let proxy = Proxy::all(proxy).map_err(|_| "the proxy variable is not a URL")?;
            builder = builder.proxy(proxy.no_proxy(self.no_proxy.as_deref().and_then(NoProxy::from_string)));
        }
        if !tls && proxy.is_none() {
            builder = builder.tls_certs_only([]);
        } else if let Some(file) = &self.certificates {
            let read = std::fs::read(file).ok().and_then(|pem| Certificate::from_pem_bundle(&pem).ok());
            builder = builder.tls_certs_merge(read.ok_or(format!("no certificate can be read from {file}"))?);
        }
        builder.build().map_err(|error| format!("cannot set up HTTP: {error}"))
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

pub(super) fn headers(
    headers: &BTreeMap<String, String>,
) -> Result<HashMap<HeaderName, HeaderValue>, String> {
    let parse = |name: &str, value: &str| {
        let mut value = HeaderValue::from_str(value.trim()).ok()?;
        value.set_sensitive(true);
        Some((name.parse().ok()?, value))
    };
    headers
        .iter()
        .map(|(name, value)| parse(name, value).ok_or(format!("its header `{name}` is not valid")))
        .collect()
}
