//! Reading the arguments that a model wrote.

use serde::de::DeserializeOwned;

pub(super) fn read<T: DeserializeOwned>(arguments: &str) -> Result<T, String> {
    // Models send nothing at all for a tool that takes no arguments.
    let json = if arguments.trim().is_empty() { "{}" } else { arguments };
    serde_json::from_str(json).map_err(|error| error.to_string())
}

/// Some models write `5000.0`, and 0 when they have no opinion.
pub(super) fn milliseconds(number: Option<f64>) -> Option<u64> {
    number.filter(|number| *number >= 1.0).map(|number| number as u64)
}
