//! The models that a server lists.

use reqwest::Method;
use threadkeep_config::ProviderKind;

use crate::attempt::AttemptError;
use crate::client::{ProviderClient, QUICK_TIMEOUT};

pub(crate) async fn model_names(client: &ProviderClient) -> Result<Vec<String>, AttemptError> {
    let (route, list, name) = match client.provider.kind {
        ProviderKind::ChatGpt => {
            (concat!("models?client_version=", env!("CARGO_PKG_VERSION")), "models", "slug")
        }
        _ => ("models", "data", "id"),
    };
    let json = client.fetch(client.request(Method::GET, route), QUICK_TIMEOUT).await?;
    let models = json[list].as_array().into_iter().flatten();
    Ok(models.filter_map(|model| model[name].as_str()).map(str::to_owned).collect())
}
