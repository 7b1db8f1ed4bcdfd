//! `threadkeep mcp`.

use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use serde_json::{Map, Value, json};
use threadkeep_client::text::printable_json;
use threadkeep_config::{Config, McpServer, Sources};
use threadkeep_protocol::{
    ConfigBatchWriteParams, ConfigEdit, ConfigLayer, ConfigLayerSource, Home, McpServerOauthLoginParams,
    McpServerOauthLogoutParams, MergeStrategy,
};
use threadkeep_terminal::sign_in_to_mcp_server;

use crate::output;
use crate::settings::Settings;

/// The arguments of `threadkeep mcp`.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Settings(SettingsCommand),
    /// Sign in to a server with OAuth
    Login {
        name: String,
        /// Ask for these in place of the scopes that the server names
        #[arg(long, value_delimiter = ',', value_name = "SCOPE,SCOPE")]
        scopes: Option<Vec<String>>,
        /// Only print the address, for a browser on another machine
        #[arg(long)]
        no_browser: bool,
    },
    /// Remove a server's stored login
    Logout { name: String },
}

/// The commands that need no daemon.
#[derive(clap::Subcommand)]
enum SettingsCommand {
    /// List the configured servers, without starting them
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Add a server: NAME -- COMMAND..., or NAME --url URL
    Add(Add),
    /// Remove a server, or turn off one that comes from Codex's settings
    Remove { name: String },
}

#[derive(clap::Args)]
struct Add {
    name: String,
    /// The address of a streamable HTTP server
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,
    /// The variable that holds the token for --url
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    bearer_token_env_var: Option<String>,
    /// A variable for the command. Without a value, it is passed on from your environment
    #[arg(long, value_name = "NAME[=VALUE]", conflicts_with = "url")]
    env: Vec<String>,
    /// The program of a stdio server, and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "url")]
    command: Vec<String>,
}

pub fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    match args.command {
        Command::Settings(command) => output::say(command.run(&settings.sources()?)?)?,
        Command::Login { name, scopes, no_browser } => {
            let params = McpServerOauthLoginParams { name: name.clone(), scopes, ..Default::default() };
            if !crate::block_on(sign_in_to_mcp_server(&settings.connector()?, params, !no_browser))? {
                return Ok(ExitCode::FAILURE);
            }
            output::say(format!("Signed in to `{name}`."))?;
        }
        Command::Logout { name } => {
            let params = McpServerOauthLogoutParams { name: name.clone(), thread_id: None };
            let outcome = crate::block_on(async { Ok(settings.client().await?.call(params).await?) })?;
            output::say(if outcome.removed {
                format!("Signed out of `{name}`.")
            } else {
                format!("No login is stored for `{name}`.")
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl SettingsCommand {
    fn run(self, sources: &Sources) -> Result<String> {
        match self {
            Self::List { json } => list(sources, json),
            Self::Add(server) => add(sources, server),
            Self::Remove { name } => remove(sources, &name),
        }
    }
}

fn list(sources: &Sources, json: bool) -> Result<String> {
    let config = Config::load(sources.clone())?;
    config.warnings.iter().for_each(|warning| crate::report("warning", warning));
    let servers = &config.mcp_servers;
    let transport = |server: &McpServer| if server.is_http() { "http" } else { "stdio" };
    if json {
        let entry = |(name, server): (&String, &McpServer)| {
            let (enabled, required, target) = (server.enabled, server.required, server.target());
            json!({"name": name, "enabled": enabled, "required": required, "transport": transport(server), "target": target})
        };
        return Ok(printable_json(&format!("{:#}", servers.iter().map(entry).collect::<Value>())));
    }
    if servers.is_empty() {
        return Ok("No MCP servers. Add one with: threadkeep mcp add NAME -- COMMAND".to_owned());
    }
    let row = |(name, server): (&String, &McpServer)| {
        let state = match (server.enabled, server.required) {
            (false, _) => "off",
            (true, false) => "optional",
            (true, true) => "required",
        };
        vec![name.clone(), state.to_owned(), transport(server).to_owned(), server.target().to_string()]
    };
    Ok(output::table(&servers.iter().map(row).collect::<Vec<_>>(), None))
}

fn add(sources: &Sources, Add { name, url, bearer_token_env_var, env, command }: Add) -> Result<String> {
    ensure!(
        !Config::load(sources.clone())?.mcp_servers.contains_key(&name),
        "there is an MCP server named `{name}` already; remove it, or choose another name"
    );
    let values: Map<_, _> =
        env.iter().filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect();
    let passed_on: Vec<_> = env.iter().filter(|pair| !pair.contains('=')).collect();
    // A server starts in each thread's folder, where a relative path would name that repository's file.
    let program = command.first().map(|program| {
        if program.contains('/') && !program.starts_with('~') {
            sources.cwd.join(program).iter().collect::<std::path::PathBuf>().to_string_lossy().into_owned()
        } else {
            program.clone()
        }
    });
    let server = json!({
        "command": program,
        "args": command.get(1..).filter(|args| !args.is_empty()),
        "env_vars": (!passed_on.is_empty()).then_some(passed_on),
        "env": (!values.is_empty()).then_some(values),
        "url": url,
        "bearer_token_env_var": bearer_token_env_var,
    });
    Ok(format!("Added `{name}` to {}. New threads will have its tools.", write(sources, &name, server)?))
}

fn remove(sources: &Sources, name: &str) -> Result<String> {
    let config = match Config::load(sources.clone()) {
        Ok(config) => config,
        // This server may be what is wrong.
        Err(error) => {
            let file = write(sources, name, Value::Null).map_err(|_| anyhow!(error))?;
            return Ok(format!("Removed `{name}` from {file}."));
        }
    };
    ensure!(
        config.mcp_servers.contains_key(name),
        "there is no MCP server named `{name}`; see `threadkeep mcp list`"
    );
    let ours = ConfigLayerSource::User { file: Home::at(&sources.home).config(), profile: None };
    let elsewhere = |layer: &ConfigLayer| layer.name != ours && !layer.config["mcp_servers"][name].is_null();
    if config.describe(true).layers.iter().flatten().any(elsewhere) {
        let file = write(sources, name, json!({"enabled": false}))?;
        return Ok(format!(
            "Turned `{name}` off in {file}. Its entry in Codex's settings or a profile is untouched."
        ));
    }
    Ok(format!("Removed `{name}` from {}.", write(sources, name, Value::Null)?))
}

/// Replaces the server's table, and names the file.
fn write(sources: &Sources, name: &str, value: Value) -> Result<String> {
    let key_path = format!("mcp_servers.{}", json!(name));
    let edits = vec![ConfigEdit { key_path, value, merge_strategy: MergeStrategy::Replace }];
    let written = threadkeep_config::edit(sources, &ConfigBatchWriteParams { edits, ..Default::default() })?;
    Ok(written.file_path.display().to_string())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use clap::Parser;

    use super::*;

    fn mcp(root: &Path, line: &str) -> Result<String> {
        let cli = crate::Cli::try_parse_from(["threadkeep", "mcp"].into_iter().chain(line.split(' ')))?;
        let Some(crate::Command::Mcp(Args { command: Command::Settings(command) })) = cli.command else {
            panic!()
        };
        let env = threadkeep_config::Env::from_iter([("CODEX_HOME", root)]);
        command.run(&Sources { home: root.join("ours"), env, cwd: "/here".into(), ..Sources::default() })
    }

    #[test]
    fn servers_are_added_listed_without_their_keys_and_removed() {
        let root = tempfile::tempdir().unwrap();
        let (root, file) = (root.path(), root.path().join("ours/config.toml"));
        mcp(root, "add a.b --env K=v=1 --env TOKEN -- ./serve --key x").unwrap();
        let written = "[mcp_servers.\"a.b\"]\ncommand = \"/here/serve\"\nargs = [\"--key\", \"x\"]\n\
            env_vars = [\"TOKEN\"]\n\n[mcp_servers.\"a.b\".env]\nK = \"v=1\"\n";
        assert_eq!(fs::read_to_string(&file).unwrap(), written);
        for refused in ["add a.b -- other", "add c", "add c --url nowhere", "remove c"] {
            assert!(mcp(root, refused).is_err(), "{refused}");
            assert_eq!(fs::read_to_string(&file).unwrap(), written);
        }
        mcp(root, "add web --url https://example.com/key/mcp").unwrap();
        let listed = "a.b  optional  stdio  /here/serve\nweb  optional  http   https://example.com";
        assert_eq!(mcp(root, "list").unwrap(), listed);
        mcp(root, "remove a.b").unwrap();
        mcp(root, "remove web").unwrap();
        assert_eq!(mcp(root, "list --json").unwrap(), "[]");
    }

    #[test]
    fn a_server_of_codexs_is_turned_off_and_a_broken_one_can_be_removed() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::write(root.join("config.toml"), "mcp_servers.a.command = 'x'").unwrap();
        fs::create_dir(root.join("ours")).unwrap();
        fs::write(root.join("ours/config.toml"), "mcp_servers.broken.url = 1").unwrap();
        mcp(root, "remove broken").unwrap();
        mcp(root, "remove a").unwrap();
        assert_eq!(mcp(root, "list").unwrap(), "a  off  stdio  x");
        assert_eq!(fs::read_to_string(root.join("config.toml")).unwrap(), "mcp_servers.a.command = 'x'");
    }
}
