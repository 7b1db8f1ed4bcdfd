//! Who a ChatGPT login belongs to, from the claims of its ID token.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use threadkeep_protocol::{Account, PlanType};

/// The claim under which OpenAI gives the facts of an account.
pub(super) const ACCOUNT_CLAIM: &str = "https://api.openai.com/auth";

/// What is shown of a login. Nothing is allowed or refused because of it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub email: Option<String>,
    pub plan: Option<String>,
}

impl Identity {
    pub fn from_claims(claims: &Value) -> Self {
        let email = claims["email"].as_str().or(claims["https://api.openai.com/profile"]["email"].as_str());
        let plan = claims[ACCOUNT_CLAIM]["chatgpt_plan_type"].as_str();
        Self { email: email.map(str::to_owned), plan: plan.map(str::to_owned) }
    }
}

impl From<Identity> for Account {
    fn from(identity: Identity) -> Self {
        let plan_type = serde_json::from_value(identity.plan.into()).unwrap_or(PlanType::Unknown);
        Self::Chatgpt { email: identity.email, plan_type }
    }
}

/// The claims of a JSON Web Token, or null if it is none. Its signature is not checked.
pub(super) fn claims(token: &str) -> Value {
    let payload = token.split('.').nth(1).and_then(|payload| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
    payload.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}
