//! `threadkeep usage`.

use std::cmp::Reverse;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use jiff::ZonedDateTime;
use serde_json::json;
use threadkeep_client::text::one_line;
use threadkeep_client::{Client, describe, find};
use threadkeep_protocol::{PrefixBreak, ThreadReadParams, UsageGroupBy, UsageReadParams, UsageRow};

use crate::output::{self, local_time};
use crate::settings::Settings;

/// How many threads the overview names.
const OVERVIEW_THREADS: usize = 10;
const LIST_PRICE_NOTE: &str =
    "~ marks US dollars at list prices. A plan, a tier or a contract is billed differently.";

/// The arguments of `threadkeep usage`.
#[derive(clap::Args)]
pub struct Args {
    /// One table, in place of those by day, thread and model
    #[arg(long, value_name = "GROUP")]
    by: Option<Group>,
    /// Only this thread: its id, or its start
    #[arg(long, value_name = "ID")]
    thread: Option<String>,
    /// Only the last N days, today included
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    days: Option<u16>,
    /// Print JSON: the rows of each group, and the prefix breaks
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    Day,
    Thread,
    Model,
    Turn,
    Step,
}

impl Group {
    fn name_and_key(self) -> (&'static str, UsageGroupBy) {
        match self {
            Self::Day => ("day", UsageGroupBy::Day),
            Self::Thread => ("thread", UsageGroupBy::Thread),
            Self::Model => ("model", UsageGroupBy::Model),
            Self::Turn => ("turn", UsageGroupBy::Turn),
            Self::Step => ("step", UsageGroupBy::Step),
        }
    }
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let client = &settings.client().await?;
    let now = ZonedDateTime::now();
    let midnight = now.start_of_day()?.timestamp().as_second();
    let filter = UsageReadParams {
        thread_id: match &args.thread {
            Some(prefix) => Some(find::by_prefix(client, prefix).await?),
            None => None,
        },
        since: args.days.map(|days| midnight - i64::from(days - 1) * 86_400),
        utc_offset_seconds: Some(now.offset().seconds()),
        ..Default::default()
    };

    let (mut report, mut sections, mut breaks) = (json!({}), Vec::new(), Vec::new());
    let mut has_list_prices = false;
    for group in args.by.map_or(vec![Group::Day, Group::Thread, Group::Model], |group| vec![group]) {
        let (name, group_by) = group.name_and_key();
        let mut usage = client.call(UsageReadParams { group_by, ..filter.clone() }).await?;
        breaks = usage.prefix_breaks;
        has_list_prices |= usage.rows.iter().any(|row| row.uses_list_prices && row.cost.is_some());
        if args.json {
            report[name] = json!(usage.rows);
        } else if !usage.rows.is_empty() {
            if group == Group::Thread {
                usage.rows = name_threads(client, usage.rows, args.by.is_none()).await;
            }
            sections.push(table(name, &usage.rows));
        }
    }
    if args.json {
        report["prefixBreaks"] = json!(breaks);
        output::json(&report)?;
    } else if sections.is_empty() {
        output::say("No model requests.")?;
    } else {
        if has_list_prices {
            sections.push(LIST_PRICE_NOTE.to_owned());
        }
        sections.push(describe_breaks(&breaks));
        output::say(sections.join("\n\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The largest first, each with its title. An overview sums up all but the first few.
async fn name_threads(client: &Client, mut rows: Vec<UsageRow>, overview: bool) -> Vec<UsageRow> {
    rows.sort_by_key(|row| Reverse(row.input_tokens + row.output_tokens));
    let is_long = overview && rows.len() > OVERVIEW_THREADS + 1;
    let rest = rows.split_off(if is_long { OVERVIEW_THREADS } else { rows.len() });
    let short = find::shortener(rows.iter().map(|row| row.key.as_str()));
    let mut named = Vec::new();
    for row in &rows {
        // A deleted thread has no title, but what it cost still counts.
        let read = client.call(ThreadReadParams { thread_id: row.key.clone(), include_turns: None }).await;
        let title = read.map_or(String::new(), |read| one_line(&describe::title(&read.thread), 30));
        named.push(UsageRow { key: format!("{} {title}", short(&row.key)), ..row.clone() });
    }
    named.extend(is_long.then(|| sum(format!("{} others", rest.len()), &rest)));
    named
}

fn sum(key: String, rows: &[UsageRow]) -> UsageRow {
    let total = |field: fn(&UsageRow) -> i64| rows.iter().map(field).sum();
    UsageRow {
        key,
        requests: total(|row| row.requests),
        input_tokens: total(|row| row.input_tokens),
        cached_input_tokens: total(|row| row.cached_input_tokens),
        cache_write_input_tokens: total(|row| row.cache_write_input_tokens),
        output_tokens: total(|row| row.output_tokens),
        // A sum that left out what has no price would look like the whole cost.
        cost: rows.iter().map(|row| row.cost).sum(),
        uses_list_prices: rows.iter().any(|row| row.uses_list_prices),
    }
}

/// The columns for cache writes and for money are left out where they would say nothing.
fn table(name: &str, rows: &[UsageRow]) -> String {
    let total = sum("total".to_owned(), rows);
    let has_writes = total.cache_write_input_tokens > 0;
    let has_cost = rows.iter().any(|row| row.cost.is_some_and(|cost| cost > 0.0));
    let mut header = vec![name, "requests", "uncached", "cached", "hit rate", "output"];
    if has_writes {
        header.push("cache writes");
    }
    if has_cost {
        header.push("cost");
    }
    let mut lines = vec![header.into_iter().map(str::to_uppercase).collect()];
    for row in rows.iter().chain((rows.len() > 1).then_some(&total)) {
        let hit_rate = (100 * row.cached_input_tokens).checked_div(row.input_tokens);
        let mut cells = vec![
            row.key.clone(),
            row.requests.to_string(),
            (row.input_tokens - row.cached_input_tokens).to_string(),
            row.cached_input_tokens.to_string(),
            hit_rate.map_or("-".to_owned(), |rate| format!("{rate}%")),
            row.output_tokens.to_string(),
        ];
        if has_writes {
            cells.push(row.cache_write_input_tokens.to_string());
        }
        if has_cost {
            cells.push(match row.cost {
                Some(cost) if row.uses_list_prices => format!("~${cost:.4}"),
                Some(cost) => format!("{cost:.4}"),
                None => "no price".to_owned(),
            });
        }
        lines.push(cells);
    }
    output::table(&lines, Some(1))
}

fn describe_breaks(breaks: &[PrefixBreak]) -> String {
    if breaks.is_empty() {
        return "No prefix breaks: every request extended the one before.".to_owned();
    }
    let short = find::shortener(breaks.iter().map(|one| one.thread_id.as_str()));
    let mut rows = vec![["PREFIX BREAK", "THREAD", "CAUSE"].map(String::from).to_vec()];
    rows.extend(breaks.iter().map(|one| vec![local_time(one.at), short(&one.thread_id), one.cause.clone()]));
    output::table(&rows, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_splits_input_and_marks_what_has_no_price() {
        let row = |key: &str, input_tokens, cached_input_tokens, cost| UsageRow {
            key: key.to_owned(),
            requests: 1,
            input_tokens,
            cached_input_tokens,
            output_tokens: 5,
            cost,
            ..UsageRow::default()
        };
        assert_eq!(
            table("model", &[row("paid", 1000, 900, Some(0.25)), row("local", 0, 0, None)]),
            "MODEL  REQUESTS  UNCACHED  CACHED  HIT RATE  OUTPUT      COST\n\
             paid          1       100     900       90%       5    0.2500\n\
             local         1         0       0         -       5  no price\n\
             total         2       100     900       90%      10  no price"
        );
    }
}
