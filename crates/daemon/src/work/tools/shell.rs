//! `shell`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use threadkeep_agent::approval::{Command, Permissions, Subject};
use threadkeep_agent::context;
use threadkeep_agent::log::{CallStatus, Outcome};
use threadkeep_agent::tools::PreparedCall;
use threadkeep_agent::tools::patch::FileChange;
use threadkeep_agent::tools::shell::{NAME, PreparedShell, Shell, ShellOptions};
use threadkeep_protocol::{CommandAction, CommandExecutionItem, CommandExecutionSource, ThreadItem};
use threadkeep_sandbox::{Confinement, Level};
use threadkeep_tools::patch::{ScriptKind, classify_script, may_call_apply_patch, may_hold_patch};
use threadkeep_tools::shell::{self, Ending, Invocation, OutputOptions, Until, script};
use tokio_util::sync::CancellationToken;

use super::{Prepared, ensure_allowed, ensure_no_mask, grants, job, output_files, patch};
use crate::connection::TextField;
use crate::error::{Error, Result};
use crate::pools;
use crate::settings::TurnConfig;
use crate::work::TurnContext;
use crate::work::network::CommandNetwork;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
const USER_COMMAND_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const FIRST_OUTPUT_WAIT: Duration = Duration::from_secs(1);

pub(super) async fn prepare(turn: &TurnContext, id: String, mut shell: Shell) -> Result<Prepared> {
    let workdir = shell.workdir.as_deref().unwrap_or(Path::new(""));
    let cwd: PathBuf = turn.settings().cwd.join(workdir).components().collect();
    if !shell.options.by_user {
        let mut kind = ScriptKind::Plain;
        if may_hold_patch(&shell.script) {
            let script = shell.script.clone();
            kind = pools::TURNS.run(move || classify_script(&script)).await;
        }
        match kind {
            ScriptKind::Plain => {}
            ScriptKind::CallsApplyPatch(script) => shell.script = script,
            ScriptKind::Patch { folder, text } => {
                return patch::prepare(turn, id, FileChange::Patch(text), cwd.join(folder)).await;
            }
            ScriptKind::UnquotedPatch(line) => {
                return Err(Error::refused(format!(
                    "Nothing was run: from line {line} the script is a patch, which the shell would run as commands. Put it between `apply_patch <<'EOF'` and `EOF`."
                )));
            }
        }
        // To Bash a code fence is a substitution, so it would run whatever the script prints.
        if shell.script.trim_start().starts_with("```") {
            return Err(Error::refused("Nothing was run: send the script with no code fence."));
        }
        ensure_allowed(turn, NAME)?;
        ensure_no_mask(&turn.resources.known_secrets(), &shell.script)?;
    }
    let turn_config = turn.turn_config.clone();
    pools::TURNS.run(move || prepare_script(id, shell, cwd, &turn_config)).await
}

fn prepare_script(id: String, shell: Shell, cwd: PathBuf, turn_config: &TurnConfig) -> Result<Prepared> {
    if !cwd.is_dir() {
        let cwd = cwd.display();
        return Err(Error::refused(format!("The command was not run: its workdir {cwd} is not a folder.")));
    }
    let settings = &turn_config.settings;
    let unconfined = reason_to_leave_sandbox(&shell, settings.has_full_access());
    let mut permissions = Permissions::default();
    if !shell.permissions.is_empty() && unconfined.is_none() && !settings.has_full_access() {
        permissions = grants::resolve(&shell.permissions, &cwd, turn_config)?;
    }
    let justification = if permissions.is_empty() { None } else { Some(agents_reason(&shell)) };
    let Shell { script, options, .. } = shell;
    let source = if options.by_user {
        CommandExecutionSource::UserShell
    } else if options.background {
        CommandExecutionSource::UnifiedExecStartup
    } else {
        CommandExecutionSource::Agent
    };
    let parsed = script::commands(&script);
    let read_only = !options.background
        && parsed.as_ref().is_some_and(|commands| commands.iter().all(|words| script::is_read_only(words)));
    let restriction = if options.by_user { None } else { turn_config.restriction_of_script(&script)? };
    let mut command = Command {
        restriction,
        script,
        cwd,
        parsed,
        read_only,
        unconfined,
        permissions,
        justification,
        ..Command::default()
    };
    let parts = command.parsed.as_deref().unwrap_or_default();
    // What only reads, or has said what little it needs, gains nothing outside but a view of what is hidden.
    let is_sent_outside = command.unconfined.is_none()
        && command.restriction.is_none()
        && command.permissions.is_empty()
        && !command.read_only
        && turn_config.sends_outside(parts);
    // Only a rule needs to know these.
    if is_sent_outside || Subject::Command(command.clone()).needs_consent(settings) {
        let project = turn_config.config.project_root(&settings.cwd);
        let readers = shell::readers(parts, &command.cwd, &project, turn_config.policy());
        command.is_elsewhere = readers.is_none();
        command.readers = readers.unwrap_or_default();
    }
    if is_sent_outside && !command.is_elsewhere {
        command.unconfined = Some("A rule allows it.".to_owned());
    }
    let item = command_item(id, source, None, &command);
    Ok((PreparedCall::Shell(PreparedShell { command, options }), item))
}

fn reason_to_leave_sandbox(shell: &Shell, has_full_access: bool) -> Option<String> {
    if shell.options.by_user {
        Some("The user typed it.".to_owned())
    } else if has_full_access {
        None
    } else if shell.escalated {
        Some(agents_reason(shell))
    } else if threadkeep_sandbox::level() == Level::None {
        Some("This machine has no sandbox.".to_owned())
    } else {
        None
    }
}

fn agents_reason(shell: &Shell) -> String {
    format!("The agent's reason: {}", shell.justification.as_deref().unwrap_or("none given."))
}

pub(super) fn command_item(
    id: String,
    source: CommandExecutionSource,
    process_id: Option<String>,
    command: &Command,
) -> ThreadItem {
    let actions = command.parsed.as_ref().and_then(|commands| shell::actions(commands, &command.cwd));
    ThreadItem::CommandExecution(CommandExecutionItem {
        id,
        command: command.script.clone(),
        cwd: command.cwd.clone(),
        process_id,
        source,
        command_actions: actions
            .unwrap_or_else(|| vec![CommandAction::Unknown { command: command.script.clone() }]),
        ..Default::default()
    })
}

pub(super) fn timeout(milliseconds: Option<u64>, default: Duration) -> Duration {
    milliseconds.map_or(default, Duration::from_millis).min(MAX_TIMEOUT)
}

/// `protected` has the `.git` folders of nested repositories that the sandbox keeps read-only.
pub(super) async fn run(
    turn: &TurnContext,
    id: &str,
    PreparedShell { command, options }: PreparedShell,
    protected: &[PathBuf],
) -> Result<Outcome> {
    let Command { script, cwd, unconfined, permissions, .. } = command;
    let Some(login) = turn.cancel.run_until_cancelled(turn.login_shell()).await else {
        return Err(Error::refused("Interrupted by the user before it started."));
    };
    let secrets = turn.resources.find_secrets(&turn.turn_config, Some((&script, cwd.clone()))).await;
    if !options.by_user {
        // After a restart, no secret was known yet when the call was prepared.
        ensure_no_mask(&secrets, &script)?;
    }
    let output = OutputOptions { budget: turn.output_bytes(), file: output_files::path(turn, id), secrets };
    let env = turn.config().filter_env(&login.environment(&turn.config().env)).into_iter().collect();
    let confinement = match unconfined {
        Some(_) => Confinement::Escalated,
        None if permissions.is_empty() => Confinement::Policy(turn.policy().clone().protecting(protected)),
        None => {
            let granted = grants::grant(turn, id, permissions, options.background).await?;
            Confinement::Policy(granted.protecting(protected))
        }
    };
    let mut invocation = Invocation::script(&script, cwd, env, confinement);
    invocation.define(login.functions_for(&script));
    if !may_call_apply_patch(&script) {
        return Box::pin(start(turn, id, script, invocation, &options, output)).await;
    }

    let channel = patch::offer_to_script(turn, &mut invocation).await.map_err(could_not_start)?;
    let call_ended = CancellationToken::new();
    let command = async {
        let _ends_serving = call_ended.drop_guard_ref();
        Box::pin(start(turn, id, script, invocation, &options, output)).await
    };
    let patches = Box::pin(patch::serve_script(turn, channel, unconfined.is_some(), &call_ended));
    let (outcome, failures) = tokio::join!(command, patches);
    let mut outcome = outcome?;
    // The script may have gone on and exited with 0.
    for failure in failures {
        outcome.status = CallStatus::Failed;
        outcome.note.push_str(&format!("\nA patch in the script was not applied: {failure}"));
    }
    Ok(outcome)
}

/// Runs the script to its end, or as a job until its first output.
async fn start(
    turn: &TurnContext,
    id: &str,
    script: String,
    mut invocation: Invocation,
    options: &ShellOptions,
    output: OutputOptions,
) -> Result<Outcome> {
    let network = CommandNetwork::attach(turn, id, &script, options.background, &mut invocation);
    if options.background {
        let started = turn.resources.jobs.start(invocation, options.tty, output, id.to_owned(), script);
        let job = started.await.map_err(Error::refused)?;
        output_files::prune(turn).await;
        let mut outcome = job::wait(turn, job, Until::Output, FIRST_OUTPUT_WAIT).await?;
        if options.wake && outcome.exit_code.is_none() && !turn.cancel.is_cancelled() {
            outcome.wakes = true;
            outcome
                .note
                .push_str(" Its exit will wake you, so end your turn when nothing else is left to do.");
        }
        return Ok(outcome);
    }
    let timeout =
        timeout(options.timeout_ms, if options.by_user { USER_COMMAND_TIMEOUT } else { COMMAND_TIMEOUT });
    let on_output = |text: &str| turn.subscribers().stream(&turn.turn_id, id, TextField::Output, text);
    let result =
        shell::run(&turn.resources.session, invocation, timeout, output, &turn.cancel, on_output).await;
    let refused_connections = network.finish();
    let result = result.map_err(could_not_start)?;
    if result.output.is_saved {
        output_files::prune(turn).await;
    }
    let mut note = match result.ending {
        Ending::Exited => format!("Exit code: {}", result.exit_code),
        Ending::Cancelled => "Interrupted by the user before it finished.".to_owned(),
        Ending::TimedOut => format!(
            "Timed out after {} ms, and was ended. Raise timeout_ms, or use background.",
            timeout.as_millis()
        ),
    };
    if result.ended_leftovers && result.ending == Ending::Exited {
        note.push_str("\nProcesses that it left running were ended. Use background to keep one.");
    }
    // A file whose lines end in carriage returns would otherwise pass for a file of one line.
    if result.output.has_overwritten_lines {
        note.push_str("\nLines that were overwritten on the screen are left out.");
    }
    // The proxy knows what it refused, where the output only suggests something.
    note.push_str(if refused_connections.is_empty() {
        denial_advice(turn, result.denied)
    } else {
        &refused_connections
    });
    let failure = match result.ending {
        Ending::Exited => None,
        Ending::Cancelled => Some("Interrupted".to_owned()),
        Ending::TimedOut => Some("Timed out".to_owned()),
    };
    let succeeded = result.exit_code == 0 && result.ending == Ending::Exited;
    Ok(Outcome {
        status: if succeeded { CallStatus::Completed } else { CallStatus::Failed },
        note,
        output: result.output.text.into(),
        coloured_output: result.output.coloured.map(Into::into),
        exit_code: Some(result.exit_code),
        failure,
        ..Outcome::default()
    })
}

fn could_not_start(error: std::io::Error) -> Error {
    Error::refused(format!("The command could not start: {error}"))
}

pub(super) fn denial_advice(turn: &TurnContext, denied: bool) -> &'static str {
    match (denied, context::may_escalate(turn.settings())) {
        (false, _) => "",
        (true, true) => {
            "\nThe sandbox may have blocked this. If it is needed, run it again with a justification and sandbox_permissions \"with_additional_permissions\" or, failing that, \"require_escalated\"."
        }
        (true, false) => "\nThe sandbox may have blocked this, and nobody can approve more.",
    }
}
