//! Plugins built as a stranger would build them, outside the workspace, and then loaded.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use transom::plugins::Registry;
use transom_harness::{self as harness, Config, Kind, Pair, Route, Series, Store, Time, mins, secs};
use transom_plugin_api::host::{Batch, Error, Parts, Plugin, Window};
use transom_plugin_api::{Ask, Capability, Grant, Quantiles, RankMethod, conformance};

/// The values at which `plugins/fixtures/faulty.rs` goes wrong.
mod fault {
    pub const PANIC: f64 = 1.0;
    pub const OUTSIDE_ITS_BOUNDS: f64 = 2.0;
    pub const TOO_MANY_ESTIMATES: f64 = 3.0;
    pub const ABORT: f64 = 4.0;
    pub const STACK_OVERFLOW: f64 = 5.0;
    pub const EXIT: f64 = 6.0;
    pub const REFUSAL: f64 = 7.0;
    pub const NONE: f64 = 8.0;
}

/// Where the libraries are, once built. Their dependencies stay built between runs.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| build().expect("the plugins build"));

const LIBRARY: &str = "[lib]\ncrate-type = ['cdylib']";

fn build() -> Result<PathBuf> {
    let today = Outside::new()?;
    fs::create_dir(today.0.path().join("examples"))?;
    for example in ["examples/custom-family", "examples/custom-operator"] {
        today.copy(example, example)?;
    }
    for name in ["faulty", "keyless", "namesake", "no_plugin", "other_abi"] {
        today.add(name, &format!("plugins/fixtures/{name}.rs"), LIBRARY)?;
    }
    today.build()?;

    let later = Outside::new()?;
    later.add("later_host", "plugins/fixtures/host.rs", "[[bin]]")?;
    later.add("later_family", "examples/custom-family/src/lib.rs", LIBRARY)?;
    grow(later.0.path())?;
    later.build()
}

/// A workspace of its own, with a copy of `plugin-api` and nothing else of Transom.
struct Outside(TempDir);

impl Outside {
    fn new() -> Result<Self> {
        let outside = Self(TempDir::new()?);
        outside.copy("plugin-api", "plugin-api")?;
        outside.copy("Cargo.lock", "Cargo.lock")?;
        let manifest = "[workspace]\nresolver = '3'\nmembers = ['examples/*']\n[workspace.lints]\n\
            [workspace.package]\nedition = '2024'\nrust-version = '1.95'\nlicense = 'Apache-2.0'\n\
            [profile.dev]\ndebug = false\n";
        fs::write(outside.0.path().join("Cargo.toml"), manifest)?;
        Ok(outside)
    }

    fn copy(&self, from: &str, to: &str) -> Result<()> {
        let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        run(Command::new("cp").arg("-R").args([project.join(from), self.0.path().join(to)]))
    }

    /// Adds a package of one file.
    fn add(&self, name: &str, source: &str, target: &str) -> Result<()> {
        let folder = self.0.path().join("examples").join(name);
        fs::create_dir_all(&folder)?;
        let manifest = format!(
            "[package]\nname = '{name}'\nedition = '2024'\n{target}\nname = '{name}'\npath = 'source.rs'\n\
             [dependencies]\ntransom-plugin-api.path = '../../plugin-api'\n"
        );
        fs::write(folder.join("Cargo.toml"), manifest)?;
        self.copy(source, &format!("examples/{name}/source.rs"))
    }

    fn build(&self) -> Result<PathBuf> {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugins");
        run(Command::new(env!("CARGO"))
            .args(["build", "--offline", "--target-dir"])
            .arg(&target)
            .current_dir(&self.0))?;
        Ok(target.join("debug"))
    }
}

/// Does to a copy of the API what a later release would: a new version, capability, statistic and fields.
fn grow(root: &Path) -> Result<()> {
    let edit = |file: &str, old: &str, new: &str| {
        let text = fs::read_to_string(root.join(file))?;
        ensure!(text.contains(old), "{file} no longer holds {old:?}");
        anyhow::Ok(fs::write(root.join(file), text.replacen(old, new, 1))?)
    };
    let (declaration, family) = ("plugin-api/src/declaration.rs", "examples/later_family/source.rs");
    edit("plugin-api/Cargo.toml", "\nversion = \"1.0.", "\nversion = \"1.999.")?;
    edit(declaration, "pub enum Capability {", "pub enum Capability { Decay,")?;
    edit(declaration, "pub enum Statistic {", "pub enum Statistic { Mode,")?;
    edit("plugin-api/src/conformance/subject.rs", "Statistic::Unknown =>", "Statistic::Unknown | Statistic::Mode =>")?;
    edit(declaration, "pub struct Declaration {", "pub struct Declaration { #[serde(default)] pub author: String,")?;
    edit(declaration, "Self { name,", "Self { author: String::new(), name,")?;
    edit(declaration, "pub struct Grant {", "pub struct Grant { #[serde(default)] pub half_life: f64,")?;
    edit(declaration, "Self { epsilon, delta,", "Self { half_life: 1.0, epsilon, delta,")?;
    edit(family, "&[Capability::", "&[Capability::Decay, Capability::")?;
    edit(family, "&[Statistic::", "&[Statistic::Mode, Statistic::")
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn file_name(name: &str) -> String {
    format!("{DLL_PREFIX}{name}{DLL_SUFFIX}")
}

/// A folder with a plugin directory and a data directory.
struct Site(TempDir);

impl Site {
    fn with(libraries: &[&str]) -> Result<Self> {
        let site = Self(TempDir::new()?);
        fs::set_permissions(site.0.path(), Permissions::from_mode(0o700))?;
        fs::create_dir(site.plugins())?;
        fs::set_permissions(site.plugins(), Permissions::from_mode(0o700))?;
        for name in libraries {
            fs::copy(BUILT.join(file_name(name)), site.file(name))?;
        }
        Ok(site)
    }

    fn plugins(&self) -> PathBuf {
        self.0.path().join("libraries")
    }

    fn file(&self, name: &str) -> PathBuf {
        self.plugins().join(file_name(name))
    }

    fn load(&self) -> Result<Registry> {
        load(self.0.path())
    }

    fn refusal(&self) -> Result<String> {
        Ok(format!("{:#}", self.load().err().context("it loaded")?))
    }
}

fn load(site: &Path) -> Result<Registry> {
    Registry::load(&[site.join("libraries")], &site.join("data"))
}

fn median(registry: &Registry, family: &str, values: &[f64]) -> Result<f64, Error> {
    let family = registry.family(family).expect("the family is loaded");
    let params = family.size(&Grant::new(0.01, 0.01))?.params;
    let edges = Batch { offsets: &[0, values.len() as u32], keys: &[], values };
    let ask = Ask::Quantiles(Quantiles { ranks: &[0.5], method: RankMethod::Interpolated });
    Ok(family.estimate(&params, Parts::default(), Some(edges), &ask)?.row(0)[0].value)
}

fn evaluate(registry: &Registry, operator: &str, values: &[f64]) -> Result<Option<f64>> {
    let operator = registry.operator(operator).context("no such operator")?;
    Ok(operator.evaluate(values, &[Window { start: 0, end: values.len() as u32 }])?[0])
}

#[test]
fn the_examples_load_conform_and_answer() -> Result<()> {
    let registry = Site::with(&["custom_family", "custom_operator"])?.load()?;
    assert_eq!(median(&registry, "float-histogram", &[1.0, 2.001, 4.001, 9.0])?, 3.0);
    assert_eq!(evaluate(&registry, "spread_over_time", &[3.0, 10.0, 4.0])?, Some(7.0));
    let loaded: Vec<_> = registry.entries().filter(|entry| entry.file.is_some()).collect();
    assert_eq!((loaded.len(), registry.families().count(), registry.operators().count()), (2, 9, 3));
    loaded.iter().for_each(|entry| conformance::check(&entry.plugin).assert_passed());
    Ok(())
}

#[test]
fn a_file_replaces_its_linked_in_namesake() -> Result<()> {
    assert_eq!(evaluate(&Registry::linked(), "distinct_over_time", &[5.0])?, Some(1.0));
    assert_eq!(evaluate(&Site::with(&["namesake"])?.load()?, "distinct_over_time", &[5.0])?, Some(42.0));
    Ok(())
}

#[test]
fn unusable_files_are_named_with_the_cause_and_the_rest_load() -> Result<()> {
    let site = Site::with(&["custom_operator", "no_plugin", "other_abi"])?;
    let whole = fs::read(site.file("custom_operator"))?;
    fs::write(site.file("half_copied"), &whole[..whole.len() / 2])?;
    fs::write(site.file("text"), "not a library")?;
    fs::write(site.plugins().join("README"), "not looked at")?;
    std::os::unix::fs::symlink("nowhere", site.file("dangling"))?;

    let registry = site.load()?;
    let expected = [
        ("dangling", "cannot be read"),
        ("half_copied", "not a loadable library"),
        ("no_plugin", "not a Transom plugin"),
        ("other_abi", "built for plugin ABI 999"),
        ("text", "not a loadable library"),
    ];
    assert_eq!(registry.skipped().len(), expected.len(), "{:?}", registry.skipped());
    for (skipped, (name, cause)) in registry.skipped().iter().zip(expected) {
        assert!(skipped.what.ends_with(&file_name(name)) && skipped.cause.contains(cause), "{skipped:?}");
    }
    assert!(registry.operator("spread_over_time").is_some());
    Ok(())
}

#[test]
fn two_files_with_one_name_are_refused_but_not_two_paths_to_one_file() -> Result<()> {
    let site = Site::with(&["custom_operator"])?;
    std::os::unix::fs::symlink(site.file("custom_operator"), site.file("link"))?;
    site.load()?;
    fs::copy(site.file("custom_operator"), site.file("copy"))?;
    let refusal = site.refusal()?;
    assert!(["copy", "custom_operator", "spread_over_time"].iter().all(|it| refusal.contains(it)), "{refusal}");
    Ok(())
}

#[test]
fn what_others_can_write_to_is_refused() -> Result<()> {
    let site = Site::with(&["custom_operator"])?;
    let (above, file) = (site.0.path().to_owned(), site.file("custom_operator"));
    for (path, mode) in [(site.plugins(), 0o770), (site.plugins(), 0o1777), (above, 0o777), (file, 0o666)] {
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        let refusal = site.refusal()?;
        assert!(refusal.contains(&format!("others can write to {}", path.canonicalize()?.display())), "{refusal}");
        fs::set_permissions(&path, Permissions::from_mode(0o755))?;
        site.load()?;
    }
    fs::remove_dir_all(site.plugins())?;
    assert!(site.refusal()?.contains(&site.plugins().display().to_string()));
    Ok(())
}

#[test]
fn a_panic_or_bad_data_sets_a_plugin_aside_and_a_refusal_does_not() -> Result<()> {
    let causes = [
        (fault::PANIC, "it panicked: as planned"),
        (fault::OUTSIDE_ITS_BOUNDS, "outside its own bounds"),
        (fault::TOO_MANY_ESTIMATES, "does not fit the ask"),
    ];
    let site = Site::with(&["faulty"])?;
    let log = site.0.path().join("log");
    tracing_subscriber::fmt().with_writer(fs::File::create(&log)?).init();
    for (value, cause) in causes {
        let registry = site.load()?;
        assert!(matches!(median(&registry, "faulty", &[fault::REFUSAL]), Err(Error::Refused { .. })));
        assert_eq!(median(&registry, "faulty", &[fault::NONE])?, fault::NONE);
        for value in [value, fault::NONE] {
            let result = median(&registry, "faulty", &[value]);
            assert!(matches!(&result, Err(Error::Fault { cause: why, .. }) if why.contains(cause)), "{result:?}");
        }
        assert_eq!(median(&registry, "ddsketch", &[value])?, value);
        assert_eq!(fs::read_to_string(&log)?.matches(cause).count(), 1);
    }
    Ok(())
}

/// Runs itself again as the process that goes down.
#[test]
fn a_plugin_that_takes_the_process_down_is_left_out_until_replaced() -> Result<()> {
    if let (Some(site), Ok(value)) = (std::env::var_os("CRASH_SITE"), std::env::var("CRASH_VALUE")) {
        median(&load(site.as_ref())?, "faulty", &[value.parse()?])?;
        std::process::abort();
    }
    let this_test = std::thread::current().name().context("tests run on named threads")?.to_owned();
    for value in [fault::ABORT, fault::STACK_OVERFLOW, fault::EXIT, fault::NONE] {
        let site = Site::with(&["faulty", "custom_operator"])?;
        let mut child = Command::new(std::env::current_exe()?);
        child.args(["--exact", &this_test]).env("CRASH_SITE", site.0.path()).env("CRASH_VALUE", value.to_string());
        assert!(!child.current_dir(site.0.path()).output()?.status.success());

        let registry = site.load()?;
        assert!(registry.operator("spread_over_time").is_some());
        // A crash outside its code is not the plugin's.
        assert_eq!(registry.family("faulty").is_some(), value == fault::NONE, "{value}");
        if value != fault::NONE {
            assert!(registry.skipped()[0].cause.contains("took the process down"));
            fs::write(site.file("faulty"), [fs::read(site.file("faulty"))?, b"mended".into()].concat())?;
            assert!(site.load()?.family("faulty").is_some());
        }
    }
    Ok(())
}

#[test]
fn a_later_host_takes_the_plugins_built_today() -> Result<()> {
    for name in ["custom_family", "custom_operator"] {
        run(Command::new(BUILT.join("later_host")).arg(BUILT.join(file_name(name))))?;
    }
    Ok(())
}

#[test]
fn a_later_plugin_works_here_without_what_it_adds() -> Result<()> {
    let plugin = Plugin::open(&BUILT.join(file_name("later_family")), None)?;
    let declaration = plugin.as_family().context("not a family")?.declaration();
    assert!(declaration.has(Capability::Unknown) && declaration.has(Capability::OrderFreeMerge));
    conformance::check(&plugin).assert_passed();
    Ok(())
}

/// The unchanged binary with these libraries, in front of a store whose `m` is 1 to 240 and whose `one` is 1.
fn served(site: &Site, family: &str) -> Result<Pair> {
    let store = Store::start(Kind::Prometheus3)?;
    store.write(&[
        Series::new("m").every(Time::ORIGIN, secs(60), (1..=240).map(f64::from)),
        Series::new("one").every(Time::ORIGIN, secs(60), [fault::PANIC; 240]),
    ])?;
    let mut config = Config::new(env!("CARGO_BIN_EXE_transom")).top(&format!("plugin_dirs = [{:?}]", site.plugins()));
    for metric in ["m", "one"] {
        config = config.table(&format!("[[accuracy]]\nmetric = '{metric}'\nepsilon = 0.05\ndelta = 0.01"));
        config =
            config.table(&format!("[[query]]\npromql = 'quantile_over_time(0.5, {metric}[4h])'\nfamily = '{family}'"));
    }
    Pair::start(store, &config)
}

fn at_the_end(query: &str) -> harness::Ask {
    harness::Ask::instant(query, Time::ORIGIN + mins(239)).wait()
}

#[test]
fn a_reload_takes_up_a_library_that_was_added_or_overwritten() -> Result<()> {
    let site = Site::with(&[])?;
    let pair = served(&site, "exact")?;
    let ask = |query: &str| pair.transom.client.ask(&at_the_end(query));
    let install = |library: &str| {
        fs::copy(BUILT.join(file_name(library)), site.file("changing"))?;
        harness::send(pair.transom.admin.request(http::Method::POST, "/-/reload"))?.ok()
    };
    let distinct = || ask("distinct_over_time(m[1h])")?.by(Route::Panes)?.answer()?.single();
    assert_eq!(distinct()?, 60.0);
    install("namesake")?;
    assert_eq!(distinct()?, 42.0);
    install("custom_operator")?;
    assert_eq!((distinct()?, ask("spread_over_time(m[1h])")?.answer()?.single()?), (60.0, 59.0));
    install("namesake")?;
    assert_eq!((distinct()?, ask("spread_over_time(m[1h])")?.status.as_u16()), (42.0, 400));
    Ok(())
}

#[test]
fn the_binary_plans_with_the_examples_and_answers_through_them() -> Result<()> {
    let site = Site::with(&["custom_family", "custom_operator"])?;
    let pair = served(&site, "float-histogram")?;
    let median = pair.transom.client.ask(&at_the_end("quantile_over_time(0.5, m[4h])"))?.by(Route::Panes)?;
    assert!(median.accuracy().is_some_and(|label| label.starts_with("float-histogram;")), "{:?}", median.headers);
    assert!((median.answer()?.single()? / 120.5 - 1.0).abs() <= 0.05);
    let spread = pair.transom.client.ask(&at_the_end("spread_over_time(m[1h]) * 2"))?.by(Route::Panes)?;
    let judge = at_the_end("(max_over_time(m[1h]) - min_over_time(m[1h])) * 2");
    assert_eq!(spread.answer()?.single()?, pair.store.client.ask(&judge)?.answer()?.single()?);
    Ok(())
}

#[test]
fn the_binary_forwards_the_query_of_a_family_that_panics_and_reports_it() -> Result<()> {
    let site = Site::with(&["faulty"])?;
    let pair = served(&site, "faulty")?;
    let ask = at_the_end("quantile_over_time(0.5, one[4h])");
    pair.check_forwarded(&ask, "plugin-fault")?;
    assert!(pair.transom.process.log().contains("as planned"), "{}", pair.transom.process.log());
    pair.check_forwarded(&ask, "plugin-fault")?;
    pair.check(&at_the_end("max_over_time(one[4h])"), Route::Panes)?;
    Ok(())
}

#[test]
fn a_key_set_supplies_the_keys_for_a_sketch_that_keeps_none() -> Result<()> {
    let (site, store) = (Site::with(&["keyless"])?, harness::ClickHouse::start()?);
    store.run(
        "CREATE TABLE t ENGINE = MergeTree ORDER BY time AS \
         SELECT toDateTime(1710028800 + number) AS time, toString(toUInt32(sqrt(number))) AS k FROM numbers(9000)",
    )?;
    let top = |k| {
        format!(
            "SELECT k, count() AS n FROM t WHERE time BETWEEN 1710028811 AND 1710037000 GROUP BY k ORDER BY n DESC, k LIMIT {k}"
        )
    };
    let config = Config::new(env!("CARGO_BIN_EXE_transom")).in_front_of_clickhouse();
    let transom = config
        .top(&format!("plugin_dirs = [{:?}]", site.plugins()))
        .table("[[accuracy]]\ntable = 't'\nepsilon = 0.05\ndelta = 0.01")
        .table(&format!("[[query]]\nsql = '{}'\nfamily = 'keyless'", top(3)))
        .start(store.client.url())?;
    // Only the first is declared. The second finds its sketch resident.
    for query in [top(3), top(40)] {
        let reply = harness::Sql::new(&query).wait().to(&transom.client)?.by(Route::Panes)?;
        ensure!(reply.accuracy().is_some_and(|label| label.starts_with("keyless")), "{:?}", reply.accuracy());
        assert_eq!(reply.text(), store.run(&query)?);
    }
    Ok(())
}
