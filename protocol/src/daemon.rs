//! The daemon itself. All of these methods are Threadkeep's own.

use std::path::PathBuf;

words! {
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
    #[derive(Default)]
    pub struct DaemonStatusParams {}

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

    #[derive(Default)]
    pub struct DaemonStopParams {
        /// Interrupts running turns. Without it they make the request fail.
        pub force: Option<bool>,
    }

    #[derive(Default)]
    pub struct DaemonDoctorParams {}

    #[derive(Default)]
    pub struct DaemonDoctorResponse {
        pub checks: Vec<DoctorCheck>,
    }

    #[derive(Default)]
    pub struct DoctorCheck {
        pub name: String,
        pub status: CheckStatus,
        pub detail: String,
    }
}
