//! Logs, on standard error.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

/// kube logs each failed request without its cause, just before refit reports it with one, and wraps
/// each reconcile in a span that repeats refit's own.
const DEFAULT_LEVELS: &str = "info,kube_runtime::controller=warn,kube_client::client::builder=off";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// `RUST_LOG` chooses the levels.
pub fn init(format: Format) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_LEVELS.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
    match format {
        Format::Text => {
            let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            logs.with_ansi(colour).with_target(false).init();
        }
        Format::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// An error and its causes, without those that it quotes already.
pub fn describe(error: &anyhow::Error) -> String {
    let causes = error.chain().map(ToString::to_string);
    causes
        .reduce(|text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
        .unwrap_or_default()
}
