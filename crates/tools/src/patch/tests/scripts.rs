//! Patches in shell scripts.

use super::*;

const PATCH: &str = "*** Begin Patch\n*** Add File: f\n+echo $x > notes\n*** End Patch";

#[test]
fn a_script_that_is_nothing_but_a_patch_is_one() {
    for (script, folder, text) in [
        ("apply_patch <<'EOF'\n$a `b`\nEOF\n", "", "$a `b`\n"),
        ("\ncd 'a b' &&\napply_patch<<END\n$x\nEND", "a b", "$x\n"),
        ("apply_patch <<- \"E\"\n\tx\n\tE", "", "x\n"),
        ("cd d&&apply_patch 'it'\\''s\nx'", "d", "it's\nx"),
        ("applypatch \"a\\\"\\n\\$\"\n", "", "a\"\\n$"),
    ] {
        assert_eq!(classify_script(script), ScriptKind::Patch { folder: folder.into(), text: text.into() });
    }
    for bare in [PATCH, "```\n *** Begin Patch\nls", "--- a/f\n+++ b/f\n@@\n echo > f", "diff --git a/f b/f"]
    {
        assert_eq!(classify_script(bare), ScriptKind::Patch { folder: PathBuf::new(), text: bare.into() });
    }
}

#[test]
fn a_script_that_does_more_is_left_to_the_shell() {
    for script in [
        "apply_patch",
        "echo apply_patch 'x'",
        "apply_patch 'x'; ls",
        "apply_patch 'x'\nls",
        "apply_patch 'x",
        "apply_patch \"$(cat p)\"",
        "apply_patch <<'E' && ls\nx\nE",
        "apply_patch <<E\n\\$x\nE",
        "apply_patch <<< 'x'\n",
        "cd $HOME && apply_patch 'x'",
        "cd ~/a && apply_patch 'x'",
        &format!("cd a; apply_patch '\n{PATCH}'"),
        &format!("for x in a b; do apply_patch <<E\n{PATCH}\nE\ndone"),
        &format!("cat > fix.sh <<'OUTER'\napply_patch <<E\n{PATCH}\nE\nOUTER"),
    ] {
        assert_eq!(classify_script(script), ScriptKind::CallsApplyPatch(script.into()));
    }
    assert_eq!(classify_script("apply_pa\\tch 'x'"), ScriptKind::Plain);
    for script in
        ["diff -u a b", "git apply <<'E'\ndiff --git a/f b/f\n--- a/f\n+++ b/f\nE", "echo \"\n+++ done\""]
    {
        assert_eq!(classify_script(script), ScriptKind::Plain, "{script}");
    }
}

#[test]
fn the_shell_neither_expands_a_patch_nor_runs_it() {
    let script = |delimiter| format!("ls\napply_patch <<{delimiter} && ls\n{PATCH}\nEOF\nls");
    assert_eq!(classify_script(&script("EOF")), ScriptKind::CallsApplyPatch(script("'EOF'")));
    for before in ["apply_patch", "cd src", "cat <<E\nx\nE"] {
        let line = before.lines().count() + 1;
        assert_eq!(classify_script(&format!("{before}\n{PATCH}")), ScriptKind::UnquotedPatch(line));
    }
}
