//! Finds each store's program: on `PATH`, or else unpacked from this machine's Debian mirror into the user's cache.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Prometheus3,
    Prometheus2,
    VictoriaMetrics,
}

/// Where a store comes from. The Debian package and the program in it have the same name.
struct Package {
    name: &'static str,
    suite: &'static str,
    /// What `--version` prints if it is the right major version.
    version: &'static str,
}

impl Kind {
    pub const ALL: [Kind; 3] = [Kind::Prometheus3, Kind::Prometheus2, Kind::VictoriaMetrics];

    fn package(self) -> Package {
        match self {
            Kind::Prometheus3 => Package { name: "prometheus", suite: "forky", version: "prometheus, version 3." },
            Kind::Prometheus2 => Package { name: "prometheus", suite: "trixie", version: "prometheus, version 2." },
            Kind::VictoriaMetrics => Package { name: "victoria-metrics", suite: "forky", version: "" },
        }
    }

    /// The path of this store's program, which is fetched first if need be.
    pub fn program(self) -> Result<PathBuf> {
        self.package().program(self)
    }
}

/// The path of Prometheus's checker, which is fetched first if need be.
pub fn promtool() -> Result<PathBuf> {
    Package { name: "promtool", suite: "forky", version: "promtool, version 3." }.program("promtool 3")
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Kind::Prometheus3 => "Prometheus 3",
            Kind::Prometheus2 => "Prometheus 2",
            Kind::VictoriaMetrics => "VictoriaMetrics",
        })
    }
}

impl Package {
    fn program(&self, title: impl fmt::Display) -> Result<PathBuf> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut installed = std::env::split_paths(&path).map(|folder| folder.join(self.name));
        if let Some(program) = installed.find(|program| self.verify(program).is_ok()) {
            return Ok(program);
        }
        self.cached().with_context(|| {
            format!(
                "{title} is not on PATH and could not be fetched from a Debian mirror: \
                 install it, and put the folder that holds `{}` on PATH",
                self.name
            )
        })
    }

    fn verify(&self, program: &Path) -> Result<()> {
        let printed = output_of(Command::new(program).arg("--version"))?;
        ensure!(printed.contains(self.version), "{} is another version: {printed}", program.display());
        Ok(())
    }

    fn cached(&self) -> Result<PathBuf> {
        let cache = dirs::cache_dir().context("this user has no cache directory")?;
        let root = cached(&cache, &format!("{}-{}", self.name, self.suite), |scratch| {
            let source = format!("deb [signed-by={KEYRING}] {} {} main\n", mirror()?, self.suite);
            fs::write(scratch.join("sources.list"), source)?;
            let options = [
                &*format!("Dir::Etc::SourceList={}/sources.list", scratch.display()),
                "Dir::Etc::SourceParts=-",
                // Without this, apt prefers an installed package of the same name and cannot download it.
                "Dir::State::Status=/dev/null",
            ];
            let root = unpack(scratch, &options, &["download", self.name])?;
            self.verify(&root.join("usr/bin").join(self.name)).map(|()| root)
        })?;
        Ok(root.join("usr/bin").join(self.name))
    }
}

/// The folder that `fetch` fills once, given a scratch folder.
pub(crate) fn cached(cache: &Path, name: &str, fetch: impl FnOnce(&Path) -> Result<PathBuf>) -> Result<PathBuf> {
    let cache = cache.join("transom-stores");
    let root = cache.join(name);
    fs::create_dir_all(&cache)?;
    // Tests run in many threads and processes. One fetches while the others wait.
    let lock = File::create(root.with_extension("lock"))?;
    lock.lock()?;
    if !root.exists() {
        eprintln!("Fetching {name} into {}", root.display());
        let scratch = tempfile::tempdir_in(&cache)?;
        fs::rename(fetch(scratch.path())?, &root)?;
    }
    Ok(root)
}

/// Has apt download packages with private lists, so that it checks the signatures but installs nothing and needs no
/// privileges. Returns the folder that they are unpacked into.
pub(crate) fn unpack(scratch: &Path, options: &[&str], download: &[&str]) -> Result<PathBuf> {
    fs::create_dir_all(scratch.join("lists/partial"))?;
    fs::create_dir_all(scratch.join("partial"))?;
    let folder = scratch.display();
    let usual = [
        &*format!("Dir::State::Lists={folder}/lists"),
        &format!("Dir::Cache={folder}"),
        &format!("Dir::Cache::Archives={folder}"),
        "Debug::NoLocking=true",
        "APT::Update::Error-Mode=any",
        "Acquire::Languages=none",
        "Acquire::Retries=3",
    ];
    for action in [&["update"][..], download] {
        let options = usual.iter().chain(options).flat_map(|option| ["-o", option]);
        output_of(Command::new("apt-get").current_dir(scratch).args(options).args(action))?;
    }
    let (files, root) = (fs::read_dir(scratch)?.flatten().map(|entry| entry.path()), scratch.join("root"));
    for archive in files.filter(|file| file.extension() == Some("deb".as_ref())) {
        output_of(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(&root))?;
    }
    ensure!(root.exists(), "apt left no package");
    Ok(root)
}

/// The Debian mirror in this machine's apt sources. It is found even if apt has never downloaded a list.
fn mirror() -> Result<String> {
    let format = "$(COMPONENT) $(REPO_URI)";
    let targets = output_of(Command::new("apt-get").args(["indextargets", "--no-release-info", "--format", format]))?;
    let mut repositories = targets.lines().filter_map(|line| line.strip_prefix("main "));
    let mirror = repositories.find(|uri| uri.ends_with("/debian/") || uri.ends_with("/debian.list/"));
    Ok(mirror.context("apt's sources name no Debian mirror")?.to_owned())
}

/// Runs a command that must succeed, and returns all that it printed.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{command:?} failed:\n{printed}");
    Ok(printed)
}
