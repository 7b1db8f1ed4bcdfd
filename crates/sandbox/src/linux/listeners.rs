//! Who listens on which TCP port, as `/proc` tells it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

const LISTENING: &str = "0A";

/// The port and the inode of each listening socket in the network namespace of a process.
pub fn listeners(process: &Path) -> Vec<(u16, u64)> {
    let parse = |line: String| {
        let fields: Vec<&str> = line.split_ascii_whitespace().collect();
        let port = u16::from_str_radix(fields.get(1)?.rsplit(':').next()?, 16).ok()?;
        (*fields.get(3)? == LISTENING).then_some((port, fields.get(9)?.parse().ok()?))
    };
    let tables = ["net/tcp", "net/tcp6"].into_iter().filter_map(|name| File::open(process.join(name)).ok());
    // After its heading, a table has the listeners first.
    tables
        .flat_map(|table| BufReader::new(table).lines().map_while(Result::ok).skip(1).map_while(parse))
        .collect()
}

/// The ports on which the processes in a supervisor's PID namespace listen.
pub fn listening_ports(supervisor: u32) -> Vec<u16> {
    let supervisor = Path::new("/proc").join(supervisor.to_string());
    let processes = fs::read_dir(supervisor.join("root/proc")).into_iter().flatten().flatten();
    let processes = processes.filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit());
    let descriptors = processes.filter_map(|process| fs::read_dir(process.path().join("fd")).ok());
    let sockets: HashSet<u64> =
        descriptors.flatten().flatten().filter_map(|fd| socket_inode(&fd.path())).collect();
    if sockets.is_empty() {
        return Vec::new();
    }
    listeners(&supervisor).into_iter().filter(|(_, inode)| sockets.contains(inode)).map(|it| it.0).collect()
}

/// The inode behind a link in `/proc/PID/fd`, if it is a socket's.
pub fn socket_inode(descriptor: &Path) -> Option<u64> {
    fs::read_link(descriptor).ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}
