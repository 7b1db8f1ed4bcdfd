//! The listener, with a thread for each connection.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use crate::http::{read_request, write_plain};
use crate::render::Stream;
use crate::request::Request;
use crate::script::Script;
use crate::step::{Answer, Step};
use crate::strict::Service;

const COMPACT: &str = "/v1/responses/compact";
const BACKLOG: i32 = 4096;
/// How long `wait_for` waits. It only turns a hung test into a failed one.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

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
    strict: Option<Service>,
    refusals: Vec<String>,
    record: Option<File>,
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
            strict: script.strict,
            refusals: Vec::new(),
            record: script
                .record
                .map(|path| File::options().create(true).append(true).open(path))
                .transpose()?,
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
        self.shared.state.lock().steps.extend(steps);
    }

    /// Sets the answer for when no step is queued.
    pub fn otherwise(&self, step: Step) {
        self.shared.state.lock().otherwise = step;
    }

    /// Sets the answer of `/responses/compact`, which is otherwise 404.
    pub fn compact(&self, step: Step) {
        self.route(COMPACT, step);
    }

    /// Sets the answer for a path such as `/api/ps`, whatever the method. Paths with none get 404.
    pub fn route(&self, path: &str, step: Step) {
        self.shared.state.lock().routes.insert(path.to_owned(), step);
    }

    /// From now on refuses what `service` would refuse. A refused request takes no step.
    pub fn strict(&self, service: Service) {
        self.shared.state.lock().strict = Some(service);
    }

    /// Why strict mode has refused requests so far.
    pub fn refusals(&self) -> Vec<String> {
        self.shared.state.lock().refusals.clone()
    }

    /// From now on records requests without their bodies, for long runs. Steps still see them.
    pub fn forget_bodies(&self) {
        self.shared.state.lock().keep_bodies = false;
    }

    /// The requests to the model so far, oldest first.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.shared.state.lock().requests.clone()
    }

    #[track_caller]
    pub fn last_request(&self) -> Arc<Request> {
        self.shared.state.lock().requests.last().cloned().expect("the model has been asked")
    }

    /// The requests for another path, known by its end, such as `/responses/compact`.
    pub fn requests_to(&self, path: &str) -> Vec<Arc<Request>> {
        self.shared
            .state
            .lock()
            .other_requests
            .iter()
            .filter(|request| request.is_for(path))
            .cloned()
            .collect()
    }

    /// Blocks until the model has had `count` requests, and gives the last of them.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Arc<Request> {
        let mut state = self.shared.state.lock();
        self.shared.arrival.wait_while_for(&mut state, |state| state.requests.len() < count, WAIT_TIMEOUT);
        let request = count.checked_sub(1).and_then(|index| state.requests.get(index)).cloned();
        let Some(request) = request else {
            panic!("waited for request {count}, counting from 1, but there were {}", state.requests.len())
        };
        request
    }

    /// How many connections have been made to it.
    pub fn connections(&self) -> usize {
        self.shared.state.lock().accepted
    }
}

impl Drop for Scripted {
    fn drop(&mut self) {
        self.shared.state.lock().stopped = true;
        // A connection is the portable way to wake a thread in `accept`.
        if let (Ok(_), Some(acceptor)) = (TcpStream::connect(self.address), self.acceptor.take()) {
            let _ = acceptor.join();
        }
        let state = self.shared.state.lock();
        for connection in state.connections.iter().filter_map(Weak::upgrade) {
            let _ = connection.shutdown(Shutdown::Both);
        }
        assert!(!state.step_panicked || thread::panicking(), "a step of the scripted model panicked");
    }
}

impl Shared {
    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for connection in listener.incoming() {
            let mut state = self.state.lock();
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
                            self.state.lock().step_panicked = true;
                            Step::error(400, "a step of the scripted model panicked")
                        });
                    }
                    Answer::Plain { status, headers, body } => {
                        break write_plain(&mut out, status, &headers, &body)?;
                    }
                    Answer::Stream { parts, usage, framed } => {
                        let strict = self.state.lock().strict;
                        break Stream { out: &mut out, request: &request, number, strict }
                            .write(&parts, usage, framed)?;
                    }
                }
            }
        }
    }

    /// Gives the step that answers `request`, and how many requests the model has had.
    fn record(&self, request: &Arc<Request>) -> (Step, usize) {
        let mut state = self.state.lock();
        let kept = if state.keep_bodies { request.clone() } else { Arc::new(request.without_body()) };
        let step = if request.wire().is_some() {
            state.requests.push(kept);
            self.arrival.notify_all();
            let refusal = state.strict.and_then(|service| service.check(request).err());
            if let Some(file) = &mut state.record {
                let body: Value = serde_json::from_slice(&request.raw).unwrap_or_default();
                let line = format!("{}\n", json!({ "path": request.path, "body": body, "refusal": refusal }));
                if let Err(error) = file.write_all(line.as_bytes()) {
                    eprintln!("cannot record a request: {error}");
                }
            }
            state.refusals.extend(refusal.clone());
            match refusal {
                Some(refusal) => Step::error(400, &refusal),
                None => state.steps.pop_front().unwrap_or_else(|| state.otherwise.clone()),
            }
        } else {
            state.other_requests.push(kept);
            let route = request.path.split('?').next().and_then(|path| state.routes.get(path));
            route.cloned().unwrap_or_else(|| Step::error(404, "Not Found"))
        };
        (step, state.requests.len())
    }
}
