//! The judgements that file tools ask for.

use std::io::ErrorKind;

use threadkeep_sandbox::{Denied, Mode};

use crate::world::World;

#[test]
fn writes_are_judged_by_the_deepest_rule() {
    let mut w = World::new();
    let check = |w: &World, name, expected: Option<fn(_) -> Denied>| {
        assert_eq!(w.policy().check_write(&w.path(name)).err(), expected.map(|denied| denied(w.path(name))));
    };
    for name in ["work/new/file", "work/.gitignore", "work/.github/ci.yml", "tmp/file"] {
        check(&w, name, None);
    }
    for name in
        ["work/.git/config", "work/a/.GIT/hooks/x", "work/a/.agents/x", "work/.threadkeep", "home/.codex/x"]
    {
        check(&w, name, Some(Denied::Protected));
    }
    check(&w, "workshop", Some(Denied::Outside));
    check(&w, "home/.threadkeep/config.toml", Some(Denied::Hidden));

    w.spec.writable_roots = vec![w.path("home"), w.path("home/.threadkeep/skills"), w.path("work/.git")];
    assert_eq!(w.policy().workspace_roots(), [w.path("work"), w.path("home")]);
    check(&w, "home/file", None);
    check(&w, "home/.ssh/authorized_keys", Some(Denied::Hidden));
    w.spec.cwd = w.path("home/.codex/worktrees/1/project");
    check(&w, "home/.codex/worktrees/1/project/file", None);

    w.spec.mode = Mode::ReadOnly;
    check(&w, "home/file", Some(Denied::ReadOnly));
    w.spec.mode = Mode::FullAccess;
    check(&w, "work/.git/config", None);
}

#[test]
fn only_a_regular_file_with_a_readable_real_path_is_opened() {
    let w = World::new();
    w.write("home/.ssh/id", "secret");
    w.host("touch ~/plain && ln -s ~/plain good && ln -s ~/.ssh keys && mkfifo pipe");
    let open = |name: &str| w.policy().open_read(name.as_ref()).map(drop).map_err(|error| error.kind());
    assert_eq!(open("good"), Ok(()));
    assert_eq!(open("keys/id"), Err(ErrorKind::PermissionDenied));
    assert_eq!([open("pipe"), open("."), open("/")], [Err(ErrorKind::InvalidInput); 3]);
}
