//! Reads the script language, which `docs/testing.md` describes.

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use transom_harness::{Kind, Series, Time, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expect {
    /// From panes, with rows at one of the times at least.
    Rows,
    /// From panes, with no rows at any of the times.
    Empty,
    /// The store's error, at one of the times at least.
    Error,
    /// Not from panes.
    Forwarded,
    /// By any route.
    Agreement,
}

pub struct Case {
    pub line: usize,
    pub query: String,
    pub expect: Expect,
    pub times: Vec<Time>,
    pub parameters: Vec<(String, String)>,
}

#[derive(Default)]
pub struct Script {
    pub series: Vec<Series>,
    pub cases: Vec<Case>,
    times: Vec<Time>,
    parameters: Vec<(String, String)>,
}

impl Script {
    /// Reads the lines that apply to `kind`.
    pub fn parse(text: &str, kind: Kind) -> Result<Script> {
        let mut script = Script::default();
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            let command = match (line.split_once(' '), kind) {
                (Some(("v2", command)), Kind::Prometheus2) | (Some(("v3", command)), Kind::Prometheus3) => command,
                (Some(("v2" | "v3", _)), _) => continue,
                _ => line,
            };
            script.read(number, command).with_context(|| format!("line {number}: {line}"))?;
        }
        Ok(script)
    }

    fn read(&mut self, line: usize, command: &str) -> Result<()> {
        let (verb, rest) = command.split_once(' ').unwrap_or((command, ""));
        match verb {
            "load" => self.series.push(series(rest, &mut Rng::with_seed(line as u64))?),
            "at" => self.times = rest.split_whitespace().map(time).collect::<Result<_>>()?,
            "with" => self.parameters = form_urlencoded::parse(rest.as_bytes()).into_owned().collect(),
            _ => {
                let expect = match verb {
                    "ask" => Expect::Rows,
                    "empty" => Expect::Empty,
                    "error" => Expect::Error,
                    "forward" => Expect::Forwarded,
                    "agree" => Expect::Agreement,
                    _ => bail!("unknown command"),
                };
                let (times, parameters) = (self.times.clone(), self.parameters.clone());
                self.cases.push(Case { line, query: rest.to_owned(), expect, times, parameters });
            }
        }
        Ok(())
    }
}

fn time(text: &str) -> Result<Time> {
    Ok(Time::ORIGIN + humantime::parse_duration(text)?)
}

/// Reads `NAME every INTERVAL [from TIME]: VALUES`.
fn series(text: &str, rng: &mut Rng) -> Result<Series> {
    let (name, rest) = text.rsplit_once(" every ").context("expected `every`")?;
    let (timing, words) = rest.split_once(':').context("expected `:`")?;
    let (interval, start) = timing.split_once(" from ").unwrap_or((timing, "0s"));
    let (interval, mut next) = (humantime::parse_duration(interval)?, time(start)?);
    let mut series = Series::new(name);
    let mut last = 0.0;
    for word in words.split_whitespace() {
        let (word, count) = word.split_once('*').unwrap_or((word, "1"));
        for index in 0..count.parse()? {
            let value = match word {
                "-" => None,
                "stale" => Some(Value::Stale),
                "histogram" => Some(Value::Histogram(index + 1)),
                _ => {
                    last = float(word, last, rng)?;
                    Some(Value::Float(last))
                }
            };
            series.samples.extend(value.map(|value| (next, value)));
            next = next + interval;
        }
    }
    Ok(series)
}

/// Reads `NUMBER` or `LOW..HIGH`; after a `+`, it is added to the last value.
fn float(word: &str, last: f64, rng: &mut Rng) -> Result<f64> {
    if let Some(increase) = word.strip_prefix('+') {
        return Ok(last + float(increase, last, rng)?);
    }
    let Some((low, high)) = word.split_once("..") else { return Ok(word.parse()?) };
    let (low, high): (f64, f64) = (low.parse()?, high.parse()?);
    Ok(low + (high - low) * rng.f64())
}
