//! Empties the secrets in build tools' settings, and changes nothing else.
//!
//! A secret keeps its name, as a build may fail on a property that is missing. Comments are searched too.

use std::sync::LazyLock;

use regex::Regex;

/// How the name of a secret ends.
const NAME: &str =
    r"(?:(?:pass|pwd|secret|token)[a-z0-9_.-]*|auth|authorization|credentials?|key|(?-u:\b|_)pat|-api)";

/// A setting of a Java properties file or an INI file. A backslash carries a value on to the next line.
static PROPERTY: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"(NAME[ \t]*=|^[ \t]*[a-z0-9_.-]*NAME(?:[ \t]*[=:]|[ \t]))((?:\\\r?\n|[^\r\n])+)")
});
/// An element, or the value of one of Maven's HTTP headers.
static ELEMENT: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"(<[a-z0-9_.-]*NAME\s*>|NAME\s*</name>\s*<value>)((?s:<!\[CDATA\[.*?\]\]>|<!--.*?-->|[^<])+)")
});
const TOML_STRING: &str = r#"(?s:""".*?"""|'''.*?''')|"(?:\\.|[^"\\\n])*"|'[^'\n]*'"#;
static TOML_SETTING: LazyLock<Regex> =
    LazyLock::new(|| compile(&[r#"(NAME["']?[ \t]*=[ \t]*)("#, TOML_STRING, ")"].concat()));
static TOML_COMMENT_OR_STRING: LazyLock<Regex> = LazyLock::new(|| compile(&["#.*|", TOML_STRING].concat()));
/// Yarn 1 has a space between a name and its value. From Yarn 2 on it is YAML, where the value may be on the next line.
static YARN_SETTING: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"((?:npmAuth(?:Ident|Token)["']?[ \t]*:\s*)|(?:_auth|_authToken|_password)"?[ \t]+)("[^"]*"|'[^']*'|[|>]\S*\s+[^\r\n]+|[^\r\n]+)"#,
    )
});
/// Git has settings such as `signingKey` and `askPass`, which hold none, so here fewer names count.
static GIT_SETTING: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(^[ \t#;]*(?:[a-z0-9-]*(?:password|secret|token|api-?key)|(?:smtp)?pass|extraHeader)[ \t]*=)((?:\\\r?\n|[^\r\n])+)",
    )
});
/// A password may hold a slash, and a path may hold a scope's `@`.
static LOGIN: LazyLock<Regex> = LazyLock::new(|| compile(r#"(https?://)([^\s"'<]*[^\s"'</]@)"#));

pub fn in_properties(text: &str) -> String {
    empty(&PROPERTY, text, "", &[])
}

pub fn in_xml(text: &str) -> String {
    empty(&ELEMENT, text, "", &[])
}

pub fn in_toml(text: &str) -> String {
    // The quote that closes a string such as "?key=" opens no secret.
    let mut closing_quotes = Vec::new();
    for token in TOML_COMMENT_OR_STRING.find_iter(text) {
        match token.as_str().as_bytes() {
            [b'#', ..] => {}
            [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..] => closing_quotes.push(token.end() - 3),
            _ => closing_quotes.push(token.end() - 1),
        }
    }
    empty(&TOML_SETTING, text, "\"\"", &closing_quotes)
}

pub fn in_yarn(text: &str) -> String {
    empty(&YARN_SETTING, text, "\"\"", &[])
}

pub fn in_git(text: &str) -> String {
    // Seatbelt can only hide a file whole, and git stops if it may not read its settings.
    if cfg!(target_os = "macos") { text.to_owned() } else { empty(&GIT_SETTING, text, "", &[]) }
}

fn compile(pattern: &str) -> Regex {
    Regex::new(&format!("(?im){}", pattern.replace("NAME", NAME))).expect("the pattern is valid")
}

/// `pattern` has two groups: what leads up to a secret, and the secret. None starts at one of `false_starts`.
fn empty(pattern: &Regex, text: &str, nothing: &str, false_starts: &[usize]) -> String {
    let (mut shown, mut copied, mut searched) = (String::new(), 0, 0);
    while let Some(secret) = pattern.captures_at(text, searched).and_then(|found| found.get(2)) {
        // What was taken for a secret may hold the name of the next one, so it is searched too.
        searched = secret.start();
        if matches!(secret.as_str().trim(), "" | "true" | "false") || false_starts.contains(&searched) {
            continue;
        }
        if searched >= copied {
            shown.push_str(&text[copied..searched]);
            shown.push_str(nothing);
        }
        copied = copied.max(secret.end());
    }
    shown.push_str(&text[copied..]);
    LOGIN.replace_all(&shown, "$1").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is between `«` and `»` has to go, and leave `nothing` in its place.
    fn check(without_secrets: fn(&str) -> String, nothing: &str, cases: &[&str]) {
        let marked = Regex::new("(?s)«.*?»").unwrap();
        for case in cases {
            assert_eq!(without_secrets(&case.replace(['«', '»'], "")), marked.replace_all(case, nothing));
        }
    }

    #[test]
    fn properties() {
        let cases = [
            "org.gradle.jvmargs=-Xmx2g\r\nnexusPassword=«a b»\r\nsigning.key =« a\\\n  b»\nbypassLint=true",
            "gpr.key:« a»\nGITHUB_PAT «a»\ncompat=11\n# the token is in the vault\n#oldToken=«a»",
            "[global]\nindex-url = https://«me:a/b@»pypi.corp.test/simple\nkeyring-provider = import",
            "//npm.corp.test/:_authToken=«a»\n@auth0:registry=https://auth.corp.test:8443/@x/",
        ];
        check(in_properties, "", &cases);
    }

    #[test]
    fn xml() {
        let cases = [
            "<server><id>corp</id><username>me</username><password>«\n a\n»</password></server>",
            "<gpg.passphrase>«<![CDATA[a<b]]>»</gpg.passphrase><!-- <password>«a»</password> --><password/>",
            "<name>Private-Token</name>\n<value>«a»</value><name>env</name><value>ci</value>",
            "<mirror><url>https://«me:a@»maven.corp.test/</url></mirror>",
        ];
        check(in_xml, "", &cases);
    }

    #[test]
    fn toml() {
        let cases = [
            "[registries]\ncorp = { token = «\"a\\\"b\"», index = 'sparse+https://corp.test/' }",
            "secret-key = «'''\na'''»\ncredential-provider = ['cargo:token']",
            "index = 'https://corp.test/?key='\ntoken = «'a'»\n# token = \"\ntoken = «\"b\"»",
            "corp = { index = \"https://corp.test/?key=\", token = «\"a\"» }",
            "corp = { a = ['--key=', '\"'], b = '''key=''', token = «'bkey='», 'password' = «',c'» }",
        ];
        check(in_toml, "\"\"", &cases);
        assert!(!in_toml("# corp = { index = '?key=', token = 'hush' }").contains("hush"));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn git() {
        let cases = [
            "[user]\n\tsigningKey = ABC\n[core]\n\taskPass = ask\n[github]\n\toauth-token =« a»\r\n;token =« b»",
            "[url \"https://«me:a@»git.corp.test/\"]\n\tinsteadOf = git@git.corp.test:",
            "[http]\n\textraheader =« \"Authorization: Bearer a\"»\n[sendemail]\n\tsmtpPass =« a»",
        ];
        check(in_git, "", &cases);
    }

    #[test]
    fn yarn() {
        let cases = [
            "enableScripts: false\nnpmAlwaysAuth: true\nnpmAuthToken: «a»\nnpmAuthIdent: «>-\n  me:a,b»\n",
            "npmScopes:\n  secret: { npmAuthToken: «'a'», npmRegistryServer: 'https://npm.corp.test' }",
            "registry \"https://npm.corp.test/\"\n\"//npm.corp.test/:_authToken\" «\"a\"»",
        ];
        check(in_yarn, "\"\"", &cases);
    }
}
