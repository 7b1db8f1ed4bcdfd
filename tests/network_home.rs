//! A home on a network file system. A FUSE mount that names itself as one stands in for it.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Ran, World, eventually};

/// bindfs over the world's home, with the same files. It unmounts when it is told to end.
struct Mount(Child);

impl Mount {
    fn over_home(world: &World, kind: &str) -> Option<Self> {
        let home = world.home.path();
        let device = || fs::metadata(home).unwrap().dev();
        let before = device();
        let mut bindfs = Command::new("bindfs");
        bindfs.args(["-f", "--no-allow-other", "-o", &format!("nonempty,subtype={kind}")]).args([home, home]);
        if let Ok(mut mount) = bindfs.spawn().map(Self) {
            eventually("bindfs mounts or gives up", || {
                device() != before || mount.0.try_wait().unwrap().is_some()
            });
            if device() != before {
                return Some(mount);
            }
        }
        assert!(std::env::var_os("CI").is_none(), "this test needs bindfs, and the right to mount with it");
        None
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
            self.0.wait().unwrap();
        }
    }
}

#[test]
fn a_home_on_a_network_file_system_is_refused_with_the_remedy() {
    let world = World::new();
    let Some(_mount) = Mount::over_home(&world, "sshfs") else { return };
    for arguments in [&["exec", "hello"][..], &["daemon", "run"]] {
        let ran = Ran::of(world.command(arguments));
        ran.assert_fails(1, "network file system (fuse.sshfs)");
        ran.assert_fails(1, "THREADKEEP_HOME");
    }
    assert!(!world.home.store().exists() && !world.home.lock().exists());
}

#[test]
fn a_home_on_a_local_fuse_file_system_works() {
    let world = World::new();
    let Some(_mount) = Mount::over_home(&world, "gocryptfs") else { return };
    let (mut editor, thread) = world.session();
    editor.turn(&thread, "kept");
    world.crash();
    assert_eq!(world.editor().stored(&thread)["preview"], "kept");
    world.end_daemon(Signal::TERM);
}
