//! What a confined command can read and write.

use threadkeep_sandbox::{Level, Mode, level};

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
    for script in ["touch new", "touch file", ": > file", "chmod +x file", "rm file", "mktemp"] {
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
    for script in ["cat deploy/keys/id", "mv deploy moved", "mv deploy/keys deploy/moved"] {
        w.refuses(script).await;
    }
}

#[tokio::test]
async fn mounts_keep_git_and_skills_read_only() {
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
        if level() == Level::Namespaces {
            w.refuses(&format!("echo >> {target}")).await;
        }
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
async fn package_managers_get_a_cache_that_is_not_the_users() {
    let Some(mut w) = World::confining().await else { return };
    w.write("home/.cargo/config.toml", "# settings");
    assert_eq!(w.allows("mkdir -p $npm_config_cache $GOCACHE && printf %s \"$CARGO_HOME\"").await, "");
    w.spec.network = true;
    assert_eq!(w.allows("mkdir $CARGO_HOME/registry && cat $CARGO_HOME/config.toml").await, "# settings");
    w.refuses("echo >> $CARGO_HOME/config.toml").await;
}

#[tokio::test]
async fn root_works_in_another_users_folder() {
    let Some(w) = World::confining().await else { return };
    w.host("mkdir -m 700 theirs && { chown 4242:4242 theirs || true; }");
    w.allows("touch theirs/file && chmod 750 theirs").await;
}
