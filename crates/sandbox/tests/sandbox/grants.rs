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
    check("/proc", Denied::Hidden);
    check("home", Denied::TooWide);
    check("/", Denied::TooWide);
    let store = w.path("home/.threadkeep/store");
    let grant = Grant { read: vec![store.clone()], ..Grant::default() };
    assert_eq!(policy.with(&grant).err(), Some(Denied::Hidden(store)));
}

#[tokio::test]
async fn a_granted_path_need_not_exist() {
    let Some(mut w) = World::confining().await else { return };
    w.grant.write = vec![w.path("home/new"), w.path("home/file")];
    w.allows("mkdir -p ~/new/a && echo x > ~/new/a/b && mv ~/new/a/b ~/new && cat ~/new/b > ~/file && ! touch ~/other")
        .await;
    assert_eq!(w.read("home/file"), "x\n");
}

#[tokio::test]
async fn the_folders_above_a_granted_path_can_be_made_and_not_filled() {
    let Some(mut w) = World::confining().await else { return };
    w.grant.write = vec![w.path("home/new/er/deep")];
    w.allows(
        "mkdir -p ~/new/er/deep && echo x > ~/new/er/deep/file && ! touch ~/new/file && ! mkdir ~/new/er/other",
    )
    .await;
    assert_eq!(w.host("cd ~; find new"), "new\nnew/er\nnew/er/deep\nnew/er/deep/file\n");
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_granted_file_is_written_in_place_and_nothing_seems_to_be_made_beside_it() {
    let Some(mut w) = World::confining().await else { return };
    w.write("home/one", "old\n");
    w.grant.write = vec![w.path("home/one")];
    w.refuses("mktemp -p ~").await;
    w.allows("echo new >> ~/one").await;
    assert_eq!(w.read("home/one"), "old\nnew\n");
}

const DAY: &str = "set -e; echo 1 > a; git add a; git commit -qm a; git switch -qc topic --track; echo 2 > a
    git stash -q; git stash pop -q; git commit -qam b; git branch config; git branch -m topic renamed
    git rebase -q --force-rebase HEAD~2; git fetch -q $ROOT/upstream HEAD:fetched; git branch -qD config; git gc -q";

/// Runs git's ordinary work in `cwd`, then tries each way to make git run a program later.
async fn git_works_and_runs_nothing(w: &mut World, cwd: &str, git_dir: &str) {
    w.spec.cwd = w.path(cwd);
    w.refuses("git commit --allow-empty -m refused").await;
    w.grant.write = vec![w.path(cwd).join(".git")];
    assert_eq!(w.allows(DAY).await, "");
    assert_eq!(
        w.host("git log -2 --format=%s; git config branch.renamed.remote; git fsck --no-dangling"),
        "b\na\n.\n"
    );
    w.host(&format!("git -C $ROOT/{cwd} remote add known $ROOT/upstream"));
    w.allows("git fetch -q known && git config branch.renamed.remote known").await;
    for script in [
        "echo > $G/hooks/pre-commit",
        "mv $G/hooks $G/old",
        "echo >> $G/config",
        "rm $G/config",
        "git config core.fsmonitor program",
        "git config include.path ../file",
        "git remote add other $TMPDIR/planted",
        "git config remote.known.pushurl $TMPDIR/planted",
        "git config remote.known.mirror true",
        "git config --unset remote.known.url",
        "git config branch.renamed.pushRemote planted",
        "echo > $G/config.worktree",
        "echo > $(git rev-parse --git-dir)/commondir",
        "mkdir -p $G/modules/new",
        "ln -s ~/.bashrc $G/MERGE_MSG",
        "ln $G/config $G/alias",
        "echo gitdir: elsewhere > .git",
        "touch ~/outside",
    ] {
        w.refuses(&format!("G=$ROOT/{git_dir}; {script}")).await;
    }
    assert!(w.policy().check_write(&w.path(git_dir).join("HEAD")).is_err());
}

async fn with_upstream() -> Option<World> {
    let w = World::confining().await?;
    w.host("git init -q ../upstream && git -C ../upstream commit -q --allow-empty -m theirs");
    Some(w)
}

#[tokio::test]
async fn a_grant_of_git_works_in_a_repository() {
    let Some(mut w) = with_upstream().await else { return };
    git_works_and_runs_nothing(&mut w, "work", "work/.git").await;
    w.spec.writable_roots = std::mem::take(&mut w.grant.write);
    w.allows("git commit --allow-empty -m 'as a root' && ! touch .git/hooks/pre-push").await;
}

#[tokio::test]
async fn a_grant_of_git_lets_a_checkout_update_skills_and_no_agents_settings() {
    let Some(mut w) = World::confining().await else { return };
    w.write("work/.agents/skills/a/SKILL.md", "old\n");
    w.write("work/.codex/config.toml", "");
    w.host("git add . && git commit -qm old && echo new > .agents/skills/a/SKILL.md && git commit -qam new");
    w.refuses("touch .agents/skills/a/SKILL.md").await;
    w.grant.write = vec![w.path("work/.git")];
    assert_eq!(w.allows("git switch -qd HEAD~ && git status -s").await, "");
    assert_eq!(w.read("work/.agents/skills/a/SKILL.md"), "old\n");
    w.refuses("echo x > .codex/config.toml").await;
}

#[tokio::test]
async fn a_grant_of_git_works_in_a_linked_worktree() {
    let Some(mut w) = with_upstream().await else { return };
    w.host("git worktree add -q ../linked");
    git_works_and_runs_nothing(&mut w, "linked", "work/.git").await;
}

#[tokio::test]
async fn a_grant_of_git_works_in_a_submodule() {
    let Some(mut w) = with_upstream().await else { return };
    w.host("git -c protocol.file.allow=always submodule add -q $ROOT/upstream lib/sub");
    git_works_and_runs_nothing(&mut w, "work/lib/sub", "work/.git/modules/lib/sub").await;
    w.spec.cwd = w.path("work");
    w.grant.write = vec![w.path("work/.git")];
    w.allows("git -C lib/sub commit --allow-empty -m inner && git commit -am outer").await;
    w.refuses("touch .git/modules/lib/sub/hooks/pre-push").await;
    w.refuses("mv .git/modules/lib .git/moved").await;
}
