//! Signing in, for `threadkeep login` and for a first run with no model.

use std::io::IsTerminal;

use anyhow::{Context, Result, bail, ensure};
use threadkeep_client::{Client, Connector, Error, Event, Events, browser};
use threadkeep_protocol::{
    CancelLoginAccountParams, ListAccountsParams, LoginAccountParams, LoginAccountResponse,
    LoginRedirectParams, McpServerOauthLoginParams, Secret, ServerNotification,
};

use crate::calls::CLIENT_NAME;
use crate::console::Console;
use crate::menu::{Entry, Menu};

const LOCAL_MODEL_STEPS: &str = "\
Threadkeep finds a running Ollama or LM Studio by itself. Set one up, then run `threadkeep` again:
  Ollama (https://ollama.com):      ollama pull gpt-oss:20b
  LM Studio (https://lmstudio.ai):  lms get openai/gpt-oss-20b && lms server start";

/// A way to sign in.
#[derive(Clone, Debug, PartialEq)]
pub enum LoginMethod {
    /// Sign in with ChatGPT.
    Chatgpt { opens_browser: bool },
    /// An API key for the provider with this id, or else for OpenAI.
    ApiKey { provider: Option<String> },
}

/// Signs in by `method`, or by one that the user picks. Returns the method, or `None` if the user left.
pub async fn sign_in(connector: &Connector, method: Option<LoginMethod>) -> Result<Option<LoginMethod>> {
    let (client, events) = Client::connect(connector, CLIENT_NAME).await?;
    let mut dialog = Dialog { client, events, console: Console::open()? };
    let method = match method {
        Some(method) => Some(method),
        None => dialog.pick_method().await?,
    };
    let is_done = match &method {
        Some(LoginMethod::Chatgpt { opens_browser }) => dialog.sign_in_with_chatgpt(*opens_browser).await?,
        Some(LoginMethod::ApiKey { provider }) => dialog.store_key(provider.clone()).await?,
        None => false,
    };
    Ok(if is_done { method } else { None })
}

/// Signs in to an MCP server. Returns false if the user left.
pub async fn sign_in_to_mcp_server(
    connector: &Connector,
    params: McpServerOauthLoginParams,
    opens_browser: bool,
) -> Result<bool> {
    let (client, events) = Client::connect(connector, CLIENT_NAME).await?;
    let login = client.call(params).await?;
    let mut dialog = Dialog { client, events, console: Console::open()? };
    dialog.wait_for_browser(login.login_id, &login.authorization_url, opens_browser).await
}

/// A sign-in in progress. It has a connection of its own, so that it takes no event from a conversation.
struct Dialog {
    client: Client,
    events: Events,
    console: Console,
}

impl Dialog {
    async fn pick_method(&mut self) -> Result<Option<LoginMethod>> {
        ensure!(
            self.console.is_terminal(),
            "with no terminal to ask on, say how: `threadkeep login --chatgpt`, or `threadkeep login PROVIDER` with \
             the key on standard input"
        );
        let entry = |label: &str, detail: &str, value| Entry {
            label: label.to_owned(),
            detail: detail.to_owned(),
            value,
        };
        let chatgpt = LoginMethod::Chatgpt { opens_browser: true };
        let mut entries = vec![entry("Continue with ChatGPT", "Use your ChatGPT plan", Some(chatgpt))];
        for account in self.client.call(ListAccountsParams {}).await?.data {
            if let Some(variable) = account.key_variable {
                let method = LoginMethod::ApiKey { provider: Some(account.model_provider) };
                entries.push(entry(
                    &format!("{} API key", account.name),
                    &format!("Or set {variable}"),
                    Some(method),
                ));
            }
        }
        entries.push(entry("A local model", "Ollama or LM Studio, with no account", None));
        let Some(picked) = self.console.pick(Menu::new("Use", entries, 0)).await? else { return Ok(None) };
        if picked.is_none() {
            self.console.say(LOCAL_MODEL_STEPS)?;
        }
        Ok(picked)
    }

    async fn store_key(&mut self, model_provider: Option<String>) -> Result<bool> {
        // Reading a line from such a terminal would show the key.
        ensure!(
            self.console.is_terminal() || !std::io::stdin().is_terminal(),
            "pipe the key in, as in `printenv MY_KEY | threadkeep login PROVIDER`"
        );
        let Some(key) = self.console.read_secret("API key").await? else {
            ensure!(self.console.is_terminal(), "there is no key on standard input");
            return Ok(false);
        };
        self.client.call(LoginAccountParams::ApiKey { api_key: Secret(key), model_provider }).await?;
        Ok(true)
    }

    async fn sign_in_with_chatgpt(&mut self, opens_browser: bool) -> Result<bool> {
        let LoginAccountResponse::Chatgpt { login_id, auth_url } =
            self.client.call(LoginAccountParams::Chatgpt).await?
        else {
            bail!("the daemon gave no address to sign in at");
        };
        self.wait_for_browser(login_id, &auth_url, opens_browser).await
    }

    async fn wait_for_browser(
        &mut self,
        login_id: String,
        auth_url: &str,
        opens_browser: bool,
    ) -> Result<bool> {
        self.console.say(&format!(
            "Sign in at this address:\n\n{auth_url}\n\nA browser on another machine ends at a page on 127.0.0.1 that \
             does not load.\nIn that case, copy the address of that page and paste it here."
        ))?;
        if opens_browser {
            // The address is on the screen as well, so a failure needs no message.
            browser::open(auth_url);
        }
        let mut has_input = true;
        loop {
            let pasted = tokio::select! {
                biased;
                outcome = completion(&mut self.events, &login_id) => return outcome.map(|()| true),
                pasted = self.console.read_secret("Address"), if has_input => pasted?,
            };
            match pasted {
                Some(address) => {
                    let params =
                        LoginRedirectParams { login_id: login_id.clone(), redirect_url: Secret(address) };
                    match self.client.call(params).await {
                        // Either this can be tried again, or the notice that the sign-in has ended is on its way.
                        Err(Error::Rpc(error)) => self.console.say(&error.message)?,
                        outcome => return Ok(outcome.map(|_| true)?),
                    }
                }
                None if self.console.is_terminal() => {
                    self.client.call(CancelLoginAccountParams { login_id }).await?;
                    return Ok(false);
                }
                // A pipe has ended, and the browser can still come back.
                None => has_input = false,
            }
        }
    }
}

/// Waits for the end of one sign-in. Dropping the future loses nothing.
async fn completion(events: &mut Events, login_id: &str) -> Result<()> {
    loop {
        let Event::Notification(notification) = events.next().await? else { continue };
        let (id, success, error) = match notification {
            ServerNotification::AccountLoginCompleted(ended) => (ended.login_id, ended.success, ended.error),
            ServerNotification::McpServerOauthLoginCompleted(ended) => {
                (Some(ended.login_id), ended.success, ended.error)
            }
            _ => continue,
        };
        if id.as_deref() == Some(login_id) {
            return success.then_some(()).context(error.unwrap_or_default());
        }
    }
}
