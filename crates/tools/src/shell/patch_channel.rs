//! `apply_patch` inside a script: a small program that hands its patch to the daemon over a socket.
//!
//! So such a patch is planned, checked, journalled and shown by the same code as any other.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use uuid::Uuid;

use crate::patch::PROGRAM_NAMES;

/// Above the descriptors that scripts and Bash itself use.
const LOWEST_DESCRIPTOR: i32 = 64;
/// Above the limit on a patch, so that the error for a long one is the usual one.
const MAX_FIELD_BYTES: u64 = 8 << 20;

/// A request is the process's id, the folder, the patch and the id again, each ending in NUL. The ids show whether
/// two calls wrote at once. A reply is the exit status as one digit, a text and a NUL.
const PROGRAM: &str = r#"#!/usr/bin/env bash
trap '' PIPE
if [ $# -gt 0 ] && [ "$1" != - ]; then patch=$1; else patch=$(cat); fi
socket=$THREADKEEP_PATCH_SOCKET
{ printf '%s\0' $$ "$PWD" "$patch" $$ >&"$socket" && IFS= read -r -d '' reply <&"$socket"; } 2>/dev/null ||
    reply='1apply_patch: not applied. Call it from the shell, one patch at a time, and not from a running job.'
printf '%s\n' "${reply#?}"
[ "${reply:0:1}" = 0 ]
"#;
/// The variable that tells the program the socket's descriptor.
pub(super) const SOCKET_VARIABLE: &str = "THREADKEEP_PATCH_SOCKET";
pub(super) const FOLDER_VARIABLE: &str = "THREADKEEP_PATCH_FOLDER";
/// `bash -l` sets its own `PATH`, but takes a function from a variable like this.
pub(super) const FUNCTION_VARIABLE: &str = "BASH_FUNC_apply_patch%%";
pub(super) const FUNCTION: &str = r#"() { "$THREADKEEP_PATCH_FOLDER/apply_patch" "$@"; }"#;

/// Puts the program into a folder that commands can read and not write, unless it is there. It blocks.
pub fn install_apply_patch(folder: &Path) -> io::Result<()> {
    for name in PROGRAM_NAMES {
        let path = folder.join(name);
        if fs::read(&path).is_ok_and(|installed| installed == PROGRAM.as_bytes()) {
            continue;
        }
        // Another thread's script may be about to run it.
        let staged = folder.join(Uuid::now_v7().to_string());
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        fs::write(&staged, PROGRAM)?;
        fs::set_permissions(&staged, Permissions::from_mode(0o700))?;
        fs::rename(staged, path)?;
    }
    Ok(())
}

/// A patch that a running script wants applied.
#[derive(Debug)]
pub struct PatchRequest {
    pub folder: PathBuf,
    pub text: String,
}

/// The daemon's end of the socket. Once it is dropped, the script's `apply_patch` fails.
pub struct PatchChannel(BufReader<UnixStream>);

impl PatchChannel {
    /// Returns the channel, and the descriptor for the script to inherit.
    pub(super) fn open() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let theirs = rustix::io::fcntl_dupfd_cloexec(theirs, LOWEST_DESCRIPTOR)?;
        Ok((Self(BufReader::new(UnixStream::from_std(ours)?)), theirs))
    }

    /// Waits for the next request. It is `None` once the script has ended.
    pub async fn next_request(&mut self) -> io::Result<Option<PatchRequest>> {
        if self.0.fill_buf().await?.is_empty() {
            return Ok(None);
        }
        let process = self.field().await?;
        let folder = PathBuf::from(OsString::from_vec(self.field().await?));
        let text = self.field().await?;
        if self.field().await? != process || !folder.is_absolute() {
            return Err(io::Error::other("several patches were sent at once"));
        }
        let text = String::from_utf8(text).map_err(|_| io::Error::other("the patch is not UTF-8"))?;
        Ok(Some(PatchRequest { folder, text }))
    }

    async fn field(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (&mut self.0).take(MAX_FIELD_BYTES).read_until(0, &mut bytes).await?;
        match bytes.pop() {
            Some(0) => Ok(bytes),
            _ => Err(io::Error::other("the patch was cut short, or is too long")),
        }
    }

    /// Has `apply_patch` print `text` and return.
    pub async fn reply(&mut self, succeeded: bool, text: &str) -> io::Result<()> {
        let status = if succeeded { 0 } else { 1 };
        self.0.write_all(format!("{status}{}\0", text.replace('\0', "")).as_bytes()).await
    }
}
