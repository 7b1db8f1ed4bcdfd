//! Codex's permission profiles, `[permissions.NAME]`, in the terms of our own sandbox.

use serde_json::{Value, json};

use crate::layers::{Layer, Table, merge};

const MAX_ANCESTORS: usize = 16;
const WORKSPACE: [&str; 2] = [":workspace_roots", ":project_roots"];
/// The sandbox keeps these read-only in any case.
const PROTECTED: [&str; 4] = [".git", ".agents", ".codex", ".threadkeep"];

/// A profile of the user's own, with all that it extends.
struct Profile {
    /// The built-in profile at the end of `extends`.
    base: Option<String>,
    values: Value,
}

impl Profile {
    fn find(name: &str, profiles: &Table) -> Option<Self> {
        let mut chain = vec![profiles.get(name)?.as_object()?];
        let mut base = None;
        while let Some(parent) = chain.last()?.get("extends").and_then(Value::as_str) {
            if parent.starts_with(':') {
                base = Some(parent.to_owned());
                break;
            }
            if chain.len() == MAX_ANCESTORS {
                return None;
            }
            chain.push(profiles.get(parent)?.as_object()?);
        }
        let mut values = Table::new();
        chain.iter().rev().for_each(|profile| merge(&mut values, profile));
        Some(Self { base, values: values.into() })
    }

    /// Each path with its access. One in the workspace is relative.
    fn entries(&self) -> Vec<(String, &str)> {
        let mut entries = Vec::new();
        for (path, access) in self.values["filesystem"].as_object().into_iter().flatten() {
            let folder = if WORKSPACE.contains(&path.as_str()) { "." } else { path };
            entries.extend(access.as_str().map(|access| (folder.to_owned(), access)));
            for (inner, access) in access.as_object().into_iter().flatten() {
                let path = match (folder, inner.as_str()) {
                    (path, ".") | (".", path) => path.to_owned(),
                    _ => format!("{folder}/{inner}"),
                };
                entries.extend(access.as_str().map(|access| (path, access)));
            }
        }
        for (path, _) in &mut entries {
            path.truncate(path.trim_end_matches("/**").len());
            if path.is_empty() || path == "/" {
                ":root".clone_into(path);
            }
        }
        entries
    }

    fn access_to(&self, path: &str) -> Option<&str> {
        self.entries().into_iter().find(|(known, _)| known == path).map(|(_, access)| access)
    }

    fn limits_reading(&self) -> bool {
        self.access_to(":root").map_or(self.base.is_none(), is_denial)
    }
}

fn is_denial(access: &str) -> bool {
    !matches!(access, "read" | "write")
}

fn is_outside(path: &str) -> bool {
    path.starts_with(['/', '~'])
}

/// The profile of the user's own that `values` chooses. Codex passes it over beside a `sandbox_mode`.
fn chosen(values: &Table) -> Option<&str> {
    values.get("default_permissions")?.as_str().filter(|name| !name.starts_with(':'))
}

/// Whether the profile in force is missing, or lets commands read only some folders, as our sandbox cannot.
pub(crate) fn cannot_be_enforced(layers: &[Layer]) -> bool {
    let Some(layer) = layers.iter().rfind(|layer| layer.values.contains_key("default_permissions")) else {
        return false;
    };
    chosen(&layer.values).is_some_and(|name| {
        Profile::find(name, &profiles(layers.iter())).is_none_or(|profile| profile.limits_reading())
    })
}

/// The `[permissions]` of these layers together.
pub(crate) fn profiles<'a>(layers: impl Iterator<Item = &'a Layer>) -> Table {
    let mut all = Table::new();
    layers
        .filter_map(|layer| layer.values.get("permissions")?.as_object())
        .for_each(|some| merge(&mut all, some));
    all
}

/// Adds to a layer the keys that its profile amounts to, and returns a warning for whatever does not carry over.
pub(crate) fn translate(layer: &mut Layer, profiles: &Table) -> Vec<String> {
    let Some(profile) = chosen(&layer.values).and_then(|name| Profile::find(name, profiles)) else {
        return Vec::new();
    };
    let place = layer.place(&["default_permissions"]);
    let entries = profile.entries();
    let with_access = |fits: fn(&str) -> bool| {
        let found = entries.iter().filter(move |(path, access)| fits(access) && !path.starts_with(':'));
        found.map(|(path, _)| path.as_str())
    };
    let mut hidden: Vec<_> = with_access(is_denial).collect();
    hidden.sort_unstable();
    let mut values = json!({"sandbox_paths": {"hide_matching": (!hidden.is_empty()).then_some(hidden)}});
    let mut warnings = Vec::new();

    let writes = profile
        .access_to(".")
        .map_or(profile.base.as_deref() == Some(":workspace"), |access| access == "write");
    if layer.values.contains_key("sandbox_mode") {
        warnings.push(format!(
            "{place}: beside `sandbox_mode`, `default_permissions` has no effect but to hide the paths that it denies"
        ));
        layer.values.remove("default_permissions");
    } else if writes {
        let extra = profile.values["workspace_roots"].as_object().into_iter().flatten();
        let extra = extra.filter(|(_, is_on)| **is_on == true).map(|(path, _)| path.as_str());
        let roots: Vec<_> =
            extra.chain(with_access(|access| access == "write").filter(|path| is_outside(path))).collect();
        let is_in_writable = |path: &&str| match path.split('/').next() {
            _ if is_outside(path) => roots.iter().any(|root| std::path::Path::new(path).starts_with(root)),
            first => !first.is_some_and(|first| PROTECTED.contains(&first)),
        };
        let kept_read_only = with_access(|access| access == "read").find(is_in_writable);
        values["sandbox_mode"] =
            if kept_read_only.is_some() { "read-only" } else { "workspace-write" }.into();
        warnings.extend(kept_read_only.map(|path| {
            format!("{place}: Threadkeep cannot keep only `{path}` read-only, so the whole sandbox is; `sandbox_mode` changes that")
        }));
        let closes =
            |name| profile.access_to(name).map_or(profile.base.is_none(), |access| access != "write");
        values["sandbox_workspace_write"] = json!({
            "writable_roots": roots,
            "network_access": profile.values["network"]["enabled"] == true,
            "exclude_slash_tmp": closes(":slash_tmp"),
            "exclude_tmpdir_env_var": closes(":tmpdir"),
        });
    } else {
        values["sandbox_mode"] = "read-only".into();
        if entries.iter().any(|(_, access)| *access == "write")
            || profile.values["network"]["enabled"] == true
        {
            warnings.push(format!(
                "{place}: this profile is read-only here, and what it allows besides has no effect"
            ));
        }
    }
    if let Value::Object(mut values) = values {
        // The layer's own keys say the same more directly.
        merge(&mut values, &layer.values);
        layer.values = Table::new();
        merge(&mut layer.values, &values);
    }
    warnings
}
