//! What a confined command can read and write.

use threadkeep_sandbox::Mode;

use crate::world::{World, is_gone};

#[tokio::test]
async fn writes_stay_in_the_workspace_and_the_temporary_folder() {
    let Some(mut w) = World::confining().await else { return };
    w.write("home/kept", "kept");
    w.write("extra/file", "");
    w.allows("mkdir a b && echo x > a/f && mv a/f b && ln b/f a/g && cat ~/kept > $(mktemp) 2> /dev/null")
        .await;
    w.allows("echo x > /dev/stderr && head -c 1 /dev/urandom && cat <(echo x) && ln -s ~/kept link").await;
    for script in [
        "touch ~/new",
        "echo x >> link",
        "rm ~/kept",
        "mv ~/kept .",
        "ln ~/kept hard",
        "touch $ROOT/extra/new",
    ] {
        w.refuses(script).await;
    }
    assert_eq!(w.read("home/kept"), "kept");
    w.spec.writable_roots.push(w.path("extra"));
    w.allows("touch $ROOT/extra/new").await;
}

#[tokio::test]
async fn read_only_changes_nothing() {
    let Some(mut w) = World::confining().await else { return };
    w.spec.mode = Mode::ReadOnly;
    w.write("work/file", "text");
    assert_eq!(w.allows("git status > /dev/null && cat file").await, "text");
    for script in ["touch new", "touch file", ": > file", "chmod +x file", "rm file", "touch $ROOT/tmp/new"] {
        w.refuses(script).await;
    }
}

#[tokio::test]
async fn credentials_and_the_store_are_hidden() {
    let Some(mut w) = World::confining().await else { return };
    let hidden = [
        ".ssh/id",
        ".netrc",
        ".config/gh/hosts",
        ".codex/auth.json",
        ".threadkeep/store",
        "dotfiles/aws/key",
        "mine",
    ];
    let shown = [
        ".gitconfig",
        ".config/other",
        ".threadkeep/skills/a/SKILL.md",
        ".threadkeep/outputs/1",
        ".ssh/known",
        ".npmrc",
    ];
    hidden.iter().chain(&shown).for_each(|name| w.write(&format!("home/{name}"), "# text"));
    w.host("ln -s dotfiles/aws ~/.aws && ln -s ~/.ssh/id .agents");
    w.spec.hide = vec![w.path("home/mine")];
    w.spec.reveal = vec![w.path("home/.ssh/known"), w.path("home/.npmrc")];
    for name in hidden {
        w.refuses(&format!("cat ~/{name}")).await;
        assert!(w.policy().open_read(&w.path("home").join(name)).is_err(), "{name}");
    }
    for name in shown {
        assert_eq!(
            w.allows(&format!("cat ~/{name} && ! {{ echo >> ~/{name}; }} 2> /dev/null")).await,
            "# text"
        );
        w.policy().open_read(&w.path("home").join(name)).unwrap();
    }
}

#[tokio::test]
async fn a_home_inside_a_temporary_folder_is_still_protected() {
    let Some(mut w) = World::confining().await else { return };
    w.spec.temp_dirs = vec![w.root.clone()];
    w.write("home/.ssh/id", "secret");
    w.allows("touch file && echo x > $(mktemp)").await;
    for script in ["touch ~/new", "cat ~/.ssh/id", "mv ~ $ROOT/moved"] {
        w.refuses(script).await;
    }
}

#[tokio::test]
async fn a_hidden_path_cannot_be_moved_into_view() {
    let Some(mut w) = World::confining().await else { return };
    w.write("work/deploy/keys/id", "secret");
    w.spec.hide = vec![w.path("work/deploy/keys")];
    w.allows("echo x > deploy/new && mkdir dir && cp deploy/new dir && cat dir/new").await;
    for script in
        ["cat deploy/keys/id", "ln deploy/keys/id hard", "mv deploy moved", "mv deploy/keys deploy/moved"]
    {
        w.refuses(script).await;
    }
}

#[tokio::test]
async fn git_and_skills_are_read_only() {
    let Some(mut w) = World::confining().await else { return };
    w.host(
        "git worktree add -q ../linked && git config core.hooksPath hooks && mkdir ../linked/{hooks,.agents}",
    );
    w.spec.writable_roots.push(w.path("work"));
    w.spec.cwd = w.path("linked");
    w.allows("touch file && git status && git log && git diff").await;
    let targets = [
        ".git",
        "hooks/pre-commit",
        ".agents/skill",
        "../work/.git/config",
        "../work/.git/worktrees/linked/HEAD",
    ];
    for target in targets {
        assert!(w.policy().check_write(&w.spec.cwd.join(target)).is_err(), "{target}");
        w.refuses(&format!("echo >> {target}")).await;
    }
}

#[tokio::test]
async fn starting_in_the_home_does_not_make_it_writable() {
    let Some(mut w) = World::confining().await else { return };
    for cwd in [w.path("home"), w.root.clone(), "/".into()] {
        w.spec.cwd = cwd;
        w.refuses("touch ~/new").await;
    }
    assert!(is_gone(w.path("home/new")));
}

#[tokio::test]
async fn root_works_in_another_users_folder() {
    let Some(w) = World::confining().await else { return };
    w.host("mkdir -m 700 theirs && { chown 4242:4242 theirs || true; }");
    w.allows("touch theirs/file && chmod 750 theirs").await;
}

#[tokio::test]
async fn the_history_and_the_modes_of_other_files_stay_as_they_are() {
    let Some(w) = World::confining().await else { return };
    w.write("home/private", "text");
    w.host("ln -s ~/private link && ln -s .git/objects objects");
    let state = "stat -c '%a %u %Y %s' ~/private .git/config; find .git | sort";
    let before = w.host(state);
    for script in [
        "rm -rf .git",
        "rm -r objects/*",
        "mv .git moved",
        "ln .git/config hard",
        ": > .git/HEAD",
        "truncate -s 0 link",
        "cd .git && touch /proc/self/cwd/new",
        "exec 3< .git/config; echo >> /dev/fd/3",
        "chmod 666 .git/config",
        "chmod 666 link",
        "exec 3< link; chmod 666 /proc/self/fd/3",
        "chown $(id -u) ~/private",
        "touch -d 2001-01-01 ~/private",
        "mv $ROOT/work $ROOT/tmp/moved",
    ] {
        w.refuses(script).await;
    }
    assert_eq!(w.host(state), before);
}

/// At the `landlock` level the broker makes all of these calls, so it must act as the kernel does.
#[tokio::test]
async fn work_on_files_has_the_same_results_as_outside() {
    let Some(w) = World::confining().await else { return };
    let script = r#"
        mkdir "$1" && cd "$1" || exit
        (umask 077; mkdir closed; : > closed/file); (umask 0; mkdir open/; : > open/file; mkfifo open/pipe)
        echo one > a; echo two >> a; (set -C; echo three > a); cp -p a b; ln a hard; ln -s a soft; ln -P soft hard-soft
        ln -s target dangling; echo through > dangling; ln -s loop loop; echo > loop; echo > missing/file; echo > open
        chmod 640 soft; chmod 700 open/.; chown -h "$(id -u)" soft; truncate -s 2 b; mv b open/; mv -n a target
        touch -d 2001-02-03 a; touch -h -d 2002-03-04 soft; stat -c %Y a soft
        mkdir open; rmdir open; rmdir .; rm closed; rm a/; mv open open/inner; mkdir -p x/y/z; mv x/y y; rm -r x
        { echo log > /dev/stderr; } 2> log; { sleep 0.05; cat open/pipe; } & echo piped > open/pipe; wait
        cp "$(type -P true)" program && ./program && echo ran; rm program
        mkdir ../"$1"-copy && tar c . | tar x -C ../"$1"-copy; git init -q repo && git -C repo commit -q --allow-empty -m x
        rm -rf repo; cat a log target; find . ../"$1"-copy -printf '%P %y %m %n %l\n' | sort
    "#;
    let run = |folder| format!("set -- {folder}; {{ {script} }} 2>&1");
    assert_eq!(w.allows(&run("inside")).await, w.host(&run("outside")));
}
