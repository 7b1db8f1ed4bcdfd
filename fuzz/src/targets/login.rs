//! What a login shell prints: noise, a variable's value, and a function's name and body. None of them hides the rest
//! of the answer, and nothing in it replaces the client's variables or a program that only reads.

use threadkeep_config::Env;
use threadkeep_tools::shell::LoginShell;

const DIVIDER: &str = "\0threadkeep divider\0";

pub fn run(input: &[u8]) {
    let client = Env::from_iter([("PATH", "/venv/bin:/usr/bin"), ("EDITOR", "ed")]);
    if let Some(shell) = LoginShell::parse(input) {
        check(&shell, &client);
    }

    let [noise, value, name, body] = super::texts::<4>(input).map(|text| text.replace('\0', ""));
    let name = name.replace(char::is_whitespace, "");
    let variables = format!("PATH={value}\0MINE=a{value}\0");
    let functions = format!("{name}\0{name} () {{ {body}; }}\0last\0last () {{ :; }}\0");
    let printed = [noise.as_str(), &variables, &functions, &noise].join(DIVIDER);
    let shell = LoginShell::parse(printed.as_bytes()).expect("a whole answer is not read");
    check(&shell, &client);
    assert_eq!(shell.environment(&client).get("MINE"), Some(format!("a{value}").as_str()));
    assert_eq!(shell.functions_for("last").first(), Some(&"last () { :; }"));
    assert!(shell.functions_for(&body).len() <= 2, "a function is passed on twice");
}

fn check(shell: &LoginShell, client: &Env) {
    let env = shell.environment(client);
    assert_eq!((env.get("EDITOR"), env.get("PWD")), (Some("ed"), None));
    let folders: Vec<_> = std::env::split_paths(env.get_os("PATH").unwrap()).collect();
    assert_eq!(folders[0].as_os_str(), "/venv/bin");
    assert!(!folders.iter().any(|folder| folder.as_os_str().is_empty()), "the workspace is on PATH");
    assert!(["git", "cat", "exit"].into_iter().all(|name| shell.functions_for(name).is_empty()));
}
