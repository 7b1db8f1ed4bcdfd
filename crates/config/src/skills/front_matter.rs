//! The name and description at the top of a SKILL.md.
//!
//! People write these as YAML would have them only by luck: `description: Use when: ...` is an error, and
//! `fixes #12` loses its end. So each field is found by its lines, and only a quoted one is left to YAML.

use granit_parser::{Event, Parser};

/// The fields that we read from the top of a SKILL.md.
pub(super) struct FrontMatter {
    pub name: Option<String>,
    pub description: String,
    /// Only the user may call for it.
    pub is_explicit: bool,
}

pub(super) fn parse(text: &str) -> Result<FrontMatter, &'static str> {
    let mut lines = text.lines().skip_while(|line| line.trim().is_empty());
    if lines.next().map(str::trim) != Some("---") {
        return Err("it must start with a `---` line, then `name:` and `description:`, then `---`");
    }
    let lines: Vec<&str> = lines.collect();
    let end = lines.iter().position(|line| matches!(line.trim_end(), "---" | "..."));
    let lines = &lines[..end.ok_or("its front matter has no closing `---` line")?];
    let name = field(lines, "name").map(|name| name.split(" #").next().unwrap_or_default().to_owned());
    let description = field(lines, "description").ok_or("its front matter needs a `description:`")?;
    let is_explicit = field(lines, "disable-model-invocation").is_some_and(|value| says(&value, "true"));
    Ok(FrontMatter { name, description, is_explicit })
}

/// For the text of `agents/openai.yaml`, whose other fields are no more often valid than a description.
pub(super) fn forbids_implicit_use(text: &str) -> bool {
    let code = text.lines().filter_map(|line| line.split('#').next());
    let mut values = code.filter_map(|line| line.split_once("allow_implicit_invocation")?.1.split_once(':'));
    values.any(|(_, value)| says(value, "false"))
}

fn says(value: &str, word: &str) -> bool {
    value
        .split(|c: char| !c.is_alphabetic())
        .find(|first| !first.is_empty())
        .is_some_and(|first| first.eq_ignore_ascii_case(word))
}

fn field(lines: &[&str], name: &str) -> Option<String> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let margin = lines.iter().filter(|line| entry(line).is_some()).map(|line| indent(line)).min()?;
    let top_level = |line| if indent(line) == margin { entry(line) } else { None };
    let (at, first) = lines.iter().enumerate().find_map(|(at, line)| {
        top_level(line).filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| (at, value.trim()))
    })?;
    let rest = lines[at + 1..].iter().take_while(|line| top_level(line).is_none());
    let rest = rest.filter(|line| !line.starts_with('#')).map(|line| line.trim());
    let is_block =
        first.starts_with(['|', '>']) && first.split(" #").next().is_some_and(|mark| mark.len() <= 3);
    let value = (!is_block).then_some(first).into_iter().chain(rest).collect::<Vec<_>>().join(" ");
    let value = value.trim();
    let quoted = if !is_block && value.starts_with(['"', '\'']) { unquote(value) } else { None };
    Some(quoted.unwrap_or_else(|| value.to_owned())).filter(|value| !value.trim().is_empty())
}

/// The text of a YAML document that is one quoted string.
fn unquote(yaml: &str) -> Option<String> {
    let events: Vec<_> = Parser::new_from_str(yaml).collect::<Result<_, _>>().ok()?;
    // The stream and the document each have an event at either end.
    match &events[..] {
        [_, _, (Event::Scalar { value, .. }, _), _, _] => Some(value.to_string()),
        _ => None,
    }
}

/// The key and value of a `key: value` line.
fn entry(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':')?;
    let key = key.trim().trim_matches(['"', '\'']);
    (!key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_'))
        .then_some((key, value))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn descriptions_load_as_people_write_them() {
        for (written, meant) in [
            ("description: Use when: it breaks", "Use when: it breaks"),
            ("description: Fixes #12 in C#", "Fixes #12 in C#"),
            ("Description:no space", "no space"),
            ("description: [beta] *ship* it", "[beta] *ship* it"),
            (r#"description: "say \"hi\"" # a comment"#, r#"say "hi""#),
            ("description: 'it''s'", "it's"),
            (r#"description: "caf\xE9 \U0001F600""#, "café 😀"),
            (r#"description: "Ship": a release"#, r#""Ship": a release"#),
            (r#"description: "Ship" means release"#, r#""Ship" means release"#),
            ("description: >-\n  one\n  when: two\nlicense: MIT", "one when: two"),
            ("description:\n\tone\n# a comment\n\ttwo", "one two"),
            ("description: one\nand two", "one and two"),
            ("metadata:\n  description: inner\ndescription: outer", "outer"),
            ("  name: a\n  description: indented", "indented"),
        ] {
            assert_eq!(parse(&format!("\n--- \n{written}\n---\nbody")).unwrap().description, meant);
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_quoted_description_comes_back_whatever_surrounds_it(
            description in "[a-zé:#'\"\\\\>|-][ a-zé:#'\"\\\\>|-]{0,20}",
            other in "(  [ a-zé:#'\"]{0,12}\n){0,3}",
        ) {
            let quoted = serde_json::to_string(&description).unwrap();
            let matter = parse(&format!("---\nother:\n{other}description: {quoted}\nname: n\n---\n")).unwrap();
            prop_assert_eq!((matter.name.as_deref(), matter.description), (Some("n"), description));
        }
    }
}
