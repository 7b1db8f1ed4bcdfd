//! Where a script's parts run and what they name, which decides whether they may go along with a rule.
//!
//! A part that only reads is harmless in the sandbox. Outside it, it could read what the sandbox hides.

use std::path::{Component, Path, PathBuf};

use threadkeep_sandbox::Policy;

use super::read_only::{has_option, is_read_only};

const MAX_FOLDERS: usize = 16;
/// What these hold depends on the process that looks, or differs outside the sandbox.
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];
/// Given no path, these read the folder that they run in, or its whole repository.
const READ_THE_FOLDER: [&str; 6] = ["du", "find", "git", "grep", "ls", "rg"];

/// The places of the parts that only read, and name nothing that `policy` hides. `None` if any part may run
/// in a folder outside `project`, which is a real path.
pub fn readers(parts: &[Vec<String>], cwd: &Path, project: &Path, policy: &Policy) -> Option<Vec<usize>> {
    // A `cd` may fail, or be in a pipe, so a later part runs in any of these.
    let mut folders = vec![cwd.canonicalize().ok().filter(|cwd| cwd.starts_with(project))?];
    let mut readers = Vec::new();
    for (place, words) in parts.iter().enumerate() {
        let (program, arguments) = words.split_first()?;
        if ["cd", "pushd"].contains(&program.as_str()) {
            let entered = enter(&folders, arguments)?;
            if folders.len() > MAX_FOLDERS || !entered.iter().all(|folder| folder.starts_with(project)) {
                return None;
            }
            folders.extend(entered);
        }
        let names_visible = |name: &str| folders.iter().all(|folder| is_visible(folder, name, policy));
        let reads_hidden_in_project =
            READ_THE_FOLDER.contains(&program.as_str()) && !is_visible(project, ".", policy);
        if is_read_only(words)
            && !reads_unnamed_files(program, arguments)
            && !reads_hidden_in_project
            && (program == "echo" || arguments.iter().flat_map(|word| names_in(word)).all(names_visible))
        {
            readers.push(place);
        }
    }
    Some(readers)
}

/// The real folders that a `cd` may lead to, if that is plain. The shell reads `..` otherwise than the kernel.
fn enter(folders: &[PathBuf], arguments: &[String]) -> Option<Vec<PathBuf>> {
    let [name] = arguments else { return None };
    if name.starts_with('-') || Path::new(name).components().any(|part| part == Component::ParentDir) {
        return None;
    }
    let entered: Vec<_> = folders.iter().filter_map(|folder| folder.join(name).canonicalize().ok()).collect();
    if entered.is_empty() { None } else { Some(entered) }
}

/// Whether it follows the links that it finds, or takes names from a file.
fn reads_unnamed_files(program: &str, arguments: &[String]) -> bool {
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    match program {
        "diff" => true,
        "find" => arguments.iter().any(|word| ["-L", "-follow", "-files0-from"].contains(word)),
        "grep" => has_option(&arguments, "R", &["dereference-recursive"]),
        "du" | "ls" | "rg" => has_option(&arguments, "L", &["dereference", "files0-from", "follow"]),
        "sort" | "wc" => has_option(&arguments, "", &["files0-from"]),
        _ => false,
    }
}

/// Whatever in a word may be a path: all of it, an option's value, or any end of a bundle such as `-nfFILE`.
fn names_in(word: &str) -> Vec<&str> {
    if word.starts_with("--") {
        [word].into_iter().chain(word.split_once('=').map(|(_, value)| value)).collect()
    } else if let Some(bundle) = word.strip_prefix('-') {
        let letters = bundle.bytes().take_while(u8::is_ascii_alphanumeric).count();
        (0..=letters + 1).map(|start| &word[start..]).collect()
    } else {
        vec![word]
    }
}

/// Whether `name`, from the real `folder`, passes through no link, and neither is nor holds anything hidden.
fn is_visible(folder: &Path, name: &str, policy: &Policy) -> bool {
    let mut path = folder.to_owned();
    for part in Path::new(name).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(path.pop()),
            part => path.push(part),
        }
        if path.is_symlink() {
            return false;
        }
    }
    let is_kernels = KERNEL_FOLDERS.iter().any(|kernels| path.starts_with(kernels));
    !is_kernels && !policy.hidden_paths().any(|hidden| hidden.starts_with(&path) || path.starts_with(hidden))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use threadkeep_sandbox::PolicySpec;

    use super::*;
    use crate::shell::script::commands;

    #[test]
    fn a_reader_names_nothing_hidden_and_stays_in_the_project() {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().canonicalize().unwrap();
        let project = home.join("project");
        fs::create_dir_all(project.join("sub")).unwrap();
        symlink(home.join(".netrc"), project.join("sub/link")).unwrap();
        symlink(&home, project.join("out")).unwrap();
        let policy = |hide: Vec<PathBuf>| {
            let (cwd, agent_home) = (project.clone(), home.join("agent"));
            Policy::new(PolicySpec {
                cwd,
                agent_home,
                user_home: Some(home.clone()),
                hide,
                ..Default::default()
            })
        };
        let find =
            |script: &str, policy: &Policy| readers(&commands(script).unwrap(), &project, &project, policy);
        let usual = policy(Vec::new());

        let script = "make; git status -s; cd sub; tail -n5 log; echo ../..; grep -rn x .; cat ../notes";
        assert_eq!(find(script, &usual).unwrap(), [1, 2, 3, 4, 5, 6]);
        let netrc = home.join(".netrc");
        for part in [
            &format!("cat {}", netrc.display()),
            "cat ../.ssh/key",
            "cat sub/link",
            "cat out/.netrc",
            "grep -r x ..",
            "grep -R x .",
            "rg -L x",
            "grep -nf../.netrc x",
            "grep -fsub/link x",
            "grep --file=sub/link x",
            "git diff --no-index ../.netrc x",
            "cat /proc/self/environ",
            "diff -r sub .",
            "sort --files0-from=list",
        ] {
            assert_eq!(find(part, &usual), Some(Vec::new()), "{part}");
        }
        assert_eq!(find("cd sub && cat link", &usual).unwrap(), [0]);
        for part in ["cd", "cd -", "cd ..", "cd out", "cd /", "cd missing"] {
            assert_eq!(find(part, &usual), None, "{part}");
        }
        assert_eq!(
            find("rg x; git diff; cat a; cat .env", &policy(vec![project.join(".env")])).unwrap(),
            [2]
        );
    }
}
