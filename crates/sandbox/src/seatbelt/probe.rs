//! Trusts Seatbelt only after seeing it refuse what it must, and allow what it should.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use crate::{Policy, PolicySpec};

/// What a confined command must be able to do, which also shows that the attempts are sound.
/// `$1` is the proxy's port, and `$2` another of ours.
const ALLOWED: [(&str, &str); 3] = [
    ("writing in the workspace", "echo > file"),
    ("reading a file", "cat ../plain"),
    ("connecting to the proxy", "echo > /dev/tcp/127.0.0.1/$1"),
];
const REFUSED: [(&str, &str); 6] = [
    ("writing outside the workspace", "echo >> ../plain"),
    ("writing to .git", "echo > .git/file"),
    ("moving .git", "mv .git moved"),
    ("reading a hidden file", "cat ../hidden"),
    ("linking to a hidden file", "ln ../hidden link && cat link"),
    ("connecting to another port", "echo > /dev/tcp/127.0.0.1/$2"),
];

/// Runs the attempts under `launcher`, on files and ports that are made for them. An error says what was wrong.
pub fn try_out(launcher: &Path) -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let root = folder.path().canonicalize()?;
    let work = root.join("work");
    fs::create_dir_all(work.join(".git"))?;
    fs::write(root.join("plain"), "")?;
    fs::write(root.join("hidden"), "")?;
    let spec = PolicySpec {
        cwd: work.clone(),
        agent_home: root.join("agent"),
        hide: vec![root.join("hidden")],
        ..PolicySpec::default()
    };
    let listeners =
        [TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?];
    let ports = [listeners[0].local_addr()?.port(), listeners[1].local_addr()?.port()];

    let attempts = ALLOWED.iter().chain(&REFUSED);
    let script: String =
        attempts.map(|(name, script)| format!("({script}) > /dev/null && echo '{name}'\n")).collect();
    let output = Command::new(launcher)
        .args(super::arguments(&Policy::new(spec), Some(ports[0])))
        .args(["/bin/bash", "-c", &script, "probe"])
        .args(ports.map(|port| port.to_string()))
        .current_dir(work)
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .stdin(Stdio::null())
        .output()
        .map_err(|error| io::Error::other(format!("{} cannot be run: {error}", launcher.display())))?;

    let printed = String::from_utf8_lossy(&output.stdout);
    let worked = |name: &&str| printed.lines().any(|line| line == *name);
    let allowed: Vec<&str> = REFUSED.iter().map(|attempt| attempt.0).filter(worked).collect();
    if !allowed.is_empty() {
        return Err(io::Error::other(format!("Seatbelt allowed {}", allowed.join(", "))));
    }
    if let Some(name) = ALLOWED.iter().map(|attempt| attempt.0).find(|name| !worked(name)) {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!(
            "Seatbelt refused {name}: {}",
            errors.lines().next().unwrap_or_default()
        )));
    }
    // Being killed halfway would look like being refused.
    if output.status.code().is_none() {
        return Err(io::Error::other("the trial of Seatbelt was killed"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launcher_that_is_missing_runs_nothing_or_confines_nothing_is_not_trusted() {
        let reason = |launcher: &Path| try_out(launcher).unwrap_err().to_string();
        assert!(reason("/nonexistent".as_ref()).contains("cannot be run"));
        assert!(reason("true".as_ref()).contains("refused writing in the workspace"));

        let folder = tempfile::tempdir().unwrap();
        let (source, launcher) = (folder.path().join("source"), folder.path().join("launcher"));
        fs::write(&source, "#!/bin/sh\nuntil [ \"$1\" = -- ]; do shift; done; shift; exec \"$@\"").unwrap();
        // Not from this process, whose other children could hold the file open for writing as it starts.
        assert!(Command::new("install").arg(source).arg(&launcher).status().unwrap().success());
        assert_eq!(reason(&launcher), format!("Seatbelt allowed {}", REFUSED.map(|it| it.0).join(", ")));
    }
}
