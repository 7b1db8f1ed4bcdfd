//! HTTP clients, shared by the turns whose environments name the same proxy and certificates.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use reqwest::{Client, Url};
use threadkeep_config::Env;
use threadkeep_http::Route;

use crate::error::ModelError;

const MAX_CLIENTS: usize = 32;

#[derive(Default)]
pub(crate) struct Clients(Mutex<HashMap<Route, Client>>);

impl Clients {
    pub async fn get(&self, env: &Env, url: &Url) -> Result<Client, ModelError> {
        let route = Route::new(env, url);
        if let Some(client) = lock(&self.0).get(&route) {
            return Ok(client.clone());
        }
        let client = route.client().await.map_err(ModelError::other)?;
        let mut clients = lock(&self.0);
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        Ok(clients.entry(route).or_insert(client).clone())
    }
}

/// This crate's locks guard caches, which a panic cannot leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
