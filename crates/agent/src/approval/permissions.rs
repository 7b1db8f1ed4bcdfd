//! What one command may do beyond its sandbox, while it stays inside.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Additions to the sandbox of one command. Once a call is prepared, its paths are real ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Permissions {
    /// Paths that the sandbox would hide.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write: Vec<PathBuf>,
    /// Git directories to write, whose hooks and settings stay protected.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub git: Vec<PathBuf>,
    /// The machine's own network, with no proxy between.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub network: bool,
    /// Ports of the machine's loopback.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<u16>,
}

impl Permissions {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn writes(&self) -> bool {
        !self.write.is_empty() || !self.git.is_empty()
    }

    /// Whether `other` asks for nothing more. Paths must be the same, since naming a path inside a granted
    /// folder can lift a protection that the folder's grant leaves.
    pub fn includes(&self, other: &Self) -> bool {
        fn has_all<T: PartialEq>(granted: &[T], wanted: &[T]) -> bool {
            wanted.iter().all(|one| granted.contains(one))
        }
        has_all(&self.read, &other.read)
            && has_all(&self.write, &other.write)
            && has_all(&self.git, &other.git)
            && has_all(&self.ports, &other.ports)
            && (self.network || !other.network)
    }

    /// Whether it holds only git directories and ports, which many different commands need in the same way.
    pub(super) fn suits_any_command(&self) -> bool {
        self.read.is_empty() && self.write.is_empty() && !self.network
    }

    /// What follows "may", with the widest part first.
    pub fn describe(&self) -> String {
        let mut parts = Vec::new();
        if self.network {
            parts.push("use the whole network, this machine and private addresses included".to_owned());
        }
        parts.extend(self.read.iter().map(|path| format!("read the hidden {}", path.display())));
        parts.extend(self.write.iter().map(|path| format!("write {}", path.display())));
        parts.extend(self.git.iter().map(|path| {
            format!(
                "write the git repository at {} and its project's skills, except hooks, remotes and settings that run programs",
                path.display()
            )
        }));
        parts.extend(self.ports.iter().map(|port| format!("connect to port {port} of this machine")));
        parts.join("; ")
    }
}
