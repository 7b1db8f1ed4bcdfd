//! Trusting a project's own settings.

use std::path::PathBuf;

words! {
    /// Whether the user has trusted a file or a hook as it is now.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum TrustStatus {
        #[default]
        Untrusted,
        /// It was trusted, and has changed since.
        Modified,
        Trusted,
        /// A hook of the machine's administrator, which needs no trust.
        Managed,
    }
}

objects! {
    /// Asks what a project's files would do once trusted.
    #[derive(Default)]
    pub struct ProjectTrustReadParams {
        /// A folder of the project. The connection's directory unless given.
        pub cwd: Option<PathBuf>,
    }

    /// Trusts a project's files and hooks as they are now, or takes that back.
    #[derive(Default)]
    pub struct ProjectTrustWriteParams {
        pub cwd: Option<PathBuf>,
        pub trusted: bool,
        /// The `hash` of what the user was shown. The write fails if the files have changed since.
        pub expected_hash: Option<String>,
    }

    /// The files of settings that apply in a folder of a project.
    #[derive(Default)]
    pub struct ProjectTrustResponse {
        /// The project's root.
        pub project: PathBuf,
        /// Whether anything is left out.
        pub needs_trust: bool,
        /// Changes whenever one of the files does.
        pub hash: String,
        pub files: Vec<ProjectFileTrust>,
    }

    /// One of a project's files of settings.
    #[derive(Default)]
    pub struct ProjectFileTrust {
        pub path: PathBuf,
        pub status: TrustStatus,
        pub text: String,
        /// What of it waits for trust, in words for the user.
        pub left_out: Vec<String>,
    }
}
