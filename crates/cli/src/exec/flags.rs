//! The command line of `exec`. Its flags work on either side of a subcommand.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use threadkeep_protocol::{ReviewTarget, UserInput};

use crate::thread_flags::{Lists, ThreadFlags};

/// The arguments of `threadkeep exec`.
#[derive(clap::Args)]
#[command(mut_args = ThreadFlags::make_global)]
pub struct Args {
    /// The task. Piped input is added to it, or is the task if there is none
    prompt: Option<String>,
    #[command(flatten)]
    lists: Lists,
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    pub thread: ThreadFlags,
    /// Store nothing of the thread
    #[arg(long, global = true, conflicts_with = "detach")]
    pub ephemeral: bool,
    /// Print the thread's id and return, while the work goes on in the daemon
    #[arg(long, global = true, conflicts_with = "output_last_message")]
    pub detach: bool,
    /// Take the task as a goal, and run turns until the model completes it
    #[arg(long, global = true, conflicts_with = "output_schema")]
    pub goal: bool,
    /// Stop the goal when it has used this many tokens
    #[arg(long, global = true, value_name = "TOKENS", value_parser = clap::value_parser!(i64).range(1..))]
    pub goal_budget: Option<i64>,
    /// Print events as JSON lines
    #[arg(long, global = true, alias = "experimental-json")]
    pub json: bool,
    /// A JSON Schema for the answer, which the provider enforces
    #[arg(long, global = true, value_name = "FILE")]
    pub output_schema: Option<PathBuf>,
    /// Also write the answer to this file
    #[arg(short, long, global = true, value_name = "FILE", value_parser = new_file)]
    pub output_last_message: Option<PathBuf>,

    // Codex's SDK, and scripts written for Codex, pass these.
    #[arg(long, global = true, hide = true)]
    pub thread_source: Option<String>,
    #[arg(long, global = true, hide = true)]
    skip_git_repo_check: bool,
    #[arg(long, global = true, hide = true)]
    color: Option<String>,
    #[arg(long, global = true, hide = true)]
    cyber_access_program: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a turn to a thread or, with no prompt, pick up its unfinished turn
    Resume(Resume),
    /// Add a turn to a copy of a thread or, with no prompt, print the copy's id
    Fork(Resume),
    /// Review changes, by default those not committed
    Review(Review),
}

/// The arguments that say what `threadkeep exec review` looks at.
#[derive(clap::Args)]
struct Review {
    /// What to review, in your own words. `-` reads them from standard input
    #[arg(group = "subject")]
    prompt: Option<String>,
    /// The staged, unstaged and untracked changes
    #[arg(long, group = "subject")]
    uncommitted: bool,
    /// The changes since the merge base with this branch
    #[arg(long, value_name = "BRANCH", group = "subject")]
    base: Option<String>,
    /// The changes of this commit
    #[arg(long, value_name = "SHA", group = "subject")]
    commit: Option<String>,
    // Scripts written for Codex pass this.
    #[arg(long, hide = true)]
    title: Option<String>,
}

/// The arguments that say which thread `threadkeep exec` picks up.
#[derive(clap::Args)]
pub struct Resume {
    /// The thread's id, or its start
    #[arg(required_unless_present = "last")]
    pub id: Option<String>,
    /// The next message. Piped input is added to it, or is the message if there is none
    #[arg(conflicts_with = "last")]
    prompt: Option<String>,
    /// The thread last used in this directory, in place of an id
    #[arg(long)]
    pub last: bool,
    /// With --last, look in every directory
    #[arg(long, requires = "last")]
    pub all: bool,
    #[command(flatten)]
    lists: Lists,
}

impl Args {
    /// The stored thread to resume or to fork.
    pub fn resume(&self) -> Option<&Resume> {
        match &self.command {
            Some(Command::Resume(resume) | Command::Fork(resume)) => Some(resume),
            Some(Command::Review(_)) | None => None,
        }
    }

    pub fn is_fork(&self) -> bool {
        matches!(self.command, Some(Command::Fork(_)))
    }

    pub fn is_review(&self) -> bool {
        matches!(self.command, Some(Command::Review(_)))
    }

    /// What to review, if that is the task. `input` is what the prompt came to.
    pub fn review_target(&self, input: &[UserInput]) -> anyhow::Result<Option<ReviewTarget>> {
        let Some(Command::Review(review)) = &self.command else { return Ok(None) };
        ensure!(
            self.prompt.is_none()
                && self.lists.image.is_empty()
                && !self.goal
                && self.output_schema.is_none(),
            "`review` takes no image, --goal or --output-schema, and its prompt goes after it"
        );
        Ok(Some(if let Some(branch) = &review.base {
            ReviewTarget::BaseBranch { branch: branch.clone() }
        } else if let Some(sha) = &review.commit {
            ReviewTarget::Commit { sha: sha.clone(), title: review.title.clone() }
        } else if let Some(text) = input.iter().find_map(UserInput::as_text) {
            ReviewTarget::Custom { instructions: text.to_owned() }
        } else {
            ReviewTarget::UncommittedChanges
        }))
    }

    /// More than one if a subcommand has one on each side.
    pub fn prompts(&self) -> Vec<&str> {
        let inner = match &self.command {
            // With --last there is no id, so the first word is the prompt.
            Some(Command::Resume(resume) | Command::Fork(resume)) => {
                if resume.last {
                    &resume.id
                } else {
                    &resume.prompt
                }
            }
            Some(Command::Review(review)) => &review.prompt,
            None => &None,
        };
        self.prompt.iter().chain(inner).map(String::as_str).collect()
    }

    pub fn images(&self) -> impl Iterator<Item = &PathBuf> {
        self.lists().flat_map(|lists| &lists.image)
    }

    pub fn added_folders(&self) -> Vec<PathBuf> {
        self.lists().flat_map(|lists| &lists.add_dir).cloned().collect()
    }

    fn lists(&self) -> impl Iterator<Item = &Lists> {
        [&self.lists].into_iter().chain(self.resume().map(|resume| &resume.lists))
    }

    /// A warning for each flag that asks for something it will not get.
    pub fn ignored(&self) -> impl Iterator<Item = &'static str> {
        [
            (self.cyber_access_program.is_some(), "--cyber-access-program has no effect in Threadkeep"),
            (
                self.ephemeral && matches!(self.command, Some(Command::Resume(_))),
                "--ephemeral has no effect on a stored thread",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, warning)| applies.then_some(warning))
    }
}

/// Checked now, so that a slip does not come to light only after the turn.
fn new_file(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    match path.parent().map(|parent| Path::new(".").join(parent)) {
        _ if path.is_dir() => Err("it is a folder; name a file"),
        Some(parent) if parent.is_dir() => Ok(path),
        _ => Err("its folder does not exist"),
    }
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;
    use threadkeep_protocol::SandboxMode;

    use super::*;

    fn parse(arguments: &str) -> Args {
        let line = format!("threadkeep exec {arguments}");
        let matches = crate::command().try_get_matches_from(line.split_whitespace()).unwrap();
        Args::from_arg_matches(matches.subcommand_matches("exec").unwrap()).unwrap()
    }

    #[test]
    fn everything_that_the_typescript_sdk_passes_is_taken() {
        let args = parse(
            "--experimental-json --config a=1 --model m --thread-source s --sandbox read-only --cd / --add-dir / \
             --skip-git-repo-check --output-schema s.json --cyber-access-program standard --image Cargo.toml \
             resume 0199 --image src/main.rs",
        );
        assert!(args.json);
        assert_eq!(
            (args.thread.model.as_deref(), args.thread.sandbox),
            (Some("m"), Some(SandboxMode::ReadOnly))
        );
        assert_eq!((args.resume().unwrap().id.as_deref(), args.prompts().len()), (Some("0199"), 0));
        assert_eq!(args.images().filter(|path| path.is_absolute()).count(), 2);
    }

    #[test]
    fn the_prompt_is_found_in_every_form() {
        for line in ["go", "--json go", "resume 0199 go --json", "resume --last go", "resume go --last --all"]
        {
            assert_eq!(parse(line).prompts(), ["go"], "{line}");
        }
    }
}
