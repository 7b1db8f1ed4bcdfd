//! HTTP clients, shared by the turns whose environments name the same proxy and certificates.

use std::collections::HashMap;

use parking_lot::Mutex;
use reqwest::{Client, Url};
use threadkeep_config::Env;
use threadkeep_http::Route;

use crate::error::ModelError;

const MAX_CLIENTS: usize = 32;

#[derive(Default)]
pub(crate) struct ClientPool(Mutex<HashMap<Route, Client>>);

impl ClientPool {
    pub async fn get(&self, env: &Env, url: &Url) -> Result<Client, ModelError> {
        let route = Route::new(env, url);
        if let Some(client) = self.0.lock().get(&route) {
            return Ok(client.clone());
        }
        let client = route.client().await.map_err(ModelError::other)?;
        let mut clients = self.0.lock();
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        Ok(clients.entry(route).or_insert(client).clone())
    }
}
