//! What was spent, and what broke the cache.

use std::collections::HashMap;
use std::sync::Arc;

use threadkeep_config::{Config, ModelInfo, ProviderKind, Tokens};
use threadkeep_protocol::{PrefixBreak, UsageGroupBy, UsageReadParams, UsageReadResponse, UsageRow};
use threadkeep_store::{self as store, Store, StoreError, UsageFilter, UsageGroup};

use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::Result;
use crate::pools;

pub async fn read(daemon: Arc<Daemon>, caller: Caller, params: UsageReadParams) -> Result<UsageReadResponse> {
    report(&daemon.services.store, params, &caller.connection.context.config()?).await
}

/// A thread's report covers its descendants.
pub async fn report(store: &Store, params: UsageReadParams, config: &Config) -> Result<UsageReadResponse> {
    let group = match params.group_by {
        UsageGroupBy::Day => {
            UsageGroup::Day { utc_offset_seconds: params.utc_offset_seconds.unwrap_or_default() }
        }
        UsageGroupBy::Thread => UsageGroup::Thread,
        UsageGroupBy::Model => UsageGroup::Model,
        UsageGroupBy::Turn => UsageGroup::Turn,
        UsageGroupBy::Step => UsageGroup::Step,
    };
    let filter = UsageFilter {
        thread: params.thread_id,
        since_ms: params.since.map(|since| since.saturating_mul(1000)),
        until_ms: None,
    };
    let store = store.clone();
    let read = move || {
        let (mut parts, mut breaks) = (store.usage(&filter, group)?, store.prefix_breaks(&filter)?);
        let descendants = filter.thread.as_ref().map(|thread| store.descendants(thread)).transpose()?;
        for descendant in descendants.unwrap_or_default() {
            let filter = UsageFilter { thread: Some(descendant.id), ..filter.clone() };
            parts.extend(store.usage(&filter, group)?);
            breaks.extend(store.prefix_breaks(&filter)?);
        }
        parts.sort_by_key(|part| part.at_ms);
        breaks.sort_by_key(|(_, found)| found.at_ms);
        Ok::<_, StoreError>((parts, breaks))
    };
    let (parts, breaks) = pools::QUERIES.run(read).await?;

    let mut rows = Vec::<UsageRow>::new();
    let mut places = HashMap::new();
    let mut steps = HashMap::new();
    let mut models = HashMap::new();
    for part in parts {
        let key = match params.group_by {
            UsageGroupBy::Day => part.day.clone(),
            UsageGroupBy::Thread => part.thread.clone(),
            UsageGroupBy::Model => Some(part.model.clone()),
            UsageGroupBy::Turn => part.turn.clone(),
            UsageGroupBy::Step => {
                let number = steps.entry(part.turn.clone()).and_modify(|number| *number += 1).or_insert(1);
                part.turn.as_ref().map(|turn| format!("{turn}/{number}"))
            }
        };
        let place = *places.entry(key.clone()).or_insert_with(|| {
            rows.push(UsageRow { key: key.unwrap_or_default(), cost: Some(0.0), ..UsageRow::default() });
            rows.len() - 1
        });
        let row = &mut rows[place];
        row.requests += part.steps as i64;
        row.input_tokens += part.input as i64;
        row.cached_input_tokens += part.cached as i64;
        row.cache_write_input_tokens += part.cache_write as i64;
        row.output_tokens += part.output as i64;
        let info = models.entry(part.model.clone()).or_insert_with(|| config.model_info(&part.model));
        let cost = cost(&part, info, config);
        // A sum that leaves out a model with no price would look like the whole cost.
        row.cost = row.cost.zip(cost).map(|(sum, cost)| sum + cost.amount);
        row.uses_list_prices |= cost.is_some_and(|cost| cost.is_list_price);
    }
    let prefix_breaks = breaks.into_iter().map(|(thread_id, found)| PrefixBreak {
        thread_id,
        at: found.at_ms / 1000,
        cause: found.cause,
    });
    Ok(UsageReadResponse { rows, prefix_breaks: prefix_breaks.collect() })
}

#[derive(Clone, Copy)]
struct Cost {
    amount: f64,
    is_list_price: bool,
}

fn cost(part: &store::UsageRow, info: &ModelInfo, config: &Config) -> Option<Cost> {
    let tokens =
        Tokens { input: part.input, cached: part.cached, cache_write: part.cache_write, output: part.output };
    if let Some(price) = info.price {
        return Some(Cost { amount: price.cost(tokens), is_list_price: false });
    }
    let kind = config.providers.get(&part.provider).map(|provider| provider.kind);
    if matches!(kind, Some(ProviderKind::Ollama | ProviderKind::LmStudio | ProviderKind::LlamaCpp)) {
        // Ollama passes a model with such a name on to its own paid service.
        let is_free = !part.model.ends_with("cloud");
        return is_free.then_some(Cost { amount: 0.0, is_list_price: false });
    }
    let price = info.list_price?.for_prompt(part.input / part.steps.max(1));
    Some(Cost { amount: price.cost(tokens), is_list_price: true })
}
