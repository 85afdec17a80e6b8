//! A headless Chromium, driven by WebDriver. It can reach nothing but loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::programs::{cached, unpack};
use crate::{Client, Process, eventually, free_address, secs, send};

const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // The browser then ends with its driver, however that ends.
    "--remote-debugging-pipe",
];

/// WebDriver's codes for keys that type no text.
pub mod keys {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const CONTROL: &str = "\u{e009}";
    pub const RIGHT: &str = "\u{e014}";
}

/// Chromium, and the command that runs its driver: both on `PATH`, or else unpacked from this machine's apt sources.
pub fn chromium() -> Result<(PathBuf, Command)> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let find = |name: &str| std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    if let Some((browser, driver)) = find("chromium").zip(find("chromedriver")) {
        return Ok((browser, Command::new(driver)));
    }
    let packages = ["chromium", "chromium-common", "chromium-driver"];
    let download = [&["install", "--download-only", "--reinstall", "--yes", "--no-install-recommends"][..], &packages];
    let cache = dirs::cache_dir().context("this user has no cache directory")?;
    let root = cached(&cache, "chromium", |into| unpack(into, &[], &download.concat()))
        .context("`chromium` and `chromedriver` are not on PATH, and apt could not fetch them: install both")?;
    let children = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let libraries = ["usr/lib", "lib"].into_iter().flat_map(|folder| children(&root.join(folder)));
    let libraries = libraries.flat_map(|folder| [folder.join("pulseaudio"), folder]);
    let mut driver = Command::new(root.join("usr/bin/chromedriver"));
    driver.env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
    Ok((root.join("usr/lib/chromium/chromium"), driver))
}

pub struct Browser {
    session: Client,
    _driver: Process,
}

fn call(client: &Client, path: &str, body: &Value) -> Result<Value> {
    let reply =
        send(client.request(Method::POST, path).body(body.to_string()))?.ok().with_context(|| path.to_owned())?;
    Ok(serde_json::from_slice::<Value>(&reply.body)?["value"].take())
}

impl Browser {
    pub fn start() -> Result<Browser> {
        let ((browser, mut command), folder, address) = (chromium()?, tempfile::tempdir()?, free_address()?);
        let profile = format!("--user-data-dir={}", folder.path().join("profile").display());
        // Chromium refuses to run as root inside its sandbox.
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let flags = Vec::from_iter(FLAGS.into_iter().chain([&*profile]).chain(as_root));
        command.arg(format!("--port={}", address.port())).env("HOME", folder.path()).env("TZ", "UTC");
        let client = Client::new(format!("http://{address}"))?;
        let driver = Process::start(command, folder, || client.get("/status")?.ok().map(drop))?;
        let wanted = json!({
            "goog:chromeOptions": { "binary": browser, "args": flags },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let session = call(&client, "/session", &json!({ "capabilities": { "alwaysMatch": wanted } }))?;
        let id = session["sessionId"].as_str().context("the driver opened no session")?;
        Ok(Browser { session: Client::new(format!("http://{address}/session/{id}"))?, _driver: driver })
    }

    pub fn open(&self, url: &str) -> Result<()> {
        call(&self.session, "/url", &json!({ "url": url })).map(drop)
    }

    /// The value of a JavaScript expression, awaited if it is a promise. It finds `argument` as `arguments[0]`.
    pub fn evaluate(&self, expression: &str, argument: impl Into<Value>) -> Result<Value> {
        let script = json!({ "script": format!("return ({expression})"), "args": [argument.into()] });
        call(&self.session, "/execute/sync", &script)
    }

    /// Polls until the first element that matches has all these texts, as the reader sees them.
    pub fn await_text(&self, selector: &str, texts: &[&str]) -> Result<()> {
        eventually(secs(60), || {
            let shown = self.evaluate("document.querySelector(arguments[0])?.innerText ?? ''", selector)?;
            let shown = shown.as_str().unwrap_or_default();
            ensure!(texts.iter().all(|text| shown.contains(text)), "expected {texts:?} in {selector}, got {shown:?}");
            Ok(())
        })
    }

    /// Presses the keys together, at whatever has the focus.
    pub fn press(&self, keys: &[&str]) -> Result<()> {
        let strokes =
            ["keyDown", "keyUp"].map(|kind| keys.iter().map(move |key| json!({ "type": kind, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes.into_iter().flatten()) });
        call(&self.session, "/actions", &json!({ "actions": [keyboard] })).map(drop)
    }

    /// Presses Tab until an element that matches has the focus.
    pub fn tab_to(&self, selector: &str) -> Result<()> {
        for _ in 0..100 {
            if self.evaluate("document.activeElement.matches(arguments[0])", selector)? == true {
                return Ok(());
            }
            self.press(&[keys::TAB])?;
        }
        anyhow::bail!("the keyboard does not reach {selector}")
    }

    /// Sets a form's field, as if the user had.
    pub fn fill(&self, selector: &str, value: &str) -> Result<()> {
        let field = "Object.assign(document.querySelector(arguments[0][0]), { value: arguments[0][1] })";
        self.evaluate(&format!("{field}.dispatchEvent(new Event('change'))"), json!([selector, value])).map(drop)
    }

    /// The window's width in pixels, and `light` or `dark`.
    pub fn emulate(&self, width: u32, scheme: &str) -> Result<()> {
        let size = json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        for (command, params) in [("Emulation.setDeviceMetricsOverride", size), ("Emulation.setEmulatedMedia", media)] {
            call(&self.session, "/goog/cdp/execute", &json!({ "cmd": command, "params": params }))?;
        }
        Ok(())
    }

    /// The console's errors since the last call: exceptions, failed requests and breaches of the page's policy.
    pub fn errors(&self) -> Result<Vec<String>> {
        let entries = call(&self.session, "/se/log", &json!({ "type": "browser" }))?;
        Ok(entries.as_array().into_iter().flatten().map(|entry| entry["message"].to_string()).collect())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Its profile can be removed only once it has ended.
        let _ = send(self.session.request(Method::DELETE, ""));
    }
}
