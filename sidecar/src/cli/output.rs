//! What commands print: results on standard output, and progress on standard error if that is a terminal.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use strum::IntoEnumIterator;

use crate::model::Reason;
use crate::trial::Label;

#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

pub fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    let written = write!(std::io::stdout().lock(), "{text}");
    written.map_err(|error| if error.kind() == ErrorKind::BrokenPipe { Closed.into() } else { error.into() })
}

pub fn print_json(data: &impl serde::Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(data)? + "\n")
}

/// Text from a file or a store, which must not steer the terminal.
pub fn one_line(text: &str) -> String {
    let words = text.split(|letter: char| letter.is_whitespace() || letter.is_control());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..0.01 => format!("{:.1} ms", seconds * 1000.0),
        ..10.0 => format!("{:.0} ms", seconds * 1000.0),
        _ => format!("{seconds:.0} s"),
    }
}

pub fn counted(count: usize, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}

/// Why a query was forwarded, in words.
pub fn why_forwarded(label: &Label) -> Option<String> {
    let name = label.reason.as_deref()?;
    let words = Reason::iter().find(|reason| reason.name() == name).map(Reason::in_words);
    Some(words.map_or(name.into(), |words| format!("{name}: {words}")))
}

pub fn progress(steps: usize) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
    let bar = ProgressBar::new(steps as u64).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(500));
    Ok(bar)
}
