//! `threadkeep doctor`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use threadkeep_client::text::one_line;
use threadkeep_config::{Origin, Setting};
use threadkeep_protocol::{
    CheckStatus, DaemonDoctorParams, DaemonStatusParams, DaemonStatusResponse, DoctorCheck,
};

use crate::output;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Args {
    /// Also list the settings that have their default
    #[arg(long)]
    all: bool,
    /// Check all of the store, however large it is
    #[arg(long)]
    full: bool,
    /// Print JSON: settings, daemon and checks
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, settings: Settings) -> Result<ExitCode> {
    let check = |name: &str, status, detail| DoctorCheck { name: name.to_owned(), status, detail };
    // Read here, as the daemon would read them, so that they are shown when it cannot start.
    let (mut values, mut checks) = match settings.config() {
        Ok(mut config) => {
            let of_roles = config.roles().unused();
            config.unused.extend(of_roles);
            let warn = |warning: &String| check("config", CheckStatus::Warning, warning.clone());
            (config.settings(), config.warnings.iter().chain(&config.unused).map(warn).collect())
        }
        Err(error) => (Vec::new(), vec![check("config", CheckStatus::Error, format!("{error:#}"))]),
    };
    values.retain(|setting| args.all || setting.origin != Origin::Default);
    let status = match ask_daemon(&settings, args.full).await {
        Ok((status, mut theirs)) => {
            theirs.retain(|theirs| checks.iter().all(|ours| ours.detail != theirs.detail));
            checks.extend(theirs);
            Some(status)
        }
        Err(error) => {
            checks.push(check("daemon", CheckStatus::Error, format!("{error:#}")));
            None
        }
    };

    if args.json {
        let setting =
            |one: &Setting| json!({ "key": one.key, "value": one.value, "origin": one.origin.to_string() });
        let values: Vec<_> = values.iter().map(setting).collect();
        output::json(&json!({ "settings": values, "daemon": status, "checks": checks }))?;
    } else {
        let mut sections = Vec::from_iter(status.as_ref().map(crate::daemon::describe));
        sections.extend((!values.is_empty()).then(|| describe_settings(&values)));
        sections.push(describe_checks(&checks));
        output::say(sections.join("\n\n"))?;
    }
    let failed = checks.iter().any(|check| check.status == CheckStatus::Error);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn ask_daemon(settings: &Settings, full: bool) -> Result<(DaemonStatusResponse, Vec<DoctorCheck>)> {
    let client = settings.client().await?;
    let status = client.call(DaemonStatusParams {}).await?;
    Ok((status, client.call(DaemonDoctorParams { full: Some(full) }).await?.checks))
}

fn describe_settings(values: &[Setting]) -> String {
    let mut rows = vec![["SETTING", "VALUE", "FROM"].map(String::from).to_vec()];
    let row =
        |one: &Setting| vec![one.key.clone(), one_line(&one.value.to_string(), 50), one.origin.to_string()];
    rows.extend(values.iter().map(row));
    output::table(&rows, None)
}

fn describe_checks(checks: &[DoctorCheck]) -> String {
    let mut rows = Vec::new();
    for check in checks {
        let status = match check.status {
            CheckStatus::Ok => "ok",
            CheckStatus::Warning => "warning",
            CheckStatus::Error => "error",
        };
        let mut lines = check.detail.lines().map(String::from);
        rows.push(vec![status.to_owned(), check.name.clone(), lines.next().unwrap_or_default()]);
        rows.extend(lines.map(|line| vec![String::new(), String::new(), line]));
    }
    output::table(&rows, None)
}
