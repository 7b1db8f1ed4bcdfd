//! The Threadkeep daemon: connections, method handlers, and the threads that they share.
//!
//! Its modules are layers, and each imports only from those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `server` | Accepts sockets, greets them and reads their messages |
//! | `methods` | Translates the protocol |
//! | `daemon` | Holds the connections, the threads and the services together |
//! | `thread` | Loaded threads: feeding the machine, starting turns, reverts, recovery |
//! | `work` | What the machine's effects ask for |
//! | `connection` | Outboxes and subscribers |
//! | `settings` | From the layers of configuration and a request to what a turn runs with |
//! | `services` | The store, models, MCP servers and workspaces |
//! | `pools`, `memory`, `heap`, `error` | Bounds on slow work and on memory, and the one error type |

mod connection;
mod daemon;
mod error;
mod heap;
mod memory;
mod methods;
mod pools;
mod server;
mod services;
mod settings;
mod thread;
mod work;

use std::sync::atomic::{AtomicU64, Ordering};

pub use server::{Options, StartError, run};
pub use settings::ProjectRules;

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// A number that this process has not used before.
fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    const LAYERS: [&str; 12] = [
        "server",
        "methods",
        "daemon",
        "thread",
        "work",
        "connection",
        "settings",
        "services",
        "pools",
        "memory",
        "heap",
        "error",
    ];

    fn check(path: &Path, above: &[&str]) {
        if path.is_dir() {
            return fs::read_dir(path).unwrap().for_each(|entry| check(&entry.unwrap().path(), above));
        }
        let source = fs::read_to_string(path).unwrap();
        for import in source.split("crate::").skip(1) {
            let names = match import.strip_prefix('{') {
                Some(list) => list.split('}').next(),
                None => import.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next(),
            };
            for name in names.unwrap().split(',').map(str::trim) {
                assert!(!above.contains(&name), "{} imports {name}, which is above it", path.display());
            }
        }
    }

    #[test]
    fn imports_run_only_downward() {
        for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
            let path = entry.unwrap().path();
            if !path.ends_with("lib.rs") {
                let layer = LAYERS.iter().position(|name| path.file_stem().unwrap() == *name);
                check(&path, &LAYERS[..layer.expect("a new module needs a layer")]);
            }
        }
    }
}
