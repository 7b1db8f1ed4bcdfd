//! The text around a secret in `.npmrc`, in build tools' settings and in `config.toml`, and a SKILL.md. What is shown
//! of them has no secret.

use std::fs::File;
use std::sync::LazyLock;

use threadkeep_config::{Config, Sources, skills};
use threadkeep_sandbox::ini_without_secrets;

use super::SECRET;
use crate::borrowed::secrets;
use crate::scratch;

static CONFIG: LazyLock<Config> = LazyLock::new(|| Config::load(sources()).unwrap());

pub fn run(input: &[u8]) {
    if super::spells_secret(input) {
        return;
    }
    let [above, below] = super::texts(input);
    for line in [format!("_authToken={SECRET}"), format!("registry=https://me:{SECRET}@npm.test/")] {
        let shown = ini_without_secrets(&format!("{above}\n{line}\n{below}"));
        assert!(!shown.contains(SECRET), "{shown}");
    }

    let around = |line: &str| format!("{above}\n{}\n{below}", line.replace('$', SECRET));
    for shown in [
        secrets::in_properties(&around("nexusPassword=$")),
        secrets::in_properties(&around("index-url = https://me:$@pypi.test/")),
        secrets::in_toml(&around("token = \"$\"")),
        secrets::in_xml(&around("<password>$</password>")),
        secrets::in_yarn(&around("npmAuthToken: $")),
    ] {
        assert!(!shown.contains(SECRET), "{shown}");
    }
    // On macOS git's settings are shown as they are.
    assert!(cfg!(target_os = "macos") || !secrets::in_git(&around("\ttoken = $")).contains(SECRET));

    // What follows a valid file's last line is outside any string.
    let provider = format!("[model_providers.x]\nbase_url = 'https://x.test'\nhttp_headers.key = '{SECRET}'");
    scratch::write("home/config.toml", &above);
    if Config::load(sources()).is_ok() {
        scratch::write("home/config.toml", format!("{above}\n{provider}\n{below}"));
        let shown = match Config::load(sources()) {
            Ok(config) => format!("{:?} {:?}", config.describe(true), config.warnings),
            Err(error) => error.to_string(),
        };
        assert!(!shown.contains(SECRET), "{shown}");
    }

    scratch::write("home/config.toml", "");
    scratch::write("home/skills/one/SKILL.md", input);
    let found = skills::discover(&CONFIG, scratch::folder(), &|path| File::open(path));
    assert_eq!(found.skills.len() + found.skipped.len(), 1, "a skill is neither listed nor reported");
}

fn sources() -> Sources {
    Sources { home: scratch::folder().join("home"), cwd: scratch::folder().into(), ..Sources::default() }
}
