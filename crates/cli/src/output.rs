//! How the everyday commands print.

use std::io::{self, BufRead, IsTerminal, Write};

use anyhow::Result;
use threadkeep_client::text::{printable, printable_json};
use unicode_width::UnicodeWidthStr;

/// Prints lines for a person to read.
pub fn say(text: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", printable(text.as_ref()))?)
}

/// Prints a result that a program may read: exactly as it is, unless it goes to a terminal.
pub fn emit(text: &str) -> Result<()> {
    let text = text.strip_suffix('\n').unwrap_or(text);
    if io::stdout().is_terminal() { say(text) } else { Ok(writeln!(io::stdout(), "{text}")?) }
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", printable_json(&serde_json::to_string_pretty(value)?))?)
}

/// Anything but a yes, the end of input included, is a no.
pub fn confirm(question: &str) -> Result<bool> {
    write!(io::stderr(), "{} [y/N] ", printable(question))?;
    let mut answer = String::new();
    if io::stdin().lock().read_line(&mut answer)? == 0 || !io::stdin().is_terminal() {
        writeln!(io::stderr())?;
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// For a command that is itself the request: only a person at a terminal is asked again.
pub fn consents(yes: bool, question: &str) -> Result<bool> {
    if yes || !io::stdin().is_terminal() { Ok(true) } else { confirm(question) }
}

/// Lines up the cells. Columns from `first_number` on are aligned to the right.
pub fn table(rows: &[Vec<String>], first_number: Option<usize>) -> String {
    let on_one_row = |cell: &String| printable(cell).replace('\n', "↵").replace('\t', " ");
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(on_one_row).collect()).collect();
    let widest = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.width())).max();
    let widths: Vec<_> = (0..).map_while(widest).collect();
    let pad = |(column, cell): (usize, &String)| {
        let padding = " ".repeat(widths[column] - cell.width());
        if first_number.is_some_and(|first| column >= first) {
            padding + cell
        } else {
            format!("{cell}{padding}")
        }
    };
    let line = |row: &Vec<String>| {
        row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn local_time(unix_seconds: i64) -> String {
    let time = jiff::Timestamp::from_second(unix_seconds).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_around_wide_characters() {
        let rows = [["名前", "1"], ["a", "100"]].map(|row| row.map(String::from).to_vec());
        assert_eq!(table(&rows, Some(1)), "名前    1\na     100");
        assert_eq!(table(&[vec!["a\nforged row".to_owned()]], None), "a↵forged row");
    }
}
