//! What is planted during a turn is undone after it.

use threadkeep_sandbox::{Guard, Restored};

use crate::world::{World, finish, is_gone};

/// Runs a script as a turn's command, and restores as a restarted daemon would.
async fn turn(w: &World, script: &str) -> Vec<Restored> {
    let saved = serde_json::to_string(&Guard::arm(&w.policy())).unwrap();
    let child =
        w.session.spawn(w.command(&format!("set -e; {script}")), &w.confinements().pop().unwrap()).await;
    let (code, output) = finish(child.unwrap()).await;
    assert_eq!(code, 0, "{output}");
    let guard: Guard = serde_json::from_str(&saved).unwrap();
    let restored = guard.restore();
    assert!(restored.iter().all(|it| it.moved_to.is_ok()), "{restored:?}");
    assert_eq!(guard.restore(), []);
    restored
}

fn names<'a>(w: &World, restored: &'a [Restored]) -> Vec<&'a str> {
    restored.iter().map(|it| it.path.strip_prefix(&w.root).unwrap().to_str().unwrap()).collect()
}

#[tokio::test]
async fn ordinary_work_is_left_alone() {
    let w = World::new();
    w.host("git init -q old && touch old/.git/hooks/pre-commit && git -C old config alias.s status");
    let script = "mkdir -p src/hooks && touch src/hooks/use.js src/config && echo 'gitdir: .' > src/.git
        git clone -q . new && git -C new config user.name A && git -C old remote add origin ../new";
    assert_eq!(turn(&w, script).await, []);
}

#[tokio::test]
async fn a_new_repository_loses_its_hooks_and_programs_and_nothing_else() {
    let w = World::new();
    w.host("rm -rf .git && echo deep > .gitignore");
    let script = "git init -q . && git remote add origin there && git config core.fsmonitor ./run
        mkdir -p deep/er/.git/hooks && echo planted > deep/er/.git/hooks/pre-commit
        git init -q --bare bare && git -C bare config core.pager ./run
        git init -q --separate-git-dir $TMPDIR/away apart && touch $TMPDIR/away/hooks/post-checkout";
    let restored = turn(&w, script).await;
    let expected = [
        "tmp/away/hooks/post-checkout",
        "work/.git/config",
        "work/bare/config",
        "work/deep/er/.git/hooks/pre-commit",
    ];
    assert_eq!(names(&w, &restored), expected);
    assert_eq!(w.host("git remote; git config core.fsmonitor || true"), "origin\n");
    let copy = restored[3].moved_to.as_ref().unwrap();
    assert!(is_gone(&restored[3].path) && copy.starts_with(&w.spec.agent_home));
    assert_eq!(std::fs::read_to_string(copy).unwrap(), "planted\n");
}

#[tokio::test]
async fn a_nested_repository_is_put_back_exactly() {
    let w = World::new();
    w.host(
        "git init -q sub && cd sub && git commit -q --allow-empty -m first && git worktree add -q ../linked
        echo mine > .git/hooks/pre-push && chmod 750 .git/hooks/pre-push && echo '# note' >> .git/config
        git config core.hooksPath shared && git config include.path ../settings",
    );
    let look =
        "cd sub; stat -c %a .git/hooks/pre-push; cat .git/hooks/pre-push .git/config ../linked/.git; ls";
    let before = w.host(look);
    let script = "cd sub; echo planted >> .git/hooks/pre-push; git config alias.st '!run'
        echo 'gitdir: elsewhere' > ../linked/.git; echo '[core] editor = run' > settings; touch shared";
    assert_eq!(turn(&w, script).await.len(), 5);
    assert_eq!(w.host(look), before);

    let restored = turn(&w, "rm -r sub/.git/hooks && ln -s ~ sub/.git/hooks").await;
    assert_eq!(names(&w, &restored), ["work/sub/.git/hooks"]);
    assert_eq!(w.host(look), before);
}

#[tokio::test]
async fn files_are_removed_even_from_folders_locked_behind_them() {
    let w = World::new();
    let script = r"mkdir -p .agents/skills/a $'sub\xff/.codex' && touch .agents/skills/a/SKILL.md $'sub\xff/.codex/x'
        git init -q new && touch new/.git/hooks/pre-commit
        chmod 500 .agents/skills/a && chmod 100 .agents/skills sub* && chmod 000 new/.git";
    let restored = turn(&w, script).await;
    assert!(restored.len() == 3 && restored.iter().all(|it| is_gone(&it.path)), "{restored:?}");
}

#[tokio::test]
async fn a_file_too_large_to_copy_is_renamed() {
    let w = World::new();
    let restored = turn(&w, "git init -q sub && truncate -s 1G sub/.git/hooks/pre-commit").await;
    assert!(is_gone(w.path("work/sub/.git/hooks/pre-commit")));
    assert_eq!(restored[0].moved_to.as_ref().unwrap().metadata().unwrap().len(), 1 << 30);
}

#[test]
fn a_change_to_the_top_repository_is_the_users() {
    let w = World::new();
    let guard = Guard::arm(&w.policy());
    w.host("touch .git/hooks/pre-commit && git config core.pager less");
    // No command can have done that.
    assert_eq!(guard.restore().len(), 0);
}
