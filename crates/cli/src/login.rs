//! `threadkeep login` and `threadkeep logout`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use threadkeep_client::Client;
use threadkeep_protocol::{
    Account, CredentialSource, GetAccountParams, ListAccountsParams, LogoutAccountParams, ProviderAccount,
};
use threadkeep_terminal::{LoginMethod, sign_in};

use crate::output::{self, say};
use crate::report;
use crate::settings::Settings;

/// The arguments of `threadkeep login`.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Store an API key for this provider, typed or piped in [default: pick from a list]
    provider: Option<String>,
    /// Store an API key, for OpenAI unless a provider is named
    #[arg(long)]
    with_api_key: bool,
    /// Sign in with ChatGPT, to use your plan
    #[arg(long, conflicts_with_all = ["provider", "with_api_key"])]
    chatgpt: bool,
    /// Sign in with ChatGPT from a browser on another machine
    #[arg(long, alias = "device-auth", conflicts_with_all = ["provider", "with_api_key"])]
    no_browser: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show whose account each provider would use
    Status {
        /// Print JSON: the answer to account/list
        #[arg(long)]
        json: bool,
    },
}

/// The arguments of `threadkeep logout`.
#[derive(clap::Args)]
pub struct LogoutArgs {
    /// The provider whose login to remove [default: the one that new threads use, or else openai]
    provider: Option<String>,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let client = &settings.client().await?;
    if let Some(Command::Status { json }) = args.command {
        return status(client, json).await;
    }
    let method = if args.chatgpt || args.no_browser || args.provider.as_deref() == Some("chatgpt") {
        Some(LoginMethod::Chatgpt { opens_browser: !args.no_browser })
    } else if args.with_api_key || args.provider.is_some() {
        check_provider(client, args.provider.as_deref()).await?;
        Some(LoginMethod::ApiKey { provider: args.provider })
    } else {
        None
    };
    let Some(method) = sign_in(&settings.connector()?, method).await? else { return Ok(ExitCode::FAILURE) };
    let provider = match method {
        LoginMethod::ApiKey { provider } => provider,
        LoginMethod::Chatgpt { .. } => Some("openai".to_owned()),
    };
    describe_login(client, provider).await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn log_out(args: LogoutArgs, settings: Settings) -> Result<ExitCode> {
    let client = &settings.client().await?;
    let outcome = client.call(LogoutAccountParams { model_provider: args.provider }).await?;
    let id = &outcome.model_provider;
    say(if outcome.removed {
        format!("Signed out of {id}.")
    } else {
        format!("No login is stored for {id}.")
    })?;
    if let Some(warning) = outcome.warning {
        report("warning", warning);
    }
    if let Some(account) = account_for(client, id).await?
        && account.account.is_some()
    {
        say(format!("It still has {}.", describe(&account)))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Refuses a name before the key is asked for. It is not repeated, since it may be a key in the wrong place.
async fn check_provider(client: &Client, id: Option<&str>) -> Result<()> {
    let accounts = client.call(ListAccountsParams {}).await?.data;
    let ids: Vec<_> = accounts.iter().map(|account| account.model_provider.as_str()).collect();
    ensure!(
        id.is_none_or(|id| ids.contains(&id)),
        "there is no such provider; choose one of {}. The key itself is typed or piped in",
        ids.join(", ")
    );
    Ok(())
}

/// Says what a login has changed, and what stands in the way of its use.
async fn describe_login(client: &Client, provider: Option<String>) -> Result<()> {
    let in_use = client.call(GetAccountParams {}).await?;
    // A key with no provider's name went to the provider in use if that takes OpenAI's keys.
    let id = match (provider, &in_use.model_provider) {
        (Some(id), _) => id,
        (None, Some(id)) if in_use.requires_openai_auth => id.clone(),
        (None, _) => "openai".to_owned(),
    };
    let Some(account) = account_for(client, &id).await? else { return Ok(()) };
    if account.source == Some(CredentialSource::Stored) {
        say(format!("{} now uses {}.", account.name, describe(&account)))?;
    } else {
        say(format!("The login is stored, but here {} comes before it.", describe(&account)))?;
    }
    if in_use.model_provider.as_ref() != Some(&id) {
        say(format!("To use it, pass `-c model_provider={id}`, or set that in config.toml."))?;
    }
    Ok(())
}

/// Fails if there is no account at all, as `codex login status` does.
async fn status(client: &Client, json: bool) -> Result<ExitCode> {
    let list = client.call(ListAccountsParams {}).await?;
    let is_signed_in = list.data.iter().any(|account| account.account.is_some());
    let known = list.data.iter().filter(|account| account.account.is_some() || account.problem.is_some());
    let rows: Vec<_> = known.map(|account| vec![account.model_provider.clone(), describe(account)]).collect();
    if json {
        output::json(&list)?;
    } else if rows.is_empty() {
        say("Not signed in. `threadkeep login` offers the ways.")?;
    } else {
        say(output::table(&rows, None))?;
    }
    Ok(if is_signed_in { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn account_for(client: &Client, id: &str) -> Result<Option<ProviderAccount>> {
    let accounts = client.call(ListAccountsParams {}).await?.data;
    Ok(accounts.into_iter().find(|account| account.model_provider == id))
}

fn describe(account: &ProviderAccount) -> String {
    if let Some(Account::Chatgpt { email, .. }) = &account.account {
        let plan = format!("the ChatGPT plan of {}", email.as_deref().unwrap_or("your account"));
        let is_codexs = account.source == Some(CredentialSource::Codex);
        return if is_codexs { plan + ", through Codex's login" } else { plan };
    }
    match (&account.problem, account.source) {
        (Some(problem), _) => problem.clone(),
        (None, Some(CredentialSource::Settings)) => "the key in config.toml".to_owned(),
        (None, Some(CredentialSource::Environment)) => {
            format!("the key in {}", account.key_variable.as_deref().unwrap_or("the environment"))
        }
        (None, Some(CredentialSource::Stored)) => "the stored key".to_owned(),
        (None, Some(CredentialSource::Codex)) => "the key from `codex login`".to_owned(),
        (None, None) => "no account".to_owned(),
    }
}
