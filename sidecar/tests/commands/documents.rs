//! Keeps `config.toml`, and the pages on configuration, commands and architecture, true.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use regex::Regex;
use strum::IntoEnumIterator;
use transom::model::Reason;

use crate::setup::{Desk, project, project_text};

/// The first group of each match.
pub fn found(pattern: &str, text: &str) -> Result<BTreeSet<String>> {
    Ok(Regex::new(pattern)?.captures_iter(text).map(|found| found[1].to_owned()).collect())
}

/// What the program says of a config. It loads no further than to its first fault.
fn complaint(config: &str) -> Result<String> {
    Ok(Desk::new()?.file("c.toml", config)?.run("plugin list --config c.toml")?.err)
}

/// The keys under each heading of `config.toml`, also those in comments. A table is a key of its parent.
fn listed_keys() -> Result<BTreeMap<String, BTreeSet<String>>> {
    let (mut tables, mut heading) = (BTreeMap::<String, BTreeSet<String>>::new(), String::new());
    for line in Regex::new(r"(?m)^(?:# )?(?:(\[[\[\w.\]]+)|(\w+) = )")?.captures_iter(&project_text("config.toml")?) {
        if let Some(key) = line.get(2) {
            tables.entry(heading.clone()).or_default().insert(key.as_str().into());
            continue;
        }
        heading = line[1].into();
        let path = heading.trim_matches(['[', ']']);
        let (parent, key) = path.rsplit_once('.').map_or((String::new(), path), |(it, key)| (format!("[{it}]"), key));
        tables.entry(parent).or_default().insert(key.into());
    }
    Ok(tables)
}

#[test]
fn config_toml_lists_every_key_and_no_other() -> Result<()> {
    for (heading, listed) in listed_keys()? {
        let complaint = complaint(&format!("{heading}\nzzz = 1"))?;
        let (_, known) = complaint.split_once("expected").with_context(|| format!("{heading}: {complaint}"))?;
        assert_eq!(listed, found(r"`(\w+)`", known)?, "{heading}");
    }
    assert_eq!(complaint(&project_text("config.toml")?)?, "");
    Ok(())
}

#[test]
fn the_settings_in_the_documents_exist() -> Result<()> {
    let tables = listed_keys()?;
    let variables = tables.iter().flat_map(|(heading, keys)| {
        let table = heading.trim_matches(['[', ']']).replace('.', "_");
        keys.iter().map(move |key| format!("{table}_{key}").trim_matches('_').to_uppercase())
    });
    let variables = BTreeSet::from_iter(variables);
    for page in std::fs::read_dir(project("docs"))?.map(|page| page.map(|page| page.path())) {
        let Ok(text) = std::fs::read_to_string(page?) else { continue };
        for example in found(r"(?s)```toml\n(.*?)```", &text)?
            .iter()
            .filter(|it| !it.contains("[lib]") && !it.contains("[dependencies]"))
        {
            let complaint = complaint(example)?;
            assert!(!complaint.contains("unknown") && !complaint.contains("invalid"), "{example}{complaint}");
        }
        for name in found(r"\bTRANSOM_(\w+[A-Z])\b", &text)? {
            let is_special = ["PORT", "BIN"].contains(&&*name) || variables.contains(&format!("{name}_FILE"));
            assert!(variables.contains(&name) || is_special, "TRANSOM_{name}");
        }
    }
    Ok(())
}

#[test]
fn every_reason_for_forwarding_is_documented() -> Result<()> {
    let page = project_text("docs/configuration.md")?;
    let table = page.split("| Reason |").nth(1).and_then(|rest| rest.split("\n\n").next()).context("no table")?;
    let documented = found(r"`([\w-]+)`", &Vec::from_iter(found(r"(?m)^\|([^|]*)\|", table)?).concat())?;
    assert_eq!(documented, Reason::iter().map(|reason| reason.name().into()).collect());
    Ok(())
}

#[test]
fn every_command_and_flag_is_documented_and_no_other() -> Result<()> {
    let (desk, page) = (Desk::new()?, project_text("docs/commands.md")?);
    let commands = found(r"(?m)^  ([a-z]+)  +[A-Z]", &desk.run("--help")?.out)?;
    assert_eq!(&commands - &["help".into()].into(), found(r"(?m)^\| \[?`transom (\w+)", &page)?);
    let mut flags = BTreeSet::new();
    for command in commands.iter().filter(|command| *command != "help") {
        flags.extend(found(r"(?m)^      (--[a-z-]+)", &desk.run(&format!("{command} --help"))?.out)?);
    }
    assert_eq!(flags, found(r"(--[a-z][a-z-]*)", &(page + &project_text("docs/configuration.md")?))?);
    Ok(())
}

fn sources(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    Ok(std::fs::read_dir(path)?.map(|entry| sources(&entry?.path())).collect::<Result<Vec<_>>>()?.concat())
}

#[test]
fn imports_point_down_the_table_of_modules() -> Result<()> {
    let (page, root) = (project_text("docs/architecture.md")?, project("sidecar/src"));
    let table = page.split("| Module |").nth(1).and_then(|rest| rest.split("\n\n").next()).context("no table")?;
    let mut rows = BTreeMap::new();
    for (row, modules) in table.lines().filter_map(|line| line.split('|').nth(1)).enumerate() {
        rows.extend(found(r"`(\w+)`", modules)?.into_iter().map(|module| (module, row)));
    }
    assert_eq!(
        found(r"(?m)^(?:pub )?mod (\w+);", &project_text("sidecar/src/lib.rs")?)?,
        rows.keys().cloned().collect()
    );
    let (owner, import) = (Regex::new(r"\A\w+")?, Regex::new(r"\bcrate::(\w+|\{)")?);
    for file in sources(&root)? {
        let name = file.strip_prefix(&root)?.display().to_string();
        let Some((own, own_row)) = owner.find(&name).and_then(|own| rows.get_key_value(own.as_str())) else { continue };
        for used in import.captures_iter(&std::fs::read_to_string(&file)?) {
            assert_ne!(&used[1], "{", "{name}: expected one import for each module");
            assert!(used[1] == *own || rows.get(&used[1]).is_none_or(|row| row > own_row), "{name} has {}", &used[0]);
        }
    }
    for path in found(r"`(\w+/[\w/.]*)`", &page)? {
        assert!(["", "sidecar", "sidecar/src", "plugins"].iter().any(|it| project(it).join(&path).exists()), "{path}");
    }
    Ok(())
}
