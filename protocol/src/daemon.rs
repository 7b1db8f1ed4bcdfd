//! The daemon itself. All of these methods are Threadkeep's own.

use std::path::PathBuf;

words! {
    /// The outcome of one of the doctor's checks.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum CheckStatus {
        #[default]
        Ok,
        Warning,
        Error,
    }
}

objects! {
    /// Asks what the daemon is doing.
    #[derive(Default)]
    pub struct DaemonStatusParams {}

    /// Which daemon this is, and how busy it is.
    #[derive(Default)]
    pub struct DaemonStatusResponse {
        pub pid: u32,
        pub version: String,
        pub home: PathBuf,
        /// Unix seconds.
        pub started_at: i64,
        pub clients: usize,
        pub loaded_threads: usize,
        pub running_turns: usize,
        pub sandbox_level: String,
        /// Why the sandbox is weaker than it could be.
        pub sandbox_note: Option<String>,
    }

    /// Asks the daemon to exit.
    #[derive(Default)]
    pub struct DaemonStopParams {
        /// Interrupts running turns and ends jobs. Without it either makes the request fail.
        pub force: Option<bool>,
    }

    /// Asks the daemon to check its settings, endpoint, sandbox and store.
    #[derive(Default)]
    pub struct DaemonDoctorParams {
        /// Checks all of the store, however large it is.
        pub full: Option<bool>,
    }

    /// What the daemon's checks found.
    #[derive(Default)]
    pub struct DaemonDoctorResponse {
        pub checks: Vec<DoctorCheck>,
    }

    /// One check and what it found.
    #[derive(Default)]
    pub struct DoctorCheck {
        pub name: String,
        pub status: CheckStatus,
        pub detail: String,
    }
}
