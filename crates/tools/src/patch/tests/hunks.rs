//! Where hunks go in one file, and what they leave of its bytes.

use super::*;

#[test]
fn line_ends_are_kept() {
    check("a\r\nb\r\nc\r\n", " a\n-b\n+B\n+B2\n c", "a\r\nB\r\nB2\r\nc\r\n");
    check("a\nb\r\nc\nd\r\n", "-b\n-c\n+B\n+C\n d\n+e", "a\nB\r\nC\nd\r\ne\r\n");
    check("a\rb\r", " a\n+x", "a\rx\rb\r");
    check("a\r\nb\r\n", "-a\r\n+A\r", "A\r\nb\r\n");
}

#[test]
fn a_missing_final_newline_stays_missing_unless_the_patch_speaks_of_it() {
    check("a\nb", "-a\n+A", "A\nb");
    check("a\r\nb", " b\n+c", "a\r\nb\r\nc");
    check("a\nb", "-b", "a");
    check("", "+a", "a\n");
    check("a", "-a\n\\ No newline at end of file\n+a", "a\n");
    check("a\n", "-a\n+a\n\\ No newline at end of file", "a");
}

#[test]
fn marks_and_encodings_are_kept() {
    check("\u{feff}x=1\n", "-x=1\n+x=2", "\u{feff}x=2\n");
    check("\u{feff}x=1\n", "-\u{feff}x=1\n+\u{feff}x=2", "\u{feff}x=2\n");
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16 = |text: &str| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        check(utf16("\u{feff}é\r\nx\r\n"), " é\n-x\n+🦀", utf16("\u{feff}é\r\n🦀\r\n"));
    }
    check_refused(b"\xff\xfex\0\0\xd8", "-x", "not valid UTF-16");
}

#[test]
fn an_unknown_encoding_is_never_mixed_with_utf8() {
    check(b"caf\xe9\nx=1\n", " caf\u{fffd}\n-x=1\n+x=2", b"caf\xe9\nx=2\n");
    check(b"caf\xe9 = 1\n", "-café = 1\n+café = 2", b"caf\xe9 = 2\n");
    check(b"caf\xe9 = 1\n", "-caf\u{fffd} = 1\n+caf\u{fffd} = 2", b"caf\xe9 = 2\n");
    check_refused(b"caf\xe9\n", "+naïve\n*** End of File", "not UTF-8");
    check_refused(b"\xe9 \xe8\n", "-\u{fffd} \u{fffd}\n+\u{fffd}", "not UTF-8");
}

#[test]
fn headers_narrow_the_search() {
    let file = "class A:\n  def f():\n    pass\nclass B:\n  def f():\n    pass\n";
    let second = "class A:\n  def f():\n    pass\nclass B:\n  def f():\n    go\n";
    check(file, "@@ class B:\n@@   def f():\n-    pass\n+    go", second);
    check(file, "@@ class B\n-    pass\n+    go", second);
    check(file, "@@ class B:\n class B:\n   def f():\n-    pass\n+    go", second);
    check(file, "@@\n class B:\n@@\n-    pass\n+    go", second);
    check(file, "@@ -6,1 +6,1 @@\n-    pass\n+    go", second);
    check(file, "-    pass\n+    go\n*** End of File", second);
    check("f\na\nb\n", "@@ f\n-a\n+A\n@@ f\n-b\n+B", "f\nA\nB\n");
    check_refused("f\na\ng\nb\n", "@@ g\n-a", "below its `@@` header (line 3)");
    check_refused(file, "@@ class C:\n-    pass", "header that is not in the file");
    check_refused("a\nb\n", "-a\n*** End of File", "the end of the file");
}

#[test]
fn a_miss_shows_no_part_of_a_long_value() {
    let file = format!("export API_KEY={}\n", "k1".repeat(150));
    check_refused(file, "-PORT=9", "| export API_KEY=…");
}

#[test]
fn a_hunk_that_only_adds_must_say_where() {
    check("a\nb\n", "@@ a\n+x", "a\nx\nb\n");
    check("a\nb\n", "@@\n+x\n*** End of File", "a\nb\nx\n");
    check("a\nb\n", "@@ -1,0 +2 @@\n+x", "a\nx\nb\n");
    check_refused("a\nb\n", "@@\n+x", "does not say where");
    check_refused("a\nb\n", "@@ -3,0 +4 @@\n+x", "numbers do not fit");
    check_refused("new\na\nb\nc\n", "@@ -1,0 +2 @@\n+x\n@@ -3 +4 @@\n-c\n+y", "numbers do not fit");
    check_refused("a\nb\na\n", "@@ a\n+x", "lines 2 and 4");
}

#[test]
fn misquoted_context_is_forgiven_and_left_as_it_was() {
    check("a  \n\tb\n", " a\n-    b\n+    c", "a  \n\tc\n");
    check("“a” –  b\nx\n", " \"a\" - b\n-x\n+y", "“a” –  b\ny\n");
    check("  x\nx\n", "-x\n+y", "  x\ny\n");
    check("a\n\nb\n", " a\n\n-b\n+c\n", "a\n\nc\n");
    check("a\n", "-a\n+b\n ", "b\n");
    check_refused("  x\n\tx\n", "-x\n+y", "fits at lines 1 and 2");
}

#[test]
fn hunks_may_be_out_of_order_or_share_context_but_not_collide() {
    check("a\nb\nc\n", "@@\n-c\n+C\n@@\n-a\n+A", "A\nb\nC\n");
    check("a\nb\nc\n", "@@\n-a\n+A\n b\n@@\n b\n-c\n+C", "A\nb\nC\n");
    check("x\nx\n", "@@\n-x\n+1\n@@\n-x\n+2", "1\n2\n");
    check_refused("a\nb\n", "@@\n-a\n-b\n@@\n-b\n+B", "hunk 2 changes the same lines as hunk 1");
    check_refused("a\n", "@@\n a\n+x\n@@\n a\n+x", "hunk 2 changes the same lines");
    check_refused("a\na\nb\n", "@@\n-b\n@@\n-a", "fits at lines 1 and 2");
}

#[test]
fn a_miss_names_the_file_the_hunk_and_the_nearest_lines() {
    let file: String = (1..=100).map(|number| format!("value_{number} = {}\n", number * 7)).collect();
    let hunks = "@@\n-value_1 = 7\n@@\n value_49 = 343\n-value_50 = 0";
    check_refused(&file, hunks, "f: hunk 2 does not match the file. It expects `value_50 = 0` at line 50.");
    check_refused(&file, hunks, "\n    50| value_50 = 350\n");
    check_refused(&file, "-value_83 = 582", "\n    83| value_83 = 581\n");
    check_refused("", "-x", "The file is empty.");
}

#[test]
fn hunks_that_fit_in_several_ways_are_refused_with_every_place() {
    check_refused("x\ny\nx\nx\n", "-x\n+z", "hunk 1 fits at lines 1, 3 and 4.");
    check_refused(
        "x\nx\nx\n",
        "@@\n-x\n+1\n@@\n-x\n+2",
        "hunk 1 fits at lines 1 and 2; hunk 2 fits at lines 2 and 3",
    );
    check_refused("def f():\n  x\n  x\n", "@@ def f():\n-  x", "lines 2 and 3");
    check_refused("def f():\n  x\ndef f():\n  x\n", "@@ def f():\n-  x", "lines 2 and 4");
    check_refused("x\nx\n", "@@ -7 +7 @@\n-x\n+y", "lines 1 and 2");
    check_refused("x\nx\ny\n", "@@ -1 +1 @@\n-x\n+1\n@@ -9 +9 @@\n-y\n+2", "lines 1 and 2");
}

#[test]
fn a_header_or_a_neighbouring_hunk_settles_the_place() {
    check("x\ny\nx\n", "@@\n-x\n+1\n@@\n-y\n+2", "1\n2\nx\n");
    check("def a():\n  x\ndef b():\n  x\n", "@@ def a\n-  x\n+  y", "def a():\n  y\ndef b():\n  x\n");
    check("[a]\nk=1\non\n[b]\non\n", "@@ [a]\n-on\n+off", "[a]\nk=1\noff\n[b]\non\n");
}

#[test]
fn misquoted_indentation_is_corrected_where_that_is_certain() {
    check("f:\n\ty\n", " f:\n     y\n+    if y:\n+        z", "f:\n\ty\n\tif y:\n\t\tz\n");
    check("f:\n\t\ty\n", " f:\n-    y\n+  z\n+       w", "f:\n\tz\n\t\t\t w\n");
    check("f:\n    y\n", " \ty\n+\t\tz", "f:\n    y\n        z\n");
    check("f:\n    y\n", "    y\n+        z", "f:\n    y\n        z\n");
    check_refused("    x\n", "-x\n+    y", "indentation of its new lines is unknown");
    check_refused("f:\n    y\n", "   y\n+    z", "indentation of its new lines is unknown");
}

#[test]
fn indentation_that_the_quoted_lines_cannot_correct_is_no_plain_success() {
    let world = World::new(&[("f", "def f():\n\tpass\n")]);
    let summary = world.apply("*** Update File: f\n def f():\n+    x = 1").unwrap();
    assert!(summary.starts_with("Applied, with a warning.\nM f\nf is indented with tabs"), "{summary}");
}

#[test]
fn work_is_linear_on_real_files_and_bounded_on_others() {
    let file: String = (0..50_000).map(|number| format!("f{number}() {{\n}}\n")).collect();
    let hunks: String =
        (1..50_000).step_by(10).map(|number| format!("@@\n }}\n-f{number}()  {{\n+g\n")).collect();
    let after = String::from_utf8(edited(file.as_bytes(), &hunks).unwrap()).unwrap();
    assert_eq!(after.matches("g\n").count(), 5_000);

    let block = format!("{}y\n", "x\n".repeat(999));
    check_refused(block.repeat(100), &"-x\n".repeat(1000), "too much text");
}
