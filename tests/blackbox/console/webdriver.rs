//! Headless Chromium, over the W3C WebDriver protocol.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use switchyard_conformance::{Client, Message};
use switchyard_testkit::process::{Installation, Process};

pub(super) const TAB: &str = "\u{e004}";
pub(super) const ENTER: &str = "\u{e007}";
pub(super) const ESCAPE: &str = "\u{e00c}";
pub(super) const ARROW_DOWN: &str = "\u{e015}";

/// The member under which the protocol names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

const FLAGS: [&str; 13] = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--force-prefers-reduced-motion",
    "--hide-scrollbars",
    // The browser ends when the pipe closes, so it never outlives a killed driver.
    "--remote-debugging-pipe",
    // The rest keep it on loopback.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
];

pub(super) struct Browser {
    client: Client,
    session_url: String,
    _driver: Process,
}

impl Browser {
    pub(super) async fn start(site: &Installation) -> Result<Self> {
        let home = site.folder().join("browser");
        std::fs::create_dir(&home)?;
        let mut command = Command::new("chromedriver");
        command.arg("--port=0");
        // Nothing of the user's desktop is read or changed.
        for folder in ["HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "TMPDIR"] {
            command.env(folder, &home);
        }
        for bus in ["DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"] {
            command.env(bus, "disabled:");
        }
        let mut driver = site.spawn(command).context("scripts/test fetches chromedriver")?;
        let port = driver.wait_line("started successfully on port ").await?;
        let sessions = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));

        // Chromium refuses to start as root with its sandbox on.
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let flags: Vec<_> = FLAGS.into_iter().chain(as_root).collect();
        let wanted = json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": { "args": flags },
            "goog:loggingPrefs": { "browser": "ALL" },
        }}});
        let client = Client::http1();
        let session = call(&client, &sessions, wanted).await.context("starting Chromium")?;
        let id = session["sessionId"].as_str().context("a session without an id")?;
        Ok(Self { client, session_url: format!("{sessions}/{id}"), _driver: driver })
    }

    pub(super) async fn quit(self) -> Result<()> {
        let answer = self.client.request(Method::DELETE, &self.session_url, Message::default());
        answer.await?.expect_success().map(drop)
    }

    pub(super) async fn go_to(&self, url: &str) -> Result<()> {
        self.command("url", json!({ "url": url })).await.map(drop)
    }

    pub(super) async fn reload(&self) -> Result<()> {
        self.command("refresh", json!({})).await.map(drop)
    }

    /// Runs the body of a function in the page, with `args` as its `arguments`.
    pub(super) async fn evaluate(&self, script: &str, args: Value) -> Result<Value> {
        self.command("execute/sync", json!({ "script": script, "args": args })).await
    }

    /// Clicks with the mouse, which fails on what is hidden or covered.
    pub(super) async fn click(&self, selector: &str) -> Result<()> {
        let query = json!({ "using": "css selector", "value": selector });
        let found = self.command("element", query).await?;
        let id = found[ELEMENT].as_str().context("an element without an id")?;
        // The driver takes what lies under a sticky header to be in view, and would not scroll.
        self.evaluate("arguments[0].scrollIntoView({ block: 'center' })", json!([found])).await?;
        self.command(&format!("element/{id}/click"), json!({})).await.map(drop)
    }

    /// Presses each key in turn, wherever the focus is.
    pub(super) async fn press(&self, keys: &str) -> Result<()> {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.command("actions", json!({ "actions": [keyboard] })).await.map(drop)
    }

    pub(super) async fn resize(&self, width: u32, height: u32) -> Result<()> {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.emulate("setDeviceMetricsOverride", size).await
    }

    /// Acts as a system that is set to `light` or `dark`.
    pub(super) async fn prefer_scheme(&self, scheme: &str) -> Result<()> {
        let feature = json!({ "name": "prefers-color-scheme", "value": scheme });
        self.emulate("setEmulatedMedia", json!({ "features": [feature] })).await
    }

    /// The viewport as a PNG.
    pub(super) async fn screenshot(&self) -> Result<Vec<u8>> {
        let answer = self.client.get(&format!("{}/screenshot", self.session_url)).await?;
        let answer = answer.expect_success()?.json();
        Ok(BASE64_STANDARD.decode(answer["value"].as_str().context("no picture")?)?)
    }

    /// Uncaught exceptions and breaches of the content security policy since the last call.
    pub(super) async fn script_errors(&self) -> Result<Vec<String>> {
        let log = self.command("se/log", json!({ "type": "browser" })).await?;
        // The network's entries are the refusals that tests provoke.
        let is_error = |entry: &&Value| entry["level"] == "SEVERE" && entry["source"] != "network";
        let errors = log.as_array().context("no log")?.iter().filter(is_error);
        Ok(errors.map(|entry| entry["message"].to_string()).collect())
    }

    async fn emulate(&self, method: &str, params: Value) -> Result<()> {
        let request = json!({ "cmd": format!("Emulation.{method}"), "params": params });
        self.command("goog/cdp/execute", request).await.map(drop)
    }

    async fn command(&self, path: &str, body: Value) -> Result<Value> {
        call(&self.client, &format!("{}/{path}", self.session_url), body).await
    }
}

async fn call(client: &Client, url: &str, body: Value) -> Result<Value> {
    let request = Message::default().with_body("application/json", body.to_string());
    let answer = client.post(url, request).await?;
    let value = answer.json()["value"].take();
    ensure!(answer.status == 200, "{body} failed: {}", value["message"]);
    Ok(value)
}
