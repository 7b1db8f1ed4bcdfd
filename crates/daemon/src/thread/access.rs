//! Judging what a running command wants, under the settings and the rules of this moment.

use futures_util::future::BoxFuture;
use threadkeep_agent::approval::{Access, AccessRequest};
use threadkeep_agent::machine::{AccessVerdict, Input};
use threadkeep_protocol::NetworkApprovalProtocol;
use threadkeep_sandbox::proxy::{Permit, Protocol};

use super::Thread;
use super::effects::Reporter;
use crate::work::network::{Claim, CommandAccess, Ruling, Wanted};

const ENDED: &str = "The command has ended.";

/// A job outlives the reloads of its thread, so this does not ask for a generation as a report does.
impl CommandAccess for Reporter {
    fn judge(&self, claim: Claim) -> BoxFuture<'static, Ruling> {
        let handle = self.handle.clone();
        // The caller is dropped when its client hangs up, and feeding a thread must not stop halfway.
        let judged = tokio::spawn(async move {
            let mut thread = handle.lock().await.ok_or(ENDED)?;
            thread.judge_access(claim).await
        });
        Box::pin(async move {
            judged.await.unwrap_or_else(|error| Err(error.to_string())).unwrap_or_else(Ruling::Refuse)
        })
    }

    fn tell(&self, input: Input) {
        self.handle.clone().tell(input);
    }
}

impl Thread {
    async fn judge_access(&mut self, Claim { call, script, wanted, ended }: Claim) -> Result<Ruling, String> {
        if ended.is_cancelled() || self.stale {
            return Err(ENDED.to_owned());
        }
        let turn_config = self.turn_config().map_err(|error| error.message)?;
        let (access, protocol, (listing, permit)) = match wanted {
            Wanted::Connection(target) => {
                let protocol = match target.protocol {
                    Protocol::Http => NetworkApprovalProtocol::Http,
                    Protocol::Connect => NetworkApprovalProtocol::Https,
                    Protocol::Socks5 => NetworkApprovalProtocol::Socks5Tcp,
                };
                (Access::Host(target.host.to_string()), Some(protocol), turn_config.route_to(&target)?)
            }
            Wanted::Port(port) => {
                (Access::Port(port), None, (turn_config.listing_of_port(port), Permit::default()))
            }
        };
        let mut verdict = self.machine.judge_access(&call, &access, listing);
        if verdict == AccessVerdict::Ask {
            let request = AccessRequest { access: access.clone(), protocol, script };
            let requested = Input::AccessRequested { call: call.clone(), request };
            self.feed(None, [requested]).await.map_err(|error| error.message)?;
            verdict = self.machine.judge_access(&call, &access, listing);
        }
        match verdict {
            AccessVerdict::Allow => Ok(Ruling::Allow(permit)),
            AccessVerdict::Refuse(why) => Err(why),
            AccessVerdict::Wait(question) if let Some(closed) = self.when_closed(question) => {
                Ok(Ruling::Wait(closed))
            }
            AccessVerdict::Wait(_) | AccessVerdict::Ask => Err(access.nobody_to_ask()),
        }
    }
}
