//! Finding sessions' files, and reading their lines.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ruzstd::decoding::StreamingDecoder;
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use crate::session::{Builder, Session};

const CURRENT: &str = "sessions";
const ARCHIVED: &str = "archived_sessions";
/// Files lie in folders for the year, the month and the day.
const MAX_DEPTH: usize = 4;
const MAX_SESSION_BYTES: u64 = 1 << 30;
const UUID_BYTES: usize = 36;

/// The sessions in Codex's folder.
pub struct CodexHome {
    /// The newest file of each thread, oldest thread first.
    pub sessions: Vec<SessionFile>,
    /// The folders that could not be listed, and why.
    pub unreadable: Vec<(PathBuf, String)>,
    /// Every file, by the id that another file would refer to it by.
    files: HashMap<Uuid, SessionFile>,
    names: HashMap<String, String>,
}

/// One file of a session. A revert starts another.
#[derive(Clone, Debug)]
pub struct SessionFile {
    pub path: PathBuf,
    pub thread: Uuid,
    pub modified: SystemTime,
    /// The thread's id in its first file, and a later one in the others.
    id: Uuid,
    is_archived: bool,
}

/// One line of a file.
#[derive(Deserialize)]
pub(crate) struct Line {
    pub timestamp: Option<String>,
    ordinal: Option<u64>,
    #[serde(rename = "type", default)]
    pub kind: String,
    #[serde(default)]
    pub payload: Value,
}

impl CodexHome {
    /// A quick look, for a hint.
    pub fn has_sessions(home: &Path) -> bool {
        fs::read_dir(home.join(CURRENT)).is_ok_and(|mut entries| entries.next().is_some())
    }

    pub fn scan(home: &Path) -> Self {
        let mut found = Self {
            sessions: Vec::new(),
            unreadable: Vec::new(),
            files: HashMap::new(),
            names: read_names(home),
        };
        found.visit(&home.join(CURRENT), false, 0);
        found.visit(&home.join(ARCHIVED), true, 0);
        let mut files: Vec<_> = found.files.values().collect();
        // Ids begin with the time at which they were made.
        files.sort_by_key(|file| (file.id != file.thread, file.id));
        let newest: BTreeMap<_, _> = files.into_iter().map(|file| (file.thread, file.clone())).collect();
        found.sessions = newest.into_values().collect();
        found
    }

    fn visit(&mut self, folder: &Path, is_archived: bool, depth: usize) {
        let entries = match fs::read_dir(folder) {
            Ok(entries) => entries,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return,
            Err(error) => return self.unreadable.push((folder.to_owned(), error.to_string())),
        };
        for path in entries.flatten().map(|entry| entry.path()) {
            let Ok(metadata) = path.metadata() else { continue };
            if metadata.is_dir() && depth < MAX_DEPTH {
                self.visit(&path, is_archived, depth + 1);
            }
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let stem = name.trim_end_matches(".zst").strip_suffix(".jsonl");
            let Some(stem) = stem.filter(|stem| stem.starts_with("rollout-") && metadata.is_file()) else {
                continue;
            };
            let Some((thread, id)) = ids_in(stem) else {
                self.unreadable.push((path, "its name has no thread id".to_owned()));
                continue;
            };
            // While Codex packs or unpacks a file, the plain one is the whole.
            if !is_packed(&path) || !self.files.contains_key(&id) {
                let modified = metadata.modified().unwrap_or_else(|_| SystemTime::now());
                self.files.insert(id, SessionFile { path, thread, modified, id, is_archived });
            }
        }
    }

    /// `None` for a session with no turn, and for a sub-agent's, whose results are in its parent's. The error is
    /// the reason why it cannot be read.
    pub fn read(&self, file: &SessionFile) -> Result<Option<Session>, String> {
        let meta = first_line(&file.path)?;
        if meta["source"].get("subagent").or(meta["source"].get("internal")).is_some() {
            return Ok(None);
        }
        let mut builder = Builder::new(file.thread.to_string(), &meta);
        let mut room = MAX_SESSION_BYTES;
        for (part, end) in self.chain(file, meta)?.into_iter().rev() {
            let mut next_ordinal = 0;
            let read = read_lines(&part.path, &mut room, |line| {
                next_ordinal = line.ordinal.map_or(next_ordinal, |ordinal| ordinal.saturating_add(1));
                if end.is_none_or(|end| next_ordinal <= end) {
                    builder.take(line);
                }
                end.is_none_or(|end| next_ordinal < end)
            });
            match read {
                Err(reason) if part.id == file.id => return Err(reason),
                Err(reason) => return Err(in_earlier_file(part, &reason)),
                Ok(()) if end.is_some_and(|end| next_ordinal < end) => {
                    return Err(in_earlier_file(part, "it is cut short"));
                }
                Ok(()) => {}
            }
        }
        let mut session = builder.finish();
        session.name = self.names.get(&session.origin.id).filter(|name| !name.is_empty()).cloned();
        session.is_archived = file.is_archived;
        Ok(Some(session).filter(|session| !session.turns.is_empty()))
    }

    /// A fork or a revert holds only what it adds. These are its files, newest first, each with the ordinal
    /// before which it counts.
    fn chain<'a>(
        &'a self,
        file: &'a SessionFile,
        mut meta: Value,
    ) -> Result<Vec<(&'a SessionFile, Option<u64>)>, String> {
        let mut chain = vec![(file, None::<u64>)];
        while let Some(base) = meta["history_base"]["thread_id"].as_str() {
            let earlier = base.parse::<Uuid>().ok().and_then(|id| self.files.get(&id));
            let earlier = earlier
                .ok_or_else(|| format!("it continues session {base:.UUID_BYTES$}, whose file is missing"))?;
            if chain.iter().any(|(seen, _)| seen.id == earlier.id) {
                return Err("its files continue one another in a circle".to_owned());
            }
            let end = meta["history_base"]["end_ordinal_exclusive"]
                .as_u64()
                .ok_or("it does not say where it continues from")?;
            let later_end = chain.last().and_then(|(_, end)| *end).unwrap_or(end);
            chain.push((earlier, Some(end.min(later_end))));
            meta = first_line(&earlier.path).map_err(|reason| in_earlier_file(earlier, &reason))?;
        }
        Ok(chain)
    }
}

fn in_earlier_file(file: &SessionFile, reason: &str) -> String {
    format!("it continues {}, where {reason}", file.path.display())
}

/// The thread's id and the file's, from `rollout-TIME-THREAD` or `rollout-TIME-THREAD_FILE`.
fn ids_in(stem: &str) -> Option<(Uuid, Uuid)> {
    let last_id = |text: &str| text.get(text.len().checked_sub(UUID_BYTES)?..)?.parse::<Uuid>().ok();
    Some((last_id(stem.split('_').next()?)?, last_id(stem)?))
}

fn is_packed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "zst")
}

/// A thread's latest name is its last.
fn read_names(home: &Path) -> HashMap<String, String> {
    let index = fs::read(home.join("session_index.jsonl")).unwrap_or_default();
    let entries = index
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Value>(without_mark(line)).ok());
    entries.map(|entry| (crate::text(&entry["id"]), crate::text(&entry["thread_name"]))).collect()
}

fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

fn first_line(path: &Path) -> Result<Value, String> {
    let (mut first, mut room) = (None, MAX_SESSION_BYTES);
    read_lines(path, &mut room, |line| {
        first = Some(line);
        false
    })?;
    match first {
        Some(line) if line.kind == "session_meta" => Ok(line.payload),
        Some(_) => Err("the first line does not describe a session".to_owned()),
        None => Err("there is no whole line".to_owned()),
    }
}

/// Visits lines for as long as `visit` says to go on.
fn read_lines(path: &Path, room: &mut u64, mut visit: impl FnMut(Line) -> bool) -> Result<(), String> {
    let file = BufReader::new(File::open(path).map_err(|error| error.to_string())?);
    let mut reader: Box<dyn BufRead> = if is_packed(path) {
        Box::new(BufReader::new(StreamingDecoder::new(file).map_err(|_| "it is not a valid zstd file")?))
    } else {
        Box::new(file)
    };
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let length = reader
            .by_ref()
            .take(*room + 1)
            .read_until(b'\n', &mut bytes)
            .map_err(|error| error.to_string())?;
        *room =
            room.checked_sub(length as u64).ok_or(format!("it is over {} GiB", MAX_SESSION_BYTES >> 30))?;
        let goes_on = match serde_json::from_slice(without_mark(&bytes)) {
            Ok(line) => visit(line),
            // Codex is writing the last line, or died while it did.
            Err(_) if !bytes.ends_with(b"\n") => false,
            Err(_) if without_mark(&bytes).trim_ascii().is_empty() => true,
            Err(_) => return Err(format!("line {number} is not valid")),
        };
        if !goes_on {
            break;
        }
    }
    Ok(())
}
