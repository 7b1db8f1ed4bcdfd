//! `threadkeep demo`.

use crate::harness::World;

#[test]
fn the_demo_fixes_a_test_survives_a_kill_and_leaves_the_users_home_alone() {
    let world = World::new();
    let output = world.command(&["demo"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}{}", String::from_utf8_lossy(&output.stderr));
    assert!(text.lines().next().unwrap().contains("scripted"));
    let places = ["FAIL", "+add", "SIGKILL", "interrupted", "PASS", "byte for byte"]
        .map(|word| text.find(word).expect(word));
    assert!(places.is_sorted(), "{text}");
    assert!(!world.home.store().exists() && world.model.requests().is_empty());
}
