//! Shows the hidden files that also hold settings, without their secrets.
//!
//! Without `~/.npmrc`, npm would run install scripts that the user has banned, and ask the public registry
//! for private names.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{Variables, secrets};
use crate::files::{read_small, real, real_child, within};
use crate::{Level, Policy, PolicySpec, level};

/// A file in the home that mixes settings with credentials.
#[derive(Debug)]
pub(crate) struct MixedFile {
    path: &'static str,
    without_secrets: fn(&str) -> String,
    /// Sends its program to a copy, where no mount can put that in the file's place.
    variable: Option<&'static str>,
    /// Some program fails if it cannot read the file at its own path.
    is_required: bool,
}

/// Yarn 1 reads it too, whatever the variable says.
const NPM: MixedFile =
    MixedFile { variable: Some("npm_config_userconfig"), ..required(".npmrc", ini_without_secrets) };

/// Those that are always hidden.
const CREDENTIAL_FILES: [MixedFile; 4] = [
    NPM,
    MixedFile { variable: Some("AWS_CONFIG_FILE"), ..optional(".aws/config", ini_without_secrets) },
    optional(".docker/config.json", docker_without_secrets),
    optional(".pypirc", ini_without_secrets),
];

/// Those that are hidden only if they hold a secret, which most do not.
const BUILD_SETTINGS: [MixedFile; 11] = [
    required(".cargo/config.toml", secrets::in_toml),
    required(".config/git/config", secrets::in_git),
    required(".config/pip/pip.conf", secrets::in_properties),
    required(".config/pnpm/rc", secrets::in_properties),
    required(".config/uv/uv.toml", secrets::in_toml),
    required(".gitconfig", secrets::in_git),
    required(".gradle/gradle.properties", secrets::in_properties),
    required(".m2/settings.xml", secrets::in_xml),
    required(".pip/pip.conf", secrets::in_properties),
    required(".yarnrc", secrets::in_yarn),
    required(".yarnrc.yml", secrets::in_yarn),
];

const fn optional(path: &'static str, without_secrets: fn(&str) -> String) -> MixedFile {
    MixedFile { path, without_secrets, variable: None, is_required: false }
}

const fn required(path: &'static str, without_secrets: fn(&str) -> String) -> MixedFile {
    MixedFile { is_required: true, ..optional(path, without_secrets) }
}

/// A key is dropped if it holds one of these, in any letter case.
const SECRET_PARTS: [&str; 9] =
    ["auth", "credential", "key", "otp", "pass", "pwd", "secret", "token", "username"];
const HARMLESS_KEYS: [&str; 1] = ["init-author-"];
const DOCKER_SETTINGS: [&str; 5] =
    ["aliases", "cliPluginsExtraDirs", "currentContext", "detachKeys", "features"];
const MAX_BYTES: u64 = 1 << 20;

/// The real paths of the mixed files that are to be hidden. `home` is the user's, resolved.
pub(crate) fn mixed_files(home: Option<&Path>, spec: &PolicySpec) -> Vec<(PathBuf, &'static MixedFile)> {
    let mut files = Vec::new();
    for file in &CREDENTIAL_FILES {
        match &spec.npm_settings {
            Some(moved) if file.path == NPM.path => files.push((real(moved), file)),
            _ => files.extend(home.map(|home| (real_child(home, file.path), file))),
        }
    }
    for file in &BUILD_SETTINGS {
        let mut places = Vec::from_iter(home.map(|home| real_child(home, file.path)));
        for (folder, moved) in &spec.moved_folders {
            places.extend(Path::new(file.path).strip_prefix(folder).ok().map(|rest| real(&moved.join(rest))));
        }
        places.dedup();
        places.retain(|path| read_text(path).is_some_and(|text| (file.without_secrets)(&text) != text));
        files.extend(places.into_iter().map(|path| (path, file)));
    }
    files
}

fn read_text(path: &Path) -> Option<String> {
    let bytes = read_small(path, MAX_BYTES)?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

/// Makes the copies. Returns each file with its copy if mounts are to show them. Otherwise variables name the
/// copies, and the policy lists those that the broker is to open in their files' place.
pub fn show(policy: &mut Policy, env: &mut Variables) -> Vec<(PathBuf, PathBuf)> {
    let mut mounted = Vec::new();
    for (path, file) in policy.mixed_files().to_vec() {
        let Some(text) = read_text(&path) else { continue };
        let text = (file.without_secrets)(&text);
        let name = format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(&path));
        let copy = policy.agent_home().join("shown").join(name);
        // Without a copy the file stays hidden.
        if keep_copy(&copy, &text).is_err() {
            continue;
        }
        // In a repository of dotfiles, git would commit the copy as a change.
        let is_in_workspace = policy.workspace_roots().iter().any(|root| within(&path, root));
        if level() == Level::Namespaces && !is_in_workspace {
            mounted.push((path, copy));
            continue;
        }
        if level() == Level::Landlock && !is_in_workspace && file.is_required {
            policy.add_copy(&path, &copy);
        }
        if let Some(variable) = file.variable {
            policy.add_readable(&copy);
            env.retain(|name, _| !name.eq_ignore_ascii_case(variable));
            env.insert(variable.into(), copy.into());
        }
    }
    mounted
}

fn keep_copy(copy: &Path, text: &str) -> io::Result<()> {
    if fs::read(copy).is_ok_and(|kept| kept == text.as_bytes()) {
        return Ok(());
    }
    let folder = copy.with_file_name("");
    fs::create_dir_all(&folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    Ok(file.persist(copy).map(drop)?)
}

/// Comments go too, as an old token is often left in one.
pub fn ini_without_secrets(text: &str) -> String {
    let mut shown = String::new();
    let mut is_in_secret = false;
    for line in text.lines() {
        let trimmed = line.trim();
        if trimmed.is_empty() || trimmed.starts_with(['#', ';']) {
            continue;
        }
        // An indented line may go on with a secret, such as a key in PEM.
        let is_setting =
            trimmed.split_once('=').is_some_and(|(_, value)| !value.trim_matches('=').is_empty());
        if is_in_secret && line.starts_with([' ', '\t']) && !is_setting {
            continue;
        }
        is_in_secret = !trimmed.starts_with('[') && is_secret_key(trimmed);
        if !is_in_secret {
            let comment = [" #", " ;", "\t#", "\t;"].iter().filter_map(|mark| line.find(mark)).min();
            shown.push_str(&without_logins(&line[..comment.unwrap_or(line.len())]));
            shown.push('\n');
        }
    }
    shown
}

fn is_secret_key(line: &str) -> bool {
    let key = line.split('=').next().unwrap_or(line).trim().to_ascii_lowercase();
    // The name of a scope may hold any word. All that npm keeps under a registry's address is for logging in.
    let is_harmless = key.starts_with('@') && key.ends_with(":registry")
        || HARMLESS_KEYS.iter().any(|start| key.starts_with(start));
    !is_harmless && (key.starts_with("//") || SECRET_PARTS.iter().any(|part| key.contains(part)))
}

/// Takes `user:password@` and the query out of each address.
fn without_logins(line: &str) -> String {
    let words = line.split(' ').map(|word| match word.split_once("://") {
        Some((scheme, rest)) => {
            let rest = rest.split('?').next().unwrap_or(rest);
            // A password may hold a slash, and a path may hold a scope's `@`.
            let login_end = rest.rmatch_indices('@').map(|it| it.0).find(|&at| !rest[..at].ends_with('/'));
            format!("{scheme}://{}", &rest[login_end.map_or(0, |at| at + 1)..])
        }
        None => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}

fn docker_without_secrets(text: &str) -> String {
    let mut settings: serde_json::Map<_, _> = serde_json::from_str(text).unwrap_or_default();
    settings.retain(|key, _| DOCKER_SETTINGS.contains(&key.as_str()) || key.ends_with("Format"));
    format!("{:#}\n", serde_json::Value::Object(settings))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_stay_and_secrets_go() {
        let cases = [
            (
                "ignore-scripts=true\r\n\r\nsave-exact = true ; old SECRET",
                "ignore-scripts=true\nsave-exact = true\n",
            ),
            ("//npm.corp.test/:_authToken=SECRET\n//npm.corp.test/:email=SECRET\n_auth=SECRET==", ""),
            ("_authToken=SECRET\n  ignore-scripts=true", "  ignore-scripts=true\n"),
            ("# //npm.corp.test/:_authToken=SECRET\n;_password=SECRET", ""),
            (
                "@auth0:registry=https://me:SEC/RET@npm.corp.test/@x/",
                "@auth0:registry=https://npm.corp.test/@x/\n",
            ),
            ("registry=https://npm.corp.test/?token=SECRET", "registry=https://npm.corp.test/\n"),
            ("[token-index]\nPassword: SECRET\n  SECRET==\nrepository: x", "[token-index]\nrepository: x\n"),
            ("[default]\nregion = eu\naws_secret_access_key = SECRET", "[default]\nregion = eu\n"),
        ];
        for (text, shown) in cases {
            assert_eq!(ini_without_secrets(text), shown);
        }
        let docker =
            r#"{"auths": {"x": {"auth": "SECRET"}}, "HttpHeaders": {"a": "SECRET"}, "psFormat": "a"}"#;
        assert_eq!(docker_without_secrets(docker), "{\n  \"psFormat\": \"a\"\n}\n");
        assert_eq!(docker_without_secrets("SECRET"), "{}\n");
    }
}
