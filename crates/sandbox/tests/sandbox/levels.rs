//! Runs every other test at each level, with old Landlock versions, and as root and an ordinary user.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use threadkeep_sandbox::{LEVEL_VARIABLES, Level, level, level_reason};

const NOBODY: u32 = 65534;

fn rerun(wanted: &str, abi: &str) {
    let run = |command: &mut Command| {
        command.args(["--skip", "levels::at_"]).envs(LEVEL_VARIABLES.into_iter().zip([wanted, abi]));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stdout));
    };
    let program = std::env::current_exe().unwrap();
    run(&mut Command::new(&program));

    // Root in a user namespace may have no other user to become.
    if rustix::process::geteuid().is_root() && Command::new("true").uid(NOBODY).gid(NOBODY).status().is_ok() {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        // Not from this process, whose other children could hold the copy open for writing as it starts.
        let copy = folder.path().join("tests");
        assert!(Command::new("install").arg(&program).arg(&copy).status().unwrap().success());
        run(Command::new(copy).uid(NOBODY).gid(NOBODY).current_dir("/").env("TMPDIR", "/tmp"));
    }
}

/// Tests all over the workspace check less, or nothing, on a machine that cannot confine a command. This one
/// fails for all of them, so that CI cannot pass in silence on such a machine.
#[test]
fn at_full_strength_where_ci_is_set() {
    if std::env::var_os("CI").is_some_and(|value| !value.is_empty()) {
        let reason = level_reason().unwrap_or_default();
        assert_eq!(
            level(),
            Level::Namespaces,
            "the tests that need a sandbox prove too little here: {reason}"
        );
    }
}

#[test]
fn at_the_best_level() {
    rerun("", "");
}

#[test]
fn at_namespaces_with_the_landlock_of_linux_6_8() {
    rerun("", "4");
}

#[test]
fn at_namespaces_without_landlock() {
    rerun("", "0");
}

#[test]
fn at_landlock() {
    rerun("landlock", "");
}

#[test]
fn at_the_landlock_of_linux_6_8() {
    rerun("landlock", "4");
}

#[test]
fn at_the_landlock_of_linux_6_1() {
    rerun("landlock", "2");
}

#[test]
fn at_none() {
    rerun("none", "");
}

/// Keeps a fault in the probe from passing for a machine without namespaces.
#[test]
fn the_level_is_the_best_that_the_machine_and_the_variable_allow() {
    let flags = ["--map-root-user", "--pid", "--fork", "--mount-proc", "--net", "--ipc", "true"];
    let has_namespaces = Command::new("unshare").args(flags).output().is_ok_and(|it| it.status.success());
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let is_recent = release.split('.').next().unwrap().parse::<u32>().unwrap() >= 6;
    match std::env::var(LEVEL_VARIABLES[0]).unwrap_or_default().as_str() {
        "none" => assert_eq!(level(), Level::None),
        "landlock" => assert!(level() == Level::Landlock || level_reason().unwrap().contains("no Landlock")),
        _ if has_namespaces && is_recent => assert_eq!(level(), Level::Namespaces, "{:?}", level_reason()),
        _ => {}
    }
    assert_eq!(level_reason().is_some(), level() < Level::Namespaces);
}
