//! Starting Transom, being told what is wrong with its settings, and `transom explain`.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use http::StatusCode;
use transom_harness::{Config, Mock};

use crate::setup::{BINARY, config, response};

/// A server that answers every request with `text`.
fn upstream(text: &'static str) -> Result<Mock> {
    Mock::start(move |_| response(StatusCode::OK, text))
}

fn check_refusal(config: Config, words: &[&str]) -> Result<()> {
    let printed = config.refusal(upstream("")?.url()).with_context(|| format!("expected {words:?}"))?;
    mentions(&printed, words)
}

fn mentions(printed: &str, words: &[&str]) -> Result<()> {
    ensure!(words.iter().all(|word| printed.contains(word)), "expected all of {words:?} in:\n{printed}");
    Ok(())
}

/// Runs a command that ends by itself. Returns its output if it succeeds, and its complaint if not.
fn run(arguments: &[&str]) -> Result<Result<String, String>> {
    let folder = tempfile::tempdir()?;
    let output = Command::new(BINARY).args(arguments).current_dir(&folder).output()?;
    let (printed, complaint) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.code().is_some() && !complaint.contains("panicked"), "{}: {complaint}", output.status);
    Ok(if output.status.success() { Ok(printed) } else { Err(complaint) })
}

fn explain(query: &str) -> Result<String> {
    run(&["explain", query])?.map_err(anyhow::Error::msg)
}

/// The candidate that `explain` marks as chosen, which must be the only one.
fn chosen(explanation: &str) -> Result<&str> {
    let lines: Vec<_> = explanation.lines().filter(|line| line.contains("chosen")).collect();
    let [line] = lines[..] else { bail!("expected one chosen candidate in:\n{explanation}") };
    line.split_whitespace().next().context("an empty line")
}

#[test]
fn a_wrong_config_names_the_file_the_key_and_what_was_expected() -> Result<()> {
    for (config, key, expected) in [
        (config().top("memroy = '1GiB'"), "memroy", "expected"),
        (config().top("memory = 'plenty'"), "memory", "expected"),
        (config().top("max_staleness = 'soon'"), "max_staleness", "duration"),
        (config().top("plugin_dirs = 3"), "plugin_dirs", "expected"),
        (config().prometheus("upstraem = 'x'"), "upstraem", "upstream"),
        (config().prometheus("recheck = true"), "recheck", "duration"),
        (config().prometheus("cert_file = 'cert.pem'").file("cert.pem", ""), "cert_file", "key_file"),
        (config().table("[[accuracy]]\nmetric = 'm'\nepsilon = 7\ndelta = 0.01"), "epsilon", "expected"),
        (config().table("[[query]]\npromql = 'sum(('"), "promql", "expected"),
    ] {
        check_refusal(config, &["config.toml", key, expected])?;
    }
    Ok(())
}

#[test]
fn an_upstream_must_be_an_http_url() -> Result<()> {
    let store = upstream("")?;
    for url in [store.url().replace("http://", ""), store.url().replace("http", "ftp")] {
        mentions(&config().refusal(&url)?, &["config.toml", "upstream"])?;
    }
    Ok(())
}

#[test]
fn a_file_that_cannot_be_read_is_named() -> Result<()> {
    check_refusal(config().top("memory = "), &["config.toml", "line 2"])?;
    check_refusal(config().prometheus("ca_file = 'absent.pem'"), &["absent.pem"])?;
    mentions(&run(&["explain", "--config", "absent.toml", "up"])?.err().context("it ran")?, &["absent.toml"])
}

#[test]
fn a_data_folder_with_foreign_files_is_refused() -> Result<()> {
    check_refusal(config().file("data/thesis.txt", "not Transom's"), &["data_dir"])
}

#[test]
fn a_variable_overrides_the_file() -> Result<()> {
    let wrong = config().top("max_staleness = 'soon'");
    wrong.variable("TRANSOM_MAX_STALENESS", "2s").start(upstream("")?.url())?;
    check_refusal(config().variable("TRANSOM_MAX_STALENESS", "soon"), &["TRANSOM_", "duration"])
}

#[test]
fn a_flag_overrides_the_file() -> Result<()> {
    let (in_file, in_flag) = (upstream("file")?, upstream("flag")?);
    let transom = config().flag("--prometheus").flag(in_flag.url()).start(in_file.url())?;
    assert_eq!(transom.client.get("/")?.text(), "flag");
    Ok(())
}

#[test]
fn explain_lists_the_candidates_and_then_the_dag() -> Result<()> {
    let printed = explain("topk by (region) (5, sum_over_time(data[1h]))")?;
    mentions(&printed, &["candidates", "exact", "forward", "count-min-heap", "count-sketch-heap"])?;
    assert_ne!(chosen(&printed)?, "forward");
    let (_, dag) = printed.split_once("chosen").context("nothing is chosen")?;
    mentions(dag, &["sum_over_time", "data", "region"])
}

#[test]
fn explain_chooses_forwarding_for_what_panes_cannot_answer() -> Result<()> {
    assert_eq!(chosen(&explain("histogram_count(rate(native[5m]))")?)?, "forward");
    Ok(())
}

#[test]
fn explain_fails_on_a_query_that_does_not_parse() -> Result<()> {
    let complaint = run(&["explain", "sum(("])?.err().context("it succeeded")?;
    assert!(!complaint.trim().is_empty());
    Ok(())
}
