//! A scratch machine for tests: `home`, `user`, `etc` and a repository at `work`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::layers::{Layer, Origin};
use crate::{Config, ConfigError, Env, Sources};

pub struct World {
    root: tempfile::TempDir,
    pub sources: Sources,
}

impl World {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("work/.git")).unwrap();
        fs::write(root.path().join("work/.git/HEAD"), "ref: refs/heads/main\n").unwrap();
        let env = Env::from_iter([("HOME", root.path().join("user"))]);
        let sources = Sources {
            home: root.path().join("home"),
            cwd: root.path().join("work"),
            env,
            ..Sources::default()
        };
        Self { root, sources }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(self.path(target), self.path(path)).unwrap();
    }

    /// Loads with `settings` as our config.toml.
    pub fn load(&self, settings: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
        let ours = Layer::read(self.write("home/config.toml", settings), Origin::User)?;
        Config::load_with(&self.sources, ours, &self.path("etc"))
    }

    /// `text` without the scratch folder's own path.
    pub fn tidy(&self, text: impl ToString) -> String {
        text.to_string().replace(&format!("{}/", self.root.path().display()), "")
    }
}

/// `text` as UTF-8 with a byte order mark and as UTF-16, both with CRLF.
pub fn saved_on_windows(text: &str) -> [Vec<u8>; 2] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()]
}

/// Stands in for the sandbox: it hides whatever really lies in a `.ssh` folder.
pub fn open(path: &Path) -> io::Result<fs::File> {
    if path.canonicalize()?.iter().any(|part| part == ".ssh") {
        return Err(io::Error::other("hidden"));
    }
    crate::text::open_own(path)
}
