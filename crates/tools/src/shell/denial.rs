//! Guesses from a command's output whether the sandbox stopped it, since the kernel does not say.

use threadkeep_sandbox::Confinement;

/// How programs report what the sandbox refuses, in lower case.
const FILE_DENIALS: [&str; 9] = [
    "read-only file system",
    "readonly database",
    "permission denied",
    "operation not permitted",
    "invalid cross-device link",
    "device or resource busy",
    "no new privileges",
    "erofs",
    "eacces",
];
const NETWORK_DENIALS: [&str; 15] = [
    "network is unreachable",
    "could not resolve",
    "couldn't resolve",
    "temporary failure",
    "name resolution",
    "name or service not known",
    "failed to lookup address",
    "failed to connect to",
    "unable to resolve host",
    "unknownhostexception",
    "connection refused",
    "eai_again",
    "econnrefused",
    "enetunreach",
    "enotfound",
];
/// What stands before the reason in an error message: `touch: a: ...`, `[Errno 30] ...`, `curl: (6) ...`.
const LEAD_INS: [&str; 6] = [": ", "] ", ") ", " (", "code ", "getaddrinfo "];

/// Whether `output` suggests that the sandbox got in the way.
///
/// A command may fail where its script does not: behind a pipe, before another command, or in a job that
/// goes on. So without `has_failed` the words still count, if they read like an error message and not
/// like a file that mentions one.
pub(super) fn looks_denied(output: &str, has_failed: bool, confinement: &Confinement) -> bool {
    let Some(policy) = confinement.enforced() else { return false };
    let output = output.to_ascii_lowercase();
    let network_denials = if policy.network() { &[][..] } else { &NETWORK_DENIALS };
    FILE_DENIALS.iter().chain(network_denials).any(|words| {
        output.match_indices(words).any(|(start, _)| {
            let (before, after) = (&output[..start], &output[start + words.len()..]);
            // `EROFS` is also in `numberOfSteps`.
            let is_whole =
                !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
            is_whole && (has_failed || is_error_message(before))
        })
    })
}

fn is_error_message(before: &str) -> bool {
    let line = before.rsplit('\n').next().unwrap_or_default();
    // In source code the words are inside a string.
    let is_in_string = line.matches('"').count() % 2 == 1;
    !is_in_string && LEAD_INS.iter().any(|lead_in| line.ends_with(lead_in))
}
