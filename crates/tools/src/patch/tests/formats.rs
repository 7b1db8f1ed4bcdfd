//! The ways in which models write a patch.

use super::*;

#[test]
fn the_envelope_is_forgiven_only_what_has_one_meaning() {
    let add = [parse::Section { path: "f".into(), action: parse::Action::Add("a\n\nb\n".to_owned()) }];
    for text in [
        "\n  *** Begin Patch\n*** Add File: f\n+a\n\n+b\n\n *** End Patch \n",
        "```diff\n*** begin patch ***\n***Add file:f\n@@\n+a\n+\n+b\n*** End Patch\n*** End Patch\n```",
        "    *** Begin Patch\n    *** Add File: f\n    +a\n\n    +b\n    *** End Patch",
        "*** Begin Patch***\n  *** Add File: f  \n+a\n+\n+b\n\t*** End of Patch",
        "*** Add File: f\n--- /dev/null\n+++ b/f\n@@ -0,0 +1,3 @@\n+a\n+\n+b\n*** End Patch",
        "*** Begin Patch\n*** Add File: `f`\n+a\n+\n+b\n*** End Patch",
        "*** Begin Patch\n*** Add File: \"f\"\n+a\n+\n+b\n*** End Patch",
        "--- /dev/null\n+++ f\n@@\n+a\n+\n+b\n*** End Patch",
        "*** Begin Patch\n--- /dev/null\n+++ f\n@@\n+a\n+\n+b\n*** End Patch",
        "```\ndiff --git a/f b/f\nnew file mode 100644\n--- /dev/null\n+++ b/f\n@@ -0,0 +1,3 @@\n+a\n+\n+b\n```\n",
        "<<'EOF'\r\n*** Begin Patch\r\n*** Add File: f\r\n+a\r\n+\r\n+b\r\n*** End Patch\r\nEOF",
    ] {
        assert_eq!(parse::parse(text).unwrap(), add, "{text}");
    }
    for (text, expected) in [
        ("", 1),
        ("--- a/f\n+++ b/f", 1),
        ("*** Begin Patch\n*** Add File: f\n+cut", 3),
        ("*** Begin Patch\n*** Rename File: f\n*** End Patch", 2),
        ("*** Begin Patch\n*** Add File: f\n+a\nb\n*** End Patch", 4),
        ("*** Begin Patch\n*** Update File: f\n@@\nbare\n*** End Patch", 4),
        ("*** Begin Patch\n*** Update File: f\n*** End Patch", 2),
        ("*** Begin Patch\n*** Delete File: f\n-one line\n*** End Patch", 3),
    ] {
        assert!(
            matches!(parse::parse(text), Err(PatchError::Syntax { line, .. }) if line == expected),
            "{text}"
        );
    }
    check("*** End Patch\nx\n", " *** End Patch\n-x\n+*** Add File: y", "*** End Patch\n*** Add File: y\n");
}

#[test]
fn what_git_prints_applies() {
    let before = [
        ("café.txt", "1\n"),
        ("gone", "a\nb"),
        ("old", "1\n2\n3\n4\n5\n"),
        ("empty", ""),
        ("q.sql", "x\n-- a\n"),
    ];
    let after = [
        ("café.txt", "2"),
        ("d", "/"),
        ("d/a b", "new\n"),
        ("new", "1\n2\n3\n4\n6\n"),
        ("q.sql", "x\n++ b\n"),
    ];
    let source = World::new(&before);
    let git = |words: &str| {
        let mut git = std::process::Command::new("git");
        git.args(words.split(' ')).env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(&source.work);
        String::from_utf8(git.output().unwrap().stdout).unwrap()
    };
    git("init");
    git("add .");
    let first = git("write-tree");
    git("rm -rf .");
    fs::create_dir(source.work.join("d")).unwrap();
    for (name, text) in after.iter().filter(|(name, _)| *name != "d") {
        fs::write(source.work.join(name), text).unwrap();
    }
    git("add .");
    for (context, is_mnemonic) in [(0, false), (3, false), (3, true)] {
        let world = World::new(&before);
        let diff =
            format!("-c diff.mnemonicPrefix={is_mnemonic} diff --cached -M -U{context} {}", first.trim());
        world.apply_text(&git(&diff)).unwrap();
        world.holds(&after);
    }
}

#[test]
fn a_diff_that_a_model_wrote_applies_despite_its_numbers_and_headers() {
    for text in [
        "--- f\t2026-01-01 10:00\n+++ f\t2026-01-02 10:00\n@@ -40,7 +40,7 @@ nowhere\n a\n-b\n+c\n",
        "--- f.orig\n+++ f\n@@ ... @@\n-b\n+c",
        "*** Begin Patch\n*** Update File: f\ndiff --git a/f b/f\nindex 1..2 100644\n--- a/f\n+++ b/f\n@@\n-b\n+c\n*** End Patch",
    ] {
        let world = World::new(&[("f", "a\nb\n")]);
        world.apply_text(text).unwrap();
        world.holds(&[("f", "a\nc\n")]);
    }
}

#[test]
fn a_folder_that_is_named_like_one_of_gits_prefixes_stays_in_the_path() {
    for (header, path) in [
        ("diff --git c/f w/f\n--- /dev/null\n+++ w/f", "f"),
        ("diff --git c/w/f w/w/f\n--- /dev/null\n+++ w/w/f", "w/f"),
        ("diff --git w/f w/f\n--- /dev/null\n+++ w/f", "w/f"),
        ("--- /dev/null\n+++ c/f", "c/f"),
        ("--- i/f\n+++ w/f", "f"),
        ("--- c/f\n+++ c/f", "c/f"),
    ] {
        let text = format!("{header}\n@@\n+a\n");
        assert_eq!(parse::parse(&text).unwrap()[0].path, path, "{header}");
    }
}

#[test]
fn a_diff_may_quote_the_markers_of_the_other_format() {
    let world = World::new(&[("f", "a\n*** End of File\nb\n*** End Patch\n")]);
    world
        .apply_text("--- a/f\n+++ b/f\n@@ -1,4 +1,4 @@\n a\n *** End of File\n-b\n+c\n *** End Patch\n")
        .unwrap();
    world.holds(&[("f", "a\n*** End of File\nc\n*** End Patch\n")]);
}

#[test]
fn a_diff_that_is_cut_short_or_asks_for_more_is_refused() {
    let world = World::new(&[("f", "a\nb\n")]);
    for (text, message) in [
        ("--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n-b\n", "cut short"),
        ("--- a/f\n+++ b/g\n@@\n-b\n", "different files"),
        ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", "more lines than the diff removes"),
        ("diff --git a/f b/f\nold mode 100644\nnew mode 100755\n", "cannot set modes"),
        ("--- a/f\n+++ b/f\n@@\n-b\n*** Move to: g\n*** End Patch", "expected `*** Add File"),
        ("--- /dev/null\n+++ $HOME/g\n@@\n+b\n", "name a file"),
    ] {
        let error = world.apply_text(text).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    world.holds(&[("f", "a\nb\n")]);
}

#[test]
fn a_section_after_a_diff_changes_the_file_that_it_names() {
    let world = World::new(&[("f", "a\nb\n"), ("g", "b\n")]);
    let text = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+1\n*** Update File: g\n@@\n-b\n+2\n";
    assert!(world.apply_text(text).unwrap_err().to_string().contains("*** End Patch"));
    world.apply_text(&format!("{text}*** End Patch")).unwrap();
    world.holds(&[("f", "1\nb\n"), ("g", "2\n")]);
}
