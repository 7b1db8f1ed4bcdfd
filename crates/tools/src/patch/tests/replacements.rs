//! The `edit` tool.

use super::*;

pub fn replaced(before: &[u8], old: &str, new: &str, replace_all: bool) -> Result<Vec<u8>, PatchError> {
    Replacement { path: "f", old, new, replace_all }.apply(before, &Budget::default())
}

#[track_caller]
fn check(before: impl AsRef<[u8]>, old: &str, new: &str, after: impl AsRef<[u8]>) {
    let result = replaced(before.as_ref(), old, new, false).unwrap();
    assert_eq!(result.escape_ascii().to_string(), after.as_ref().escape_ascii().to_string());
}

#[track_caller]
fn check_refused(before: impl AsRef<[u8]>, old: &str, new: &str, message: &str) {
    let error = replaced(before.as_ref(), old, new, false).unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

#[test]
fn the_file_keeps_its_line_ends_mark_and_encoding() {
    check("one\r\ntwo\r\ntwo\r\n", "one\ntwo", "1\n2\n3", "1\r\n2\r\n3\r\ntwo\r\n");
    check("a\nb\r\nc\n", "a\nb\nc", "A\nb\nC", "A\nb\r\nC\n");
    check("a\r\nb", "b", "b\nc", "a\r\nb\r\nc");
    check("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n");
    check("\u{feff}x=1", "\u{feff}x=1", "\u{feff}x=2", "\u{feff}x=2");
    check("\u{feff}\u{feff}x=1", "1", "2", "\u{feff}\u{feff}x=2");
    check(b"\xff\xfea\0", "\u{feff}a", "\u{feff}b", b"\xff\xfeb\0");
    check(b"\xff\xfea\0\n\0", "a", "é", b"\xff\xfe\xe9\0\n\0");
    check(b"caf\xe9 = 1\n", "= 1", "= 2", b"caf\xe9 = 2\n");
    check(b"caf\xe9 = 1\n", "café = 1", "café = 2", b"caf\xe9 = 2\n");
    check_refused(b"caf\xe9 = 1\n", "1", "ï", "not UTF-8");
}

#[test]
fn a_text_that_is_there_twice_is_replaced_only_on_request() {
    check_refused("x\ny\nx x\n", "x", "z", "lines 1, 3 and 3");
    check_refused("aaa", "aa", "b", "lines 1 and 1");
    check_refused("\tx\n\tx\n", "    x", "    y", "lines 1 and 2");
    assert_eq!(replaced(b"x\r\ny\nx aaa", "x", "1\n2", true).unwrap(), b"1\r\n2\r\ny\n1\n2 aaa");
    assert_eq!(replaced(b"aaa", "aa", "b", true).unwrap(), b"ba");
}

#[test]
fn misquoted_lines_are_forgiven_as_in_a_patch() {
    check("f:\n\ty\n", "    y\n", "    if y:\n        z\n", "f:\n\tif y:\n\t\tz\n");
    check("“a”  \nx\n", "\"a\"\nx", "\"a\"\ny", "“a”  \ny\n");
    check("a \nb\n", "a\n", "", "b\n");
    check_refused(
        "total = 1\n",
        "total = 2",
        "x",
        "old_string does not match the file. It expects `total = 2`",
    );
}

#[test]
fn an_empty_old_string_creates_a_file_and_overwrites_none() {
    let world = World::new(&[("full", "precious\n"), ("empty", "")]);
    let create = |path| {
        let replacement = Replacement { path, old: "", new: "new\n", replace_all: false };
        plan_replacement(&replacement, &world.work, &world.policy)?.apply(&world.policy, &[], None)
    };
    assert_eq!(create("d/f").unwrap(), "Success.\nA d/f");
    assert_eq!(create("empty").unwrap(), "Success.\nM empty");
    assert!(create("full").unwrap_err().to_string().contains("exists"));
    assert!(matches!(create("../new"), Err(PatchError::Denied(_))));
    world.holds(&[("d", "/"), ("d/f", "new\n"), ("empty", "new\n"), ("full", "precious\n")]);
}
