//! The variables that send programs to the proxy.

use std::ffi::OsStr;

use crate::toolchains::{Variables, append_options};

/// Yarn 2 and later read only their own. `ALL_PROXY` is no SOCKS address, with which httpx would not start.
const PROXIES: [&str; 8] = [
    "ALL_PROXY",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "YARN_HTTPS_PROXY",
    "YARN_HTTP_PROXY",
    "all_proxy",
    "http_proxy",
    "https_proxy",
];

/// Replaces the user's own proxy, which a confined command cannot reach and which ours follows.
pub(crate) fn point_at_proxy(env: &mut Variables, port: u16) {
    env.retain(|name, _| !overrides_the_proxy(name));
    let address = format!("http://127.0.0.1:{port}");
    env.extend(PROXIES.map(|name| (name.into(), address.clone().into())));
    env.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), "localhost,127.0.0.1,::1".into())));

    // Java reads no such variable, and announces JAVA_TOOL_OPTIONS at each start. Maven 3.9 and 4 use the
    // properties only when told to.
    let properties = format!(
        "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port} -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port}"
    );
    let maven =
        "-Daether.connector.http.useSystemProperties=true -Daether.transport.apache.useSystemProperties=true";
    append_options(env, "MAVEN_OPTS", format!("{properties} {maven}"));
    append_options(env, "GRADLE_OPTS", properties);
}

/// Whether a package manager would prefer this variable to the common ones.
fn overrides_the_proxy(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes().to_ascii_lowercase();
    let tools = ["npm_config_", "pnpm_config_", "pip_", "cargo_http_"];
    name.ends_with(b"_proxy") && tools.iter().any(|tool| name.starts_with(tool.as_bytes()))
}
