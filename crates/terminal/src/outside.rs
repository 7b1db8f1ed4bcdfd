//! The user's other programs: an editor, a pager, the clipboard, and whatever drops files on the terminal.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::{Builder, TempPath};
use threadkeep_client::message;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

const EDITOR: &str = r#"eval "${VISUAL:-${EDITOR:-vi}}" '"$1"'"#;
/// `less` shows colours only if told to, and should open at the latest turn.
const PAGER: &str = r#"export LESS="${LESS-} -R +G"; eval "${PAGER:-less}""#;
const COPY: &str = r#"
if command -v pbcopy; then pbcopy
elif [ "$WAYLAND_DISPLAY" ] && command -v wl-copy; then wl-copy
elif [ "$DISPLAY" ] && command -v xclip; then xclip -selection clipboard
elif [ "$TMUX" ]; then tmux load-buffer -w -
fi"#;
const PASTE_IMAGE: &str =
    "wl-paste --type image/png || xclip -selection clipboard -target image/png -out || pngpaste -";
const CLIPBOARD_TIMEOUT: Duration = Duration::from_secs(3);
/// A longer paste is no list of dropped files.
const MAX_DROP_BYTES: usize = 16 << 10;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]).kill_on_drop(true);
    command
}

/// Lets the user change `draft` in their editor.
pub async fn edit(draft: &str) -> Result<String> {
    let file = temporary_file(".md", draft.as_bytes())?;
    let status = shell(EDITOR).arg(&file).status().await?;
    ensure!(
        status.success(),
        "The editor failed ({status}), so the draft is as it was. EDITOR names another."
    );
    let edited = std::fs::read(&file).context("The edited draft cannot be read")?;
    Ok(String::from_utf8_lossy(&edited).trim_start_matches('\u{feff}').trim_end().to_owned())
}

pub async fn page(text: &str) -> Result<()> {
    const NOT_FOUND: i32 = 127;
    let status = feed(&mut shell(PAGER), text).await?;
    ensure!(status.code() != Some(NOT_FOUND), "There is no pager. Install less, or name one in PAGER.");
    Ok(())
}

/// Hands `text` to the clipboard's program, if there is one.
pub async fn copy(text: &str) {
    let mut command = shell(COPY);
    let _ = timeout(CLIPBOARD_TIMEOUT, feed(command.stdout(Stdio::null()).stderr(Stdio::null()), text)).await;
}

async fn feed(command: &mut Command, text: &str) -> Result<std::process::ExitStatus> {
    let mut child = command.stdin(Stdio::piped()).spawn()?;
    if let Some(mut input) = child.stdin.take() {
        // The reader may leave before the end.
        let _ = input.write_all(text.as_bytes()).await;
    }
    Ok(child.wait().await?)
}

/// Saves the clipboard's image in a file, which goes when the result is dropped.
pub async fn paste_image() -> Result<TempPath> {
    let pasted = timeout(CLIPBOARD_TIMEOUT, shell(PASTE_IMAGE).stdin(Stdio::null()).output()).await;
    let image = pasted.ok().and_then(Result::ok).map(|output| output.stdout).unwrap_or_default();
    ensure!(
        image.starts_with(b"\x89PNG"),
        "The clipboard has no image, or there is no wl-paste, xclip or pngpaste."
    );
    temporary_file(".png", &image)
}

fn temporary_file(suffix: &str, content: &[u8]) -> Result<TempPath> {
    let mut file = Builder::new().prefix("threadkeep-").suffix(suffix).tempfile()?;
    file.write_all(content)?;
    Ok(file.into_temp_path())
}

/// The images that a paste is the paths of, if it is nothing else. Terminals quote or escape a dropped file's path,
/// or give its URL.
pub fn dropped_images(paste: &str) -> Option<Vec<PathBuf>> {
    let image = |word: &str| {
        let path = match url::Url::parse(word) {
            Ok(url) if url.scheme() == "file" => url.to_file_path().ok()?,
            _ => PathBuf::from(word),
        };
        (path.is_absolute() && message::is_image(&path) && path.is_file()).then_some(path)
    };
    let paste = paste.trim();
    if paste.is_empty() || paste.len() > MAX_DROP_BYTES {
        return None;
    }
    match image(paste) {
        Some(path) => Some(vec![path]),
        None => {
            shlex::split(paste).filter(|words| !words.is_empty())?.iter().map(|word| image(word)).collect()
        }
    }
}
