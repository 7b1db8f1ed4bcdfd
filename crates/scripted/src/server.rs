//! The listener, with a thread for each connection.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufReader, BufWriter};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;

use crate::http::{read_request, write_plain};
use crate::render::Renderer;
use crate::request::Request;
use crate::script::Script;
use crate::step::{Answer, Step};

const COMPACT: &str = "/v1/responses/compact";
const BACKLOG: i32 = 4096;
/// How long `wait_for` waits. It only turns a hung test into a failed one.
const PATIENCE: Duration = Duration::from_secs(60);

/// A running endpoint. Dropping it closes its port and its connections.
pub struct Scripted {
    address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

struct Shared {
    state: Mutex<State>,
    arrival: Condvar,
}

struct State {
    steps: VecDeque<Step>,
    otherwise: Step,
    routes: BTreeMap<String, Step>,
    requests: Vec<Arc<Request>>,
    other_requests: Vec<Arc<Request>>,
    keep_bodies: bool,
    accepted: usize,
    connections: Vec<Weak<TcpStream>>,
    step_panicked: bool,
    stopped: bool,
}

impl Scripted {
    /// Listens on a free port. Until told otherwise it answers "done".
    pub fn start() -> Self {
        Self::listen(0, Script::default()).expect("loopback has a free port")
    }

    /// Serves `script` on `port` of 127.0.0.1, or on a free one for 0.
    pub fn listen(port: u16, script: Script) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        // The standard library's backlog of 128 stalls a crowd of clients for a second.
        rustix::net::listen(&listener, BACKLOG)?;
        let models = json!({ "object": "list", "data": [{ "id": "scripted", "object": "model" }] });
        let mut routes = BTreeMap::from([("/v1/models".to_owned(), Step::http(200, models))]);
        routes.extend(script.compact.map(|step| (COMPACT.to_owned(), step)));
        let state = State {
            steps: script.steps.into(),
            otherwise: script.otherwise.unwrap_or_else(|| Step::say("done")),
            routes,
            requests: Vec::new(),
            other_requests: Vec::new(),
            keep_bodies: true,
            accepted: 0,
            connections: Vec::new(),
            step_panicked: false,
            stopped: false,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), arrival: Condvar::new() });
        let (address, for_acceptor) = (listener.local_addr()?, shared.clone());
        let acceptor = thread::Builder::new().spawn(move || for_acceptor.accept(&listener))?;
        Ok(Self { address, shared, acceptor: Some(acceptor) })
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// A config.toml that selects this endpoint. It ends inside the provider's table, so more keys of
    /// the provider go after it, and top-level keys before it.
    pub fn config(&self) -> String {
        format!(
            "model = \"scripted\"\nmodel_provider = \"scripted\"\n\n\
             [model_providers.scripted]\nname = \"scripted\"\nbase_url = \"{}\"\n",
            self.base_url()
        )
    }

    /// Queues steps. Each request to the model takes the next.
    pub fn script(&self, steps: impl IntoIterator<Item = Step>) {
        self.shared.state().steps.extend(steps);
    }

    /// Sets the answer for when no step is queued.
    pub fn otherwise(&self, step: Step) {
        self.shared.state().otherwise = step;
    }

    /// Sets the answer of `/responses/compact`, which is otherwise 404.
    pub fn compact(&self, step: Step) {
        self.route(COMPACT, step);
    }

    /// Sets the answer for a path such as `/api/ps`, whatever the method. Paths with none get 404.
    pub fn route(&self, path: &str, step: Step) {
        self.shared.state().routes.insert(path.to_owned(), step);
    }

    /// From now on records requests without their bodies, for long runs. Steps still see them.
    pub fn forget_bodies(&self) {
        self.shared.state().keep_bodies = false;
    }

    /// The requests to the model so far, oldest first.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.shared.state().requests.clone()
    }

    #[track_caller]
    pub fn last_request(&self) -> Arc<Request> {
        self.shared.state().requests.last().cloned().expect("the model has been asked")
    }

    /// The requests for another path, known by its end, such as `/responses/compact`.
    pub fn requests_to(&self, path: &str) -> Vec<Arc<Request>> {
        self.shared.state().other_requests.iter().filter(|request| request.is_for(path)).cloned().collect()
    }

    /// Blocks until the model has had `count` requests, and gives the last of them.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Arc<Request> {
        let waited = self
            .shared
            .arrival
            .wait_timeout_while(self.shared.state(), PATIENCE, |state| state.requests.len() < count);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let request = count.checked_sub(1).and_then(|index| state.requests.get(index)).cloned();
        let Some(request) = request else {
            panic!("waited for request {count}, counting from 1, but there were {}", state.requests.len())
        };
        request
    }

    /// How many connections have been made to it.
    pub fn connections(&self) -> usize {
        self.shared.state().accepted
    }
}

impl Drop for Scripted {
    fn drop(&mut self) {
        self.shared.state().stopped = true;
        // A connection is the portable way to wake a thread in `accept`.
        if let (Ok(_), Some(acceptor)) = (TcpStream::connect(self.address), self.acceptor.take()) {
            let _ = acceptor.join();
        }
        let state = self.shared.state();
        for connection in state.connections.iter().filter_map(Weak::upgrade) {
            let _ = connection.shutdown(Shutdown::Both);
        }
        assert!(!state.step_panicked || thread::panicking(), "a step of the scripted model panicked");
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for connection in listener.incoming() {
            let mut state = self.state();
            if state.stopped {
                return;
            }
            let Ok(connection) = connection.map(Arc::new) else {
                // Out of file descriptors, until some connection closes.
                drop(state);
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            state.accepted += 1;
            state.connections.retain(|connection| connection.strong_count() > 0);
            state.connections.push(Arc::downgrade(&connection));
            drop(state);
            let shared = self.clone();
            // If no thread can start, the connection closes, which the client sees.
            let _ = thread::Builder::new().spawn(move || shared.serve(&connection));
        }
    }

    fn serve(&self, connection: &TcpStream) -> io::Result<()> {
        connection.set_nodelay(true)?;
        let mut reader = BufReader::new(connection);
        let mut out = BufWriter::with_capacity(64 << 10, connection);
        loop {
            let request = match read_request(&mut reader) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return write_plain(&mut out, 400, &BTreeMap::new(), &error.to_string().into());
                }
                request => Arc::new(request?),
            };
            let (mut step, number) = self.record(&request);
            loop {
                match step.0 {
                    Answer::Computed(answer) => {
                        step = catch_unwind(AssertUnwindSafe(|| answer(&request))).unwrap_or_else(|_| {
                            self.state().step_panicked = true;
                            Step::error(400, "a step of the scripted model panicked")
                        });
                    }
                    Answer::Plain { status, headers, body } => {
                        break write_plain(&mut out, status, &headers, &body)?;
                    }
                    Answer::Stream { parts, usage, framed } => {
                        let chat = request.is_for("/chat/completions");
                        break Renderer::new(&mut out, chat, number).stream(&parts, usage, framed)?;
                    }
                }
            }
        }
    }

    /// Gives the step that answers `request`, and how many requests the model has had.
    fn record(&self, request: &Arc<Request>) -> (Step, usize) {
        let mut state = self.state();
        let kept = if state.keep_bodies { request.clone() } else { Arc::new(request.without_body()) };
        let step = if request.is_for_the_model() {
            state.requests.push(kept);
            self.arrival.notify_all();
            state.steps.pop_front().unwrap_or_else(|| state.otherwise.clone())
        } else {
            state.other_requests.push(kept);
            let route = request.path.split('?').next().and_then(|path| state.routes.get(path));
            route.cloned().unwrap_or_else(|| Step::error(404, "Not Found"))
        };
        (step, state.requests.len())
    }
}
