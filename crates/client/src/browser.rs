//! Opening an address in the user's browser.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

/// Returns whether a browser was started. With no display, `xdg-open` would start a text browser on this terminal.
pub fn open(url: &str) -> bool {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    // A server may have chosen the address, and other schemes start other programs.
    if !url.starts_with("https://") && !url.starts_with("http://") {
        return false;
    }
    let program = match variable("BROWSER") {
        Some(program) => program,
        None if cfg!(target_os = "macos") => "open".into(),
        None if variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some() => "xdg-open".into(),
        None => return false,
    };
    let mut command = Command::new(program);
    command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    // Tokio reaps the process when it ends.
    tokio::process::Command::from(command).spawn().is_ok()
}
