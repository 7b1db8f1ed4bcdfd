//! What a running command wants of the network: connections through its proxy, and a job's ports on this machine.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use threadkeep_agent::log::Notice;
use threadkeep_agent::machine::{Input, warning};
use threadkeep_sandbox::proxy::{self, Gate, Permit, Target};
use threadkeep_sandbox::{Ports, ProxyListener};
use threadkeep_tools::shell::{CommandSockets, Invocation};
use threadkeep_tools::timer::Pause;
use threadkeep_workspace::Workspaces;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Report, TurnContext};
use crate::connection::Subscribers;

/// For a command's proxy, and for each open port. Further connections wait in the listener's queue.
const MAX_CONNECTIONS: usize = 256;
const MAX_PORTS: usize = 8;
const MAX_NOTES: usize = 8;
/// From here up, Linux picks the ports that a program leaves to it.
const FIRST_EPHEMERAL_PORT: u16 = 32768;
/// After a failure to accept, as when descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The ports that have been opened on this machine for a thread's jobs, by the calls that started those.
pub type OpenPorts = Arc<Mutex<BTreeMap<String, Vec<u16>>>>;

/// The way from a running command to its thread, which a job still needs after its turn.
pub trait CommandAccess: Send + Sync {
    fn judge(&self, claim: Claim) -> BoxFuture<'static, Ruling>;

    /// Feeds the thread in a moment. Work must not wait for that, since a thread that leaves memory waits for its work.
    fn tell(&self, input: Input);
}

/// What the command that `call` started wants now.
pub struct Claim {
    pub call: String,
    pub script: String,
    pub wanted: Wanted,
    pub ended: CancellationToken,
}

/// A way out of the sandbox's network, or into it.
#[derive(Clone)]
pub enum Wanted {
    Connection(Target),
    Port(u16),
}

/// What the thread says to a [`Claim`].
pub enum Ruling {
    Allow(Permit),
    /// With what the model is told.
    Refuse(String),
    /// A question is open. Claim again when this is cancelled.
    Wait(CancellationToken),
}

/// The network of one command or job.
pub struct CommandNetwork {
    call: String,
    script: String,
    is_job: bool,
    thread: Arc<dyn Report>,
    thread_id: String,
    subscribers: Arc<Subscribers>,
    workspaces: Workspaces,
    open_ports: OpenPorts,
    timeout: Pause,
    ended: CancellationToken,
    has_claimed: AtomicBool,
    /// What the model should know, each once.
    notes: Mutex<Vec<String>>,
}

impl CommandNetwork {
    /// Serves the command that `invocation` will start. A job is served until it ends, and any other command
    /// until [`Self::finish`].
    pub fn attach(
        turn: &TurnContext,
        call: &str,
        script: &str,
        is_job: bool,
        invocation: &mut Invocation,
    ) -> Arc<Self> {
        let network = Arc::new(Self {
            call: call.to_owned(),
            script: script.to_owned(),
            is_job,
            thread: turn.reporter.clone(),
            thread_id: turn.thread_id().to_owned(),
            subscribers: turn.resources.subscribers.clone(),
            workspaces: turn.services().workspaces.clone(),
            open_ports: turn.resources.open_ports.clone(),
            timeout: invocation.timeout_pause(),
            ended: CancellationToken::new(),
            has_claimed: AtomicBool::new(false),
            notes: Mutex::default(),
        });
        tokio::spawn(network.clone().serve(invocation.hand_over_sockets()));
        network
    }

    /// Closes the command's connections and questions. Returns lines for the end of its result.
    pub fn finish(&self) -> String {
        self.ended.cancel();
        self.open_ports.lock().remove(&self.call);
        if self.has_claimed.swap(false, Ordering::Relaxed) {
            self.thread.tell(Input::CommandEnded { call: self.call.clone() });
        }
        self.notes.lock().iter().flat_map(|note| ["\n", note]).collect()
    }

    async fn serve(self: Arc<Self>, sockets: oneshot::Receiver<CommandSockets>) {
        let Ok(CommandSockets { proxy, ports }) = sockets.await else { return };
        tokio::select! {
            () = self.ended.cancelled() => {}
            () = self.serve_proxy(proxy) => {}
            () = self.offer_ports(ports), if self.is_job => drop(self.finish()),
        }
    }

    /// It never returns.
    async fn serve_proxy(self: &Arc<Self>, listener: Option<ProxyListener>) {
        let Some(listener) = listener else { return std::future::pending().await };
        serve_each(|| listener.accept(), |client| proxy::serve(client, self.clone())).await
    }

    /// Returns when the job has ended, which closes its ports.
    async fn offer_ports(self: &Arc<Self>, mut ports: Ports) {
        let mut offered = JoinSet::new();
        let mut count = 0;
        while let Some(port) = ports.next().await {
            // Servers open further ports for their workers and debuggers, which nobody wants in a browser.
            let is_incidental =
                port >= FIRST_EPHEMERAL_PORT && count > 0 && !self.script.contains(&port.to_string());
            if !is_incidental && count < MAX_PORTS {
                count += 1;
                offered.spawn(self.clone().offer_port(ports.clone(), port));
            }
        }
    }

    async fn offer_port(self: Arc<Self>, ports: Ports, port: u16) {
        if let Err(why) = self.claim(Wanted::Port(port)).await {
            return self.note(format!(
                "Port {port} of a job stays inside the sandbox, where commands can reach it. {why}"
            ));
        }
        let ipv4 = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Ok(listener) => listener,
            Err(error) => {
                let text =
                    format!("Port {port} cannot be opened on this machine: {error}. Serve on another port.");
                self.subscribers.notify(&warning(&self.thread_id, &text));
                return self.note(text);
            }
        };
        // Some clients try only this address for `localhost`, and some machines do not have it.
        let ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await.ok();
        self.open_ports.lock().entry(self.call.clone()).or_default().push(port);
        let accept = || async {
            let accepted = match &ipv6 {
                Some(ipv6) => {
                    tokio::select! { accepted = ipv4.accept() => accepted, accepted = ipv6.accept() => accepted }
                }
                None => ipv4.accept().await,
            };
            accepted.map(|(client, _)| client)
        };
        serve_each(accept, |client| forward(client, ports.clone(), port)).await
    }

    async fn claim(&self, wanted: Wanted) -> Result<Permit, String> {
        self.has_claimed.store(true, Ordering::Relaxed);
        let mut paused = None;
        loop {
            let claim = Claim {
                call: self.call.clone(),
                script: self.script.clone(),
                wanted: wanted.clone(),
                ended: self.ended.clone(),
            };
            match self.thread.judge(claim).await {
                Ruling::Allow(permit) => return Ok(permit),
                Ruling::Refuse(why) => return Err(why),
                Ruling::Wait(closed) => {
                    paused.get_or_insert_with(|| self.timeout.hold());
                    if self.is_job {
                        closed.cancelled().await;
                    } else {
                        let question = self.workspaces.open_question(&self.thread_id).await;
                        closed.cancelled().await;
                        question.close().await;
                    }
                }
            }
        }
    }

    fn note(&self, text: String) {
        let mut notes = self.notes.lock();
        if !is_news(&notes, &text) {
            return;
        }
        notes.push(text.clone());
        // A job has no result that is still to come.
        if self.is_job {
            self.thread.tell(Input::Notice(Notice { key: None, text }));
        }
    }
}

impl Gate for CommandNetwork {
    async fn admit(&self, target: &Target) -> Result<Permit, String> {
        let ruling = self.claim(Wanted::Connection(target.clone())).await;
        // The user knows their own answers and lists, so a refusal is noted before `failed` would warn of it.
        ruling.inspect_err(|why| self.note(not_connected(target, why)))
    }

    fn failed(&self, target: &Target, why: &str) {
        let text = not_connected(target, why);
        if is_news(&self.notes.lock(), &text) {
            self.subscribers.notify(&warning(&self.thread_id, &text));
        }
        self.note(text);
    }
}

fn not_connected(target: &Target, why: &str) -> String {
    format!("The sandbox's proxy did not connect to {}. {why}", target.host)
}

fn is_news(notes: &[String], text: &str) -> bool {
    notes.len() < MAX_NOTES && !notes.iter().any(|note| note == text)
}

async fn forward(client: TcpStream, ports: Ports, port: u16) {
    if let Ok(server) = ports.connect(port).await {
        let _ = client.set_nodelay(true).and(server.set_nodelay(true));
        proxy::relay(client, server).await;
    }
}

/// Serves connections until it is dropped, which ends them all.
pub(super) async fn serve_each<Accept, Serve>(accept: impl Fn() -> Accept, serve: impl Fn(TcpStream) -> Serve)
where
    Accept: Future<Output = std::io::Result<TcpStream>>,
    Serve: Future<Output = ()> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok(client) => drop(connections.spawn(serve(client))),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            },
        }
    }
}
