//! What a command asks for while it runs: a connection to a host, or a port of this machine to serve on.

use serde::{Deserialize, Serialize};
use threadkeep_protocol::NetworkApprovalProtocol;

use super::{Grant, Verdict};
use crate::Settings;
use crate::context::may_escalate;

/// A way out of the sandbox's network, or into it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Connecting to any port of this host, through the proxy.
    Host(String),
    /// Opening a job's port on this machine's loopback.
    Port(u16),
}

/// An [`Access`] that a running command or job wants, with what a question shows of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessRequest {
    pub access: Access,
    /// How the command asked for a host.
    pub protocol: Option<NetworkApprovalProtocol>,
    pub script: String,
}

/// What the configuration and the project's rules say of an [`Access`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Allowed,
    Denied,
    Unlisted,
}

impl Access {
    pub fn verdict(&self, settings: &Settings, grants: &[Grant], listing: Listing) -> Verdict {
        if settings.planning {
            return Verdict::Refuse("Plan mode has no network.".to_owned());
        }
        match listing {
            Listing::Denied => Verdict::Refuse("The user's rules deny it.".to_owned()),
            Listing::Allowed => Verdict::Run,
            // The command is still in the sandbox that the thread had when it started.
            Listing::Unlisted if settings.has_full_access() => Verdict::Run,
            Listing::Unlisted if !may_escalate(settings) => Verdict::Refuse(self.nobody_to_ask()),
            Listing::Unlisted if grants.contains(&Grant::Access(self.clone())) => Verdict::Run,
            Listing::Unlisted => Verdict::Ask(None),
        }
    }

    /// What the model is told in place of an answer.
    pub fn nobody_to_ask(&self) -> String {
        let what = match self {
            Self::Host(host) => host.clone(),
            Self::Port(port) => format!("--port {port}"),
        };
        format!(
            "Nobody can be asked. The user can allow it by running `threadkeep permissions allow {what}` in the project."
        )
    }
}
