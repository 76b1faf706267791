//! Running kubeadm and the programs beside it. Nothing that they print reaches a log with a token in it.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::api::within;
use crate::log::say;

/// Longer than systemd gives a unit to stop.
const DEADLINE: Duration = Duration::from_secs(120);

/// Gives a program `input`, and returns what it printed.
pub async fn output(command: &mut Command, input: &str) -> Result<String> {
    let mut child = start(command)?;
    let stdin = child.stdin.take();
    let feed = async move {
        if let Some(mut stdin) = stdin {
            // A program that stops reading says why by its status.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
    };
    let done = within(DEADLINE, async { Ok(tokio::join!(feed, child.wait_with_output()).1?) }).await;
    let done = done.with_context(|| format!("`{}` did not finish", line(command)))?;
    // Earlier lines are warnings, and carry times that would make each failure look new.
    let complaint = redact(String::from_utf8_lossy(done.stderr.trim_ascii()).lines().last().unwrap_or(""));
    ensure!(done.status.success(), "`{}` failed ({}): {complaint}", line(command), done.status);
    Ok(String::from_utf8_lossy(&done.stdout).trim().into())
}

/// Runs a program to its end, and logs its lines as they come.
pub async fn follow(command: &mut Command) -> Result<()> {
    let mut child = start(command)?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let (status, (), ()) = tokio::join!(child.wait(), relay(stdout), relay(stderr));
    let status = status?;
    ensure!(status.success(), "`{}` failed ({status}), for the reason in the lines above", line(command));
    Ok(())
}

/// `verb` is one of systemctl's.
pub async fn kubelet(verb: &str) -> Result<()> {
    output(Command::new("systemctl").args([verb, "kubelet.service"]), "").await.map(drop)
}

pub fn is_token(text: &str) -> bool {
    text.split('.').map(str::len).eq([6, 16]) && text.chars().all(is_of_a_token)
}

fn is_of_a_token(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit() || c == '.'
}

/// Keeps a token's id, which is public.
fn redact(text: &str) -> String {
    let words = text.split(|c| !is_of_a_token(c)).map(|word| word.trim_matches('.'));
    let secrets = words.filter(|word| is_token(word)).filter_map(|token| token.split_once('.'));
    secrets.fold(text.into(), |text: String, (_, secret)| text.replace(secret, "<secret>"))
}

fn start(command: &mut Command) -> Result<Child> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // With the socket, systemctl would report its own exit as the agent's.
    command.env_remove("NOTIFY_SOCKET").kill_on_drop(true).spawn().with_context(|| {
        format!(
            "cannot start {}; install it, or add its folder to PATH",
            command.as_std().get_program().display()
        )
    })
}

async fn relay(stream: Option<impl AsyncRead + Unpin>) {
    let Some(stream) = stream else { return };
    let mut lines = BufReader::new(stream).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        say(format_args!("| {}", redact(&String::from_utf8_lossy(&line))));
    }
}

/// The program and its subcommands.
fn line(command: &Command) -> String {
    let command = command.as_std();
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(|it| it.to_string_lossy());
    words.take_while(|word| !word.starts_with('-')).collect::<Vec<_>>().join(" ")
}
