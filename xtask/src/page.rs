//! Checks the status page's files with the tools that its lock file pins.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Each copy in `assets/vendor`, and its original in uPlot's package.
const VENDORED: [(&str, &str); 3] = [
    ("uPlot.iife.min.js", "dist/uPlot.iife.min.js"),
    ("uPlot.min.css", "dist/uPlot.min.css"),
    ("uPlot.LICENSE", "LICENSE"),
];

pub fn lint() -> Result<()> {
    let folder = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../sidecar/page"));
    for arguments in ["ci --ignore-scripts --no-audit --no-fund", "run lint"] {
        let status = Command::new("npm").current_dir(folder).args(arguments.split(' ')).status();
        ensure!(status.context("checking the page needs Node.js and npm")?.success(), "`npm {arguments}` failed");
    }
    for (copy, original) in VENDORED {
        let [copy, original] =
            [folder.join("assets/vendor").join(copy), folder.join("node_modules/uplot").join(original)];
        ensure!(fs::read(&copy)? == fs::read(&original)?, "{} is not {}", copy.display(), original.display());
    }
    Ok(())
}
