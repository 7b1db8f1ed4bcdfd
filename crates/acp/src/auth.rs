//! Signing in from an editor.

use agent_client_protocol::Error;
use agent_client_protocol::v1::schema::{self as acp, AuthMethod, AuthMethodAgent, AuthMethodTerminal};
use serde_json::json;
use threadkeep_client::text::printable;
use threadkeep_client::{Client, Connector, Event, browser};
use threadkeep_protocol::{
    CancelLoginAccountParams, GetAccountParams, LoginAccountParams, LoginAccountResponse, ServerNotification,
};

use crate::{CLIENT_NAME, failure, from_daemon, invalid, meta};

const IN_TERMINAL: &str = "login";
const CHATGPT: &str = "chatgpt";
const NO_MODEL: &str = "Threadkeep has no model to work with yet. Run `threadkeep login` in a terminal.";

/// Some editors call the first method unasked, so that one opens nothing by itself.
pub fn methods(capabilities: &acp::ClientCapabilities, connector: &Connector) -> Vec<AuthMethod> {
    let (name, description) = ("Sign in or store a key", "Runs `threadkeep login` in a terminal");
    let in_terminal = if capabilities.auth.terminal {
        let method = AuthMethodTerminal::new(IN_TERMINAL, name).description(description);
        AuthMethod::Terminal(method.args(vec!["--login".to_owned()]))
    } else {
        // This is the form that Zed had before the protocol got one.
        let command =
            json!({ "command": connector.program.to_string_lossy(), "args": ["login"], "label": name });
        let method = AuthMethodAgent::new(IN_TERMINAL, name).description(description);
        AuthMethod::Agent(method.meta(meta("terminal-auth", command)))
    };
    let chatgpt = AuthMethodAgent::new(CHATGPT, "Continue with ChatGPT").description("Opens a browser");
    vec![in_terminal, AuthMethod::Agent(chatgpt)]
}

pub async fn authenticate(connector: &Connector, method: &str) -> Result<acp::AuthenticateResponse, Error> {
    let (client, mut events) = Client::connect(connector, CLIENT_NAME).await.map_err(from_daemon)?;
    match method {
        IN_TERMINAL if has_no_model(&client).await => return Err(required(NO_MODEL)),
        IN_TERMINAL => return Ok(acp::AuthenticateResponse::new()),
        CHATGPT => {}
        _ => return Err(invalid(format!("the ways to sign in are `{IN_TERMINAL}` and `{CHATGPT}`"))),
    }
    let LoginAccountResponse::Chatgpt { login_id, auth_url } =
        client.call(LoginAccountParams::Chatgpt).await.map_err(from_daemon)?
    else {
        return Err(failure("the daemon gave no address to sign in at"));
    };
    if !browser::open(&auth_url) {
        let _ = client.call(CancelLoginAccountParams { login_id }).await;
        return Err(failure(
            "No browser can be opened here. Run `threadkeep login --no-browser` in a terminal.",
        ));
    }
    loop {
        if let Event::Notification(ServerNotification::AccountLoginCompleted(ended)) =
            events.next().await.map_err(from_daemon)?
            && ended.login_id.as_ref() == Some(&login_id)
        {
            let error = ended.error.unwrap_or_default();
            return if ended.success { Ok(acp::AuthenticateResponse::new()) } else { Err(failure(error)) };
        }
    }
}

/// Why a thread could not be started, as an error that makes the editor offer to sign in if that would help.
pub async fn could_not_start(client: &Client, error: threadkeep_client::Error) -> Error {
    if has_no_model(client).await { required(NO_MODEL) } else { from_daemon(error) }
}

pub fn required(message: &str) -> Error {
    Error::new(acp::ErrorCode::AuthRequired, printable(message))
}

async fn has_no_model(client: &Client) -> bool {
    client.call(GetAccountParams {}).await.is_ok_and(|account| account.model_provider.is_none())
}
