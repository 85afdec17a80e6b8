//! Reads the files that people give Transom, whichever system saved them.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

pub fn read(file: &Path) -> anyhow::Result<String> {
    let context = || format!("cannot read {}", file.display());
    decode(&std::fs::read(file).with_context(context)?).with_context(context)
}

/// The content, as it is, of the file that an optional setting names.
pub fn bytes(file: &Option<PathBuf>) -> anyhow::Result<Option<Vec<u8>>> {
    let read = |file: &PathBuf| std::fs::read(file).with_context(|| format!("cannot read {}", file.display()));
    file.as_ref().map(read).transpose()
}

/// UTF-8, or what a byte order mark names. Every line ends in a line feed alone.
pub fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(place) = text.find(|letter| letter == '\0' || is_damaged && letter == char::REPLACEMENT_CHARACTER) {
        let line = text[..place].matches('\n').count() + 1;
        bail!("line {line} is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8");
    }
    Ok(text)
}
