//! Ubuntu, from 24.04, keeps user namespaces from programs that have no AppArmor profile allowing them.

use std::path::Path;

const RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const PROFILE: &str = "/etc/apparmor.d/threadkeep";

/// The shell command that gives this program such a profile, if that is what it lacks.
pub fn remedy() -> Option<String> {
    let is_restricted = std::fs::read_to_string(RESTRICTION).is_ok_and(|value| value.trim() == "1");
    // A container sees its host's setting, and has no profiles of its own to add to.
    if !is_restricted || !Path::new("/etc/apparmor.d/abi/4.0").exists() {
        return None;
    }
    Some(install_command(std::env::current_exe().ok()?.to_str()?))
}

fn install_command(program: &str) -> String {
    let mut pattern = String::new();
    for character in program.chars() {
        if r#"\"*?[]{}^@"#.contains(character) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    let profile =
        format!(r#"abi <abi/4.0>, profile threadkeep "{pattern}" flags=(unconfined) {{ userns, }}"#);
    let quoted = profile.replace('\'', r"'\''");
    format!(r"printf '%s\n' '{quoted}' | sudo tee {PROFILE} && sudo apparmor_parser -r {PROFILE}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profile_names_the_program_whatever_its_path_holds() {
        let script =
            format!("sudo() {{ echo \"$@\"; cat; }}; {}", install_command("/home/o'neil/$a [b]/threadkeep"));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        let profile = r#"abi <abi/4.0>, profile threadkeep "/home/o'neil/$a \[b\]/threadkeep" flags=(unconfined) { userns, }"#;
        let expected = format!("tee {PROFILE}\n{profile}\napparmor_parser -r {PROFILE}\n");
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
    }
}
