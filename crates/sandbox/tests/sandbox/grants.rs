//! A little more for one command.

use threadkeep_sandbox::{Denied, Grant, Mode, Policy};

use crate::world::World;

#[tokio::test]
async fn a_grant_adds_just_what_it_names() {
    let Some(mut w) = World::confining().await else { return };
    for name in ["home/.aws/credentials", "home/.ssh/id", "home/data/old"] {
        w.write(name, "text");
    }
    w.grant.read = vec![w.path("home"), w.path("home/.aws")];
    w.grant.write = vec![w.path("home/data")];
    for mode in [Mode::WorkspaceWrite, Mode::ReadOnly] {
        w.spec.mode = mode;
        w.allows("cat ~/.aws/credentials > ~/data/new").await;
        for script in ["cat ~/.ssh/id", "touch ~/new", "touch ~/.aws/new"] {
            w.refuses(script).await;
        }
    }
    w.refuses("touch file").await;
}

#[test]
fn some_grants_can_never_be_given() {
    let w = World::new();
    w.host("git init -q ../other && mkdir planted && echo gitdir: $ROOT/other/.git > planted/.git");
    let policy = Policy::new(w.spec.clone());
    let check = |name, expected: fn(_) -> Denied| {
        let grant = Grant { write: vec![w.path(name)], ..Grant::default() };
        assert_eq!(policy.with(&grant).err(), Some(expected(w.path(name))));
    };
    for name in ["work/.git/hooks", "work/.git/config", "work/.agents", "work/planted/.git", "home/.codex"] {
        check(name, Denied::Protected);
    }
    check("home/.ssh/authorized_keys", Denied::Hidden);
    check("home/.threadkeep", Denied::Hidden);
    check("home", Denied::TooWide);
    check("/", Denied::TooWide);
    let store = w.path("home/.threadkeep/store");
    let grant = Grant { read: vec![store.clone()], ..Grant::default() };
    assert_eq!(policy.with(&grant).err(), Some(Denied::Hidden(store)));
}
