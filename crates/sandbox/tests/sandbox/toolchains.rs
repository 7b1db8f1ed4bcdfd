//! What package managers and test runners need: caches, settings and a temporary folder.

use threadkeep_sandbox::{Level, Mode, Session, level};

use crate::world::{World, is_gone};

const CARGO: &str = "cd ${CARGO_HOME:-~/.cargo} # cargo\n";

#[tokio::test]
async fn a_cache_is_warm_and_writable_and_the_users_stays_as_it_was() {
    let Some(w) = World::confining().await else { return };
    w.write("home/.cargo/config.toml", "settings ");
    w.write("home/.cargo/credentials.toml", "secret");
    w.write("home/.cargo/registry/index/small", "index ");
    w.write("home/.cargo/registry/cache/large", &"x".repeat(1 << 16));
    let state = "find ~/.cargo -type f | sort | xargs cksum";
    let before = w.host(state);

    let read = format!("{CARGO} cat config.toml registry/index/small; wc -c < registry/cache/large");
    assert_eq!(w.allows(&read).await, "settings index 65536\n");
    w.allows(&format!(
        "{CARGO} echo -n more >> registry/index/small && mkdir registry/src && rm registry/cache/large"
    ))
    .await;
    assert_eq!(w.allows(&format!("{CARGO} cat registry/index/small")).await, "index more");
    w.run(w.command(&format!("{CARGO} echo >> config.toml; mv credentials.toml moved"))).await;
    w.refuses(&format!("{CARGO} cat credentials.toml || cat moved")).await;
    assert_eq!(w.host(state), before);
}

#[tokio::test]
async fn pip_and_yarn_start_warm() {
    let Some(w) = World::confining().await else { return };
    w.write("home/.cache/pip/http-v2/a/wheel", "wheel ");
    w.write("home/.yarn/berry/cache/package.zip", "zip");
    let mut command = w.command(
        "P=${PIP_CACHE_DIR:-~/.cache/pip} Y=${YARN_GLOBAL_FOLDER:-~/.yarn/berry}
        touch $P/new $Y/cache/new && cat $P/http-v2/a/wheel $Y/cache/package.zip",
    );
    command.env.insert("XDG_CACHE_HOME".into(), w.path("home/.cache").into());
    assert_eq!(w.run(command).await, (0, "wheel zip".into()));
    w.host("test ! -e ~/.cache/pip/new && test ! -e ~/.yarn/berry/cache/new");
}

#[tokio::test]
async fn what_the_user_adds_to_a_cache_is_seen() {
    let Some(mut w) = World::confining().await else { return };
    w.write("home/.cargo/registry/cache/old", "");
    let read = format!("{CARGO} cat registry/cache/new");
    w.refuses(&read).await;
    for text in ["added", "in a new cache"] {
        w.write("home/.cargo/registry/cache/new", text);
        if level() == Level::Landlock {
            w.host("rm -r $ROOT/tmp/*/cargo");
            w.session = Session::new();
        }
        assert_eq!(w.allows(&read).await, text);
        w.host("rm -r ~/.cargo");
    }
}

#[tokio::test]
async fn a_tool_with_no_cache_yet_gets_one() {
    let Some(w) = World::confining().await else { return };
    w.allows("mkdir -p $npm_config_cache/a $GOCACHE/a $GOPATH/pkg $GRADLE_USER_HOME/a $UV_CACHE_DIR/a").await;
    assert_eq!(w.host("ls -A ~"), ".codex\n.threadkeep\n");
}

#[tokio::test]
async fn a_hidden_file_shows_its_settings_and_not_its_secrets() {
    let Some(mut w) = World::confining().await else { return };
    w.write("home/.npmrc", "ignore-scripts=true\n//npm.corp.test/:_authToken=secret\n");
    w.write("home/.aws/config", "[default]\naws_secret_access_key = secret\n");
    w.write("home/.aws/credentials", "secret");
    let read = "cat ${npm_config_userconfig:-~/.npmrc} ${AWS_CONFIG_FILE:-~/.aws/config}";
    assert_eq!(w.allows(read).await, "ignore-scripts=true\n[default]\n");
    w.refuses("grep -rs secret ~ | grep secret").await;
    w.refuses("echo >> ${npm_config_userconfig:-~/.npmrc}").await;

    w.write("home/.npmrc", "save-exact=true\n");
    assert_eq!(w.allows(read).await, "save-exact=true\n[default]\n");
    w.spec.hide = vec![w.path("home/.npmrc")];
    w.refuses(read).await;
}

#[tokio::test]
async fn build_tools_read_their_settings_at_the_usual_paths_and_get_no_secrets() {
    let Some(mut w) = World::confining().await else { return };
    w.write("home/.m2/settings.xml", "<id>corp</id><password>hush</password>\n");
    w.write("home/.m2/settings-security.xml", "<master>hush</master>\n");
    w.write("home/.npmrc", "ignore-scripts=true\n_authToken=hush\n");
    w.write("home/dotfiles/yarn", "enableScripts: false\nnpmAuthToken: hush\n");
    w.host("ln -s dotfiles/yarn ~/.yarnrc.yml");
    w.write("home/moved/gradle.properties", "nexusPassword=hush\n");
    w.spec.moved_folders = vec![(".gradle", w.path("home/moved"))];
    w.refuses("grep -rs hush ~ | grep hush").await;
    w.refuses("echo >> ~/.m2/settings.xml").await;

    // Seatbelt cannot show one file in another's place.
    if level() != Level::Seatbelt {
        assert_eq!(
            w.allows("cd; cat .m2/settings.xml .npmrc .yarnrc.yml moved/gradle.properties").await,
            "<id>corp</id><password></password>\nignore-scripts=true\n\
             enableScripts: false\nnpmAuthToken: \"\"\nnexusPassword=\n"
        );
    }
    w.grant.read = vec![w.path("home/.m2/settings.xml")];
    w.allows("grep hush ~/.m2/settings.xml").await;
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn git_has_the_users_name_and_none_of_their_tokens() {
    let Some(w) = World::confining().await else { return };
    w.write("home/.gitconfig", "[user]\n\tname = Ada\n[github]\n\ttoken = hush\n");
    assert_eq!(w.allows("git config --global --list").await, "user.name=Ada\ngithub.token=\n");
}

#[tokio::test]
async fn read_only_has_a_temporary_folder_for_each_session() {
    let Some(mut w) = World::confining().await else { return };
    w.spec.mode = Mode::ReadOnly;
    let file =
        w.allows("f=$(mktemp) && echo kept > $f && chmod 400 $f && mkdir -p $GOCACHE && echo -n $f").await;
    assert_eq!(w.allows(&format!("cat {file}")).await, "kept\n");
    let first = std::mem::take(&mut w.session);
    w.refuses(&format!("rm -f {file}")).await;
    drop(first);
    // A command's thread lets go of the session just after it reports the exit.
    while !is_gone(&file) {
        tokio::task::yield_now().await;
    }
}
