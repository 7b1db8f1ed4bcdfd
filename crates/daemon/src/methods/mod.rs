//! The method table. A handler is `async fn(Arc<Daemon>, Caller, Params) -> Result<Response>`.

mod account;
mod activity;
mod admin;
mod catalog;
mod extension;
mod goal;
mod guard;
mod history;
mod import;
mod mcp;
mod models;
mod queue;
mod revert;
mod sessions;
mod skills;
mod threads;
mod trust;
mod turns;
mod usage;
mod workspace;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use jsonrpsee::core::server::{Extensions, Methods, RpcModule};
use jsonrpsee::types::Params;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use threadkeep_protocol::Request;

pub use self::account::announce_rate_limits;
use crate::connection::Caller;
use crate::daemon::Daemon;
use crate::error::{Error, Result};
use crate::pools;

pub fn table(daemon: Arc<Daemon>) -> Methods {
    let mut table = Table(RpcModule::from_arc(daemon));
    table
        .add(admin::initialize)
        .add(admin::status)
        .add(admin::stop)
        .add(admin::doctor)
        .add(activity::ps)
        .add(activity::stop)
        .add(sessions::start)
        .add_large(sessions::resume)
        .add_large(sessions::fork)
        .add(sessions::unsubscribe)
        .add(sessions::update_settings)
        .add(threads::set_name)
        .add(threads::update_metadata)
        .add(threads::archive)
        .add(threads::unarchive)
        .add(threads::delete)
        .add_large(history::read)
        .add(history::list)
        .add(history::list_loaded)
        .add(history::search)
        .add(import::import)
        .add_large(history::list_turns)
        .add_large(history::list_items)
        .add(turns::start)
        .add(turns::steer)
        .add(turns::interrupt)
        .add(turns::resume)
        .add(turns::review)
        .add(turns::compact)
        .add(turns::shell_command)
        .add(turns::detach)
        .add(turns::pause)
        .add(turns::list_modes)
        .add(queue::add)
        .add_large(queue::list)
        .add(queue::update)
        .add(queue::delete)
        .add(queue::reorder)
        .add(queue::start)
        .add(goal::set)
        .add(goal::get)
        .add(goal::clear)
        .add_large(revert::revert)
        .add_large(revert::undo)
        .add(revert::merge)
        .add(extension::apps)
        .add(extension::plugins)
        .add(extension::features)
        .add(extension::set_features)
        .add(extension::auth_status)
        .add(extension::summary)
        .add_large(extension::git_diff)
        .add(guard::list)
        .add(guard::restore)
        .add(usage::read)
        .add(account::read)
        .add(account::list)
        .add(account::log_in)
        .add(account::redirect)
        .add(account::cancel)
        .add(account::log_out)
        .add(account::rate_limits)
        .add(models::list)
        .add(skills::list)
        .add(skills::write_config)
        .add(skills::set_extra_roots)
        .add(catalog::permission_profiles)
        .add(mcp::list_servers)
        .add(mcp::reload)
        .add_large(mcp::read_resource)
        .add(mcp::list_prompts)
        .add(mcp::get_prompt)
        .add(mcp::log_in)
        .add(mcp::log_out)
        .add(catalog::read_config)
        .add(catalog::write_config_value)
        .add(catalog::write_config)
        .add(catalog::config_requirements)
        .add(trust::hooks)
        .add(trust::read)
        .add(trust::write)
        .add(workspace::exec)
        .add(workspace::search_files)
        .register(workspace::read_file)
        .add(workspace::list_jobs)
        .add(workspace::stop_job)
        .add(workspace::stop_jobs);
    table.0.into()
}

/// A handler's parameter type says which method it is.
struct Table(RpcModule<Daemon>);

impl Table {
    fn add<P, Handled>(&mut self, handler: impl Handler<P, Handled>) -> &mut Self
    where
        P: Request<Response: Send + 'static> + Send,
        Handled: Future<Output = Result<P::Response>> + Send,
    {
        self.register(handler)
    }

    /// For a response that can hold a whole thread. Writing it out must not hold up the other threads.
    fn add_large<P, Handled>(&mut self, handler: impl Handler<P, Handled>) -> &mut Self
    where
        P: Request<Response: Send + 'static> + Send,
        Handled: Future<Output = Result<P::Response>> + Send,
    {
        self.register(move |daemon, caller: Caller, params| async move {
            let response = handler(daemon, caller.clone(), params).await?;
            caller.respond_with_large(&pools::RESPONSES, || Ok(response)).await
        })
    }

    /// What the handler returns is sent, unless it has responded through its caller.
    fn register<P, Response, Handled>(&mut self, handler: impl Handler<P, Handled>) -> &mut Self
    where
        P: Request + Send,
        Response: Serialize,
        Handled: Future<Output = Result<Response>> + Send,
    {
        let serve = move |daemon, caller, params: Params<'static>| -> Answer {
            Box::pin(async move {
                let params = params.parse().map_err(|error| Error::bad_params(P::METHOD, &error))?;
                Ok(to_raw_value(&handler(daemon, caller, params).await?)?)
            })
        };
        self.insert(P::METHOD, Arc::new(serve))
    }

    /// This is not generic, so that jsonrpsee's part of a method is compiled once.
    fn insert(&mut self, method: &'static str, handler: JsonHandler) -> &mut Self {
        let serve = move |params, daemon, extensions: Extensions| {
            let handler = handler.clone();
            async move {
                let caller =
                    extensions.get::<Caller>().cloned().ok_or_else(|| Error::internal("no caller"))?;
                handler(daemon, caller, params).await
            }
        };
        assert!(self.0.register_async_method(method, serve).is_ok(), "two handlers for {method}");
        self
    }
}

type Answer = BoxFuture<'static, Result<Box<RawValue>>>;
type JsonHandler = Arc<dyn Fn(Arc<Daemon>, Caller, Params<'static>) -> Answer + Send + Sync>;

trait Handler<P, Handled>: Fn(Arc<Daemon>, Caller, P) -> Handled + Copy + Send + Sync + 'static {}

impl<P, Handled, F: Fn(Arc<Daemon>, Caller, P) -> Handled + Copy + Send + Sync + 'static> Handler<P, Handled>
    for F
{
}

/// A page of a list that is in memory whole. The cursor is an offset.
fn page<T>(all: Vec<T>, cursor: Option<&str>, limit: Option<u32>) -> Result<(Vec<T>, Option<String>)> {
    let start: usize = cursor.map_or(Ok(0), str::parse).map_err(|_| bad_cursor())?;
    let end = limit.map_or(usize::MAX, |limit| start.saturating_add(limit.max(1) as usize));
    let next = (end < all.len()).then(|| end.to_string());
    Ok((all.into_iter().take(end).skip(start).collect(), next))
}

fn bad_cursor() -> Error {
    Error::invalid("the cursor is not one of this list's; start again without it")
}
