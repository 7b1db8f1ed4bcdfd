//! Repositories inside the workspace, whose commits no checkpoint holds.

use super::*;

const GIT: &str = "git -c user.name=u -c user.email=u@example.invalid";

/// Runs a script as the user, who has `$git` and `$commit`.
fn by_user(world: &World, script: &str) {
    let mut sh = std::process::Command::new("sh");
    sh.args(["-ec", script])
        .current_dir(&world.work)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap());
    sh.env("git", GIT).env("commit", format!("{GIT} commit -q --allow-empty -m unpushed"));
    assert!(sh.status().unwrap().success(), "{script}");
}

/// At the best level that this machine has, and with Landlock alone, beside the repository `upstream`.
fn with_nested_repositories(script: &str, check: impl Fn(Scene)) {
    for env in [&[][..], &[("THREADKEEP_SANDBOX", "landlock")]] {
        let world = World::new();
        world.write(".gitignore", "/build\n");
        by_user(&world, "git init -q ../upstream; cd ../upstream; echo old > file; git add file; $commit");
        by_user(&world, script);
        check(Scene::with_env(world, json!({}), env));
    }
}

#[test]
fn no_confined_command_deletes_the_commits_of_a_nested_repository() {
    let script = "for name in api build/fork stashed; do git clone -q ../upstream $name; done
        (cd api; $commit); (cd build/fork; $commit; git checkout -q HEAD~); (cd stashed; echo new > file; $git stash -q)
        git init -q unlogged; cd unlogged; git config core.logAllRefUpdates false; $commit";
    with_nested_repositories(script, |mut scene| {
        let turn = scene.play([Step::shell("mv api moved; rm -rf api moved build stashed unlogged")]);
        assert_has(scene.last_output(), &["with_additional_permissions"]);
        revert(&mut scene, &turn);
        assert_eq!(scene.world.read("api/file"), "old\n");
        assert!(!cli(&scene.world, &["sandbox", "--", "rm", "-rf", "api/.git"]).0);
        scene.editor.call("command/exec", json!({"command": ["rm", "-rf", "api/.git"]}));
        let read_each =
            "for name in api build/fork stashed unlogged; do git --git-dir $name/.git show -q HEAD; done";
        by_user(&scene.world, &format!("{read_each} >/dev/null"));

        let arguments = json!({
            "command": format!("{GIT} -C api commit -q --allow-empty -m granted"),
            "sandbox_permissions": "with_additional_permissions",
            "additional_permissions": {"file_system": {"write": ["api/.git"]}},
            "justification": "it must",
        });
        scene.decide(Step::call("shell", arguments), "accept");
        assert_has(
            scene.shell("rm -rf api/.git 2>/dev/null; git -C api log --format=%s"),
            &["granted\nunpushed"],
        );
    });
}

#[test]
fn a_mere_clone_and_the_agents_own_repository_can_be_removed_until_the_user_commits_there() {
    let script = "git clone -q --no-checkout ../upstream build/dep; git -C build/dep reset -q --hard";
    with_nested_repositories(script, |mut scene| {
        let commit = |name: &str| format!("{GIT} -C {name} commit -q --allow-empty -m scratch");
        scene.shell(&format!(
            "git init -q own; git init -q adopted; {}; {}",
            commit("own"),
            commit("adopted")
        ));
        assert_has(scene.shell(&commit("own")), &["Exit code: 0"]);
        // A job that runs all day does not make the user's commits the agent's.
        scene.play([Step::reply([background("echo up; sleep 600")])]);
        by_user(&scene.world, "cd adopted; $commit");
        scene.shell("rm -rf build own adopted");
        assert_eq!(["build", "own", "adopted/.git/HEAD"].map(|name| scene.has(name)), [false, false, true]);
    });
}

#[test]
fn a_worktrees_set_up_cannot_delete_the_commits_in_another_writable_root() {
    let world = World::new();
    by_user(&world, "git init -q; $commit; git init -q ../other/api; cd ../other/api; $commit");
    let other = world.work.with_file_name("other");
    let other = other.display();
    let setup = format!("worktree.setup = 'rm -rf {other}/api/.git; touch {other}/ran'");
    world.configure(&format!("{setup}\nsandbox_workspace_write.writable_roots = ['{other}']"), "");
    let scene = Scene::start(world, json!({"worktree": true}));
    by_user(&scene.world, "test -e ../other/ran; git --git-dir ../other/api/.git show -q HEAD >/dev/null");
}
