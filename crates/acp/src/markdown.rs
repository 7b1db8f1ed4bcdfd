//! What commands and questions say, as Markdown for the conversation.

use threadkeep_client::commands::{Proposal, Report};
use threadkeep_client::form::Form;
use threadkeep_client::text::{escaped, fenced};

pub fn report(report: &Report) -> String {
    let mut text = format!("**{}**\n\n", escaped(&report.title));
    for (name, detail) in &report.rows {
        let indent = &name[..name.len() - name.trim_start().len()];
        text += &format!("{indent}- **{}** {}\n", escaped(name.trim_start()), escaped(detail));
    }
    // The note is in our own words, whose commands are meant as code.
    text + "\n" + &report.note
}

pub fn proposal(proposal: &Proposal) -> String {
    let mut blocks = Vec::new();
    if !proposal.title.is_empty() {
        blocks.push(format!("**{}**", escaped(&proposal.title)));
    }
    if !proposal.diff.is_empty() {
        blocks.push(fenced("diff", &proposal.diff));
    }
    if !proposal.lines.is_empty() {
        blocks.push(proposal.lines.iter().map(|line| format!("- {}\n", escaped(line))).collect());
    }
    blocks.extend(proposal.warnings.iter().map(|warning| fenced("", warning)));
    blocks.join("\n\n")
}

/// The form's current question, for an answer in the next message.
pub fn question(form: &Form) -> String {
    let Some(field) = form.current() else { return String::new() };
    let mut text = form.heading.iter().map(|heading| escaped(heading) + "\n\n").collect::<String>();
    text += &format!("**{}**{}\n\n", escaped(&field.question), form.progress());
    for (number, option) in (1..).zip(&field.options) {
        let gap = if option.detail.is_empty() { "" } else { ": " };
        text += &format!("{number}. {}{gap}{}\n", escaped(&option.label), escaped(&option.detail));
    }
    let how = match (field.options.is_empty(), field.is_list) {
        (true, _) => "Your next message is the answer",
        (false, false) => "Your next message is the answer, which can be a number",
        (false, true) => "Your next message is the answer: numbers, with commas between them",
    };
    format!("{text}\n*{how}. `/skip` gives none.*")
}
