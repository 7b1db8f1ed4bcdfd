//! Git's configuration files. Git itself cannot be asked, as it would act on what was planted.

use std::iter::Peekable;

/// One line of a configuration file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// `section.key` or `section.subsection.key`, with the section and the key in lower case.
    pub name: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

/// Sections in which no key names a program.
const HARMLESS_SECTIONS: &str = "advice author color column commit committer extensions feature fetch index log pack push rebase rerere status tag user";
const HARMLESS_CORE: &str = "autocrlf bare eol filemode ignorecase logallrefupdates precomposeunicode quotepath \
    repositoryformatversion safecrlf sharedrepository sparsecheckout sparsecheckoutcone symlinks untrackedcache";
const HARMLESS_REMOTE: &str =
    "active branch fetch gh-resolved mirror partialclonefilter promisor prune push pushurl tagopt url";

impl Setting {
    pub fn section_and_key(&self) -> (&[u8], &[u8]) {
        let mut parts = self.name.split(|&byte| byte == b'.');
        (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default())
    }

    /// Git gains settings that run programs all the time, so only those known not to are harmless.
    pub fn is_harmless(&self) -> bool {
        let among = |list: &str, word: &[u8]| list.split_whitespace().any(|known| known.as_bytes() == word);
        match self.section_and_key() {
            (b"core", key) => among(HARMLESS_CORE, key),
            (b"branch", key) => key != b"mergeoptions",
            // An address such as `ext::command` names a program.
            (b"remote" | b"submodule", key) => {
                among(HARMLESS_REMOTE, key)
                    && !self.value.iter().any(|it| it.windows(2).any(|pair| pair == b"::"))
            }
            (b"gc", b"auto") | (b"init", b"defaultbranch") | (b"pull", b"ff" | b"rebase") => true,
            (b"lfs", b"repositoryformatversion") => true,
            (section, _) => among(HARMLESS_SECTIONS, section),
        }
    }
}

/// The settings in a file, or `None` if it is malformed.
pub fn parse(text: &[u8]) -> Option<Vec<Setting>> {
    // Git would cut a name short at a NUL.
    if text.contains(&0) {
        return None;
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let without_crlf = text.iter().enumerate().filter(|&(at, _)| !text[at..].starts_with(b"\r\n"));
    let mut input = without_crlf.map(|(_, &byte)| byte).peekable();
    let (mut settings, mut section) = (Vec::new(), None);
    while let Some(byte) = input.next() {
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => {}
            b'#' | b';' => skip_line(&mut input),
            b'[' => section = Some(header(&mut input)?),
            _ if byte.is_ascii_alphabetic() => {
                let mut name = [section.as_deref()?, &[b'.', byte.to_ascii_lowercase()]].concat();
                push_word(&mut input, b"-", &mut name);
                while input.next_if(|byte| matches!(byte, b' ' | b'\t')).is_some() {}
                let value = match input.next() {
                    None | Some(b'\n') => None,
                    Some(b'=') => Some(value(&mut input)?),
                    Some(_) => return None,
                };
                settings.push(Setting { name, value });
            }
            _ => return None,
        }
    }
    Some(settings)
}

fn skip_line(input: &mut impl Iterator<Item = u8>) {
    input.find(|&byte| byte == b'\n');
}

fn push_word(input: &mut Peekable<impl Iterator<Item = u8>>, punctuation: &[u8], name: &mut Vec<u8>) {
    while let Some(byte) = input.next_if(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(byte)) {
        name.push(byte.to_ascii_lowercase());
    }
}

fn header(input: &mut Peekable<impl Iterator<Item = u8>>) -> Option<Vec<u8>> {
    /// Each setting holds a copy of its header.
    const MAX_BYTES: usize = 1024;
    let mut name = Vec::new();
    push_word(input, b"-.", &mut name);
    if input.next_if(|byte| matches!(byte, b' ' | b'\t')).is_some() {
        input.find(|byte| !matches!(byte, b' ' | b'\t')).filter(|&byte| byte == b'"')?;
        name.push(b'.');
        loop {
            match input.next()? {
                b'"' => break,
                b'\n' => return None,
                b'\\' => name.push(input.next().filter(|&byte| byte != b'\n')?),
                byte => name.push(byte),
            }
        }
    }
    (input.next()? == b']' && name.len() <= MAX_BYTES).then_some(name)
}

fn value(input: &mut impl Iterator<Item = u8>) -> Option<Vec<u8>> {
    let (mut value, mut without_trailing_blanks, mut quoted) = (Vec::new(), 0, false);
    loop {
        match input.next().unwrap_or(b'\n') {
            b'\n' if quoted => return None,
            b'\n' => break,
            b'#' | b';' if !quoted => break skip_line(input),
            blank @ (b' ' | b'\t' | b'\r') if !quoted => {
                if !value.is_empty() {
                    value.push(blank);
                }
                continue;
            }
            b'"' => quoted = !quoted,
            b'\\' => match input.next().unwrap_or(b'\n') {
                b'\n' => {}
                b'n' => value.push(b'\n'),
                b't' => value.push(b'\t'),
                b'b' => value.push(8),
                byte @ (b'\\' | b'"') => value.push(byte),
                _ => return None,
            },
            byte => value.push(byte),
        }
        without_trailing_blanks = value.len();
    }
    value.truncate(without_trailing_blanks);
    Some(value)
}

/// A file that holds exactly these settings.
pub fn render<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Vec<u8> {
    let quote = |text: &[u8]| {
        let escaped = text.iter().flat_map(|byte| match byte {
            b'\n' => b"\\n",
            b'"' => b"\\\"",
            b'\\' => b"\\\\",
            _ => std::slice::from_ref(byte),
        });
        b"\"".iter().chain(escaped).chain(b"\"").copied().collect::<Vec<u8>>()
    };
    let (mut text, mut last_header) = (Vec::new(), None);
    for setting in settings {
        let (section, key) = setting.section_and_key();
        let header = &setting.name[..setting.name.len() - key.len() - 1];
        if last_header.replace(header) != Some(header) {
            let subsection = header.get(section.len() + 1..).map(|it| [b" ", &quote(it)[..]].concat());
            text.extend([b"[", section, &subsection.unwrap_or_default(), b"]\n"].concat());
        }
        let value = setting.value.as_deref().map(|it| [b" = ", &quote(it)[..]].concat());
        text.extend([b"\t", key, &value.unwrap_or_default(), b"\n"].concat());
    }
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read_by_git(text: &[u8]) -> Option<Vec<Setting>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut git = std::process::Command::new("git");
        let output = git.args(["config", "--list", "-z", "--file"]).arg(file.path()).output().unwrap();
        let settings = output.stdout.split(|&byte| byte == 0).filter(|it| !it.is_empty()).map(|record| {
            let mut parts = record.splitn(2, |&byte| byte == b'\n').map(<[u8]>::to_vec);
            Setting { name: parts.next().unwrap(), value: parts.next() }
        });
        output.status.success().then(|| settings.collect())
    }

    const PIECES: [&str; 18] = [
        "[Core]",
        "[a.B]",
        "[a \"B.\\\"c\"]",
        "\n",
        "\n",
        "\r\n",
        "\nKey = ",
        "\nk-2=v",
        "k",
        " ",
        "\"",
        "\"x;y\"",
        "\\\n",
        "\\n",
        "\\\\",
        "#",
        ";",
        "é",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

        #[test]
        fn git_reads_the_same_settings(pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 0..10)) {
            let text = format!("\u{feff}[s] k = {}", pieces.concat()).into_bytes();
            let settings = parse(&text);
            prop_assert_eq!(&settings, &read_by_git(&text));
            if let Some(settings) = settings {
                prop_assert_eq!(parse(&render(&settings)), Some(settings));
            }
        }
    }

    #[test]
    fn only_known_settings_are_harmless() {
        let harmless = |text: &str| parse(text.as_bytes()).unwrap()[0].is_harmless();
        for text in [
            "[core] bare = false",
            "[remote \"o\"] url = https://x/y",
            "[branch \"m\"] merge = m",
            "[user] name = A",
        ] {
            assert!(harmless(text), "{text}");
        }
        for text in [
            "[CORE] FsMonitor = x",
            "[alias] s = !x",
            "[remote \"o\"] url = ext::x",
            "[include] path = x",
            "[new] k",
        ] {
            assert!(!harmless(text), "{text}");
        }
    }
}
