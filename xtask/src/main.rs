//! The project's commands, run as `cargo xtask`. Each does all of its own set-up.

mod bench;
mod cargo;
mod demo;
mod interrupt;
mod page;
mod site;
mod soak;
mod sql;

use anyhow::Result;
use clap::Parser;
use transom_harness::Kind;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every test of the workspace, against real stores
    Test {
        /// Passed to the test binaries: a name filter, say
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check the harness's Python with ruff and mypy
    LintPython,
    /// Check the status page with Prettier, ESLint and tsc
    LintPage,
    /// Start the stores with generated history and Transom in front of them, compare them, and stay up
    Demo(demo::Options),
    /// Measure Transom beside Prometheus and VictoriaMetrics, and print Markdown tables
    Bench(bench::Options),
    /// Load Transom beyond its memory while it and the store are killed, and judge every answer
    Soak(soak::Options),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test { arguments } => test(&arguments),
        Task::LintPython => transom_harness::lint_python(),
        Task::LintPage => page::lint(),
        Task::Demo(options) => interrupt::quietly(|| demo::run(&options)),
        Task::Bench(options) => interrupt::quietly(|| bench::run(&options)),
        Task::Soak(options) => interrupt::quietly(|| soak::run(&options)),
    }
}

fn test(arguments: &[String]) -> Result<()> {
    // A store that cannot be had is reported once and at once, rather than by every test.
    for kind in Kind::ALL {
        eprintln!("{kind}: {}", kind.program()?.display());
    }
    eprintln!("PostgreSQL: {}", transom_harness::postgres::tool("postgres")?.get_program().display());
    eprintln!("ClickHouse: {}", transom_harness::python()?.display());
    eprintln!("Chromium: {}", transom_harness::browser::chromium()?.0.display());
    // `cargo test` alone does not leave the plugin libraries that tests load. Selecting the same packages and
    // targets here makes both steps share one build of the dependencies.
    cargo::run(["build", "--workspace", "--lib", "--bins", "--tests"])?;
    cargo::run(["test", "--workspace", "--no-fail-fast", "--"].into_iter().chain(arguments.iter().map(String::as_str)))
}
