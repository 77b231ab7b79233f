//! The console as its user meets it. Its parts go by their `data-test` names.

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use switchyard_conformance::{ensure_eq, eventually};
use switchyard_testkit::process::{Installation, Node};

use super::webdriver::{Browser, TAB};

/// More than any page has controls.
const MOST_TABS: usize = 100;

pub(super) struct Page {
    pub(super) browser: Browser,
}

impl Page {
    pub(super) async fn start(site: &Installation) -> Result<Self> {
        let browser = Browser::start(site).await?;
        browser.resize(1280, 800).await?;
        Ok(Self { browser })
    }

    /// Ends the browser. A failure also tells what the page showed; any script error is one.
    pub(super) async fn finish(self, outcome: Result<()>) -> Result<()> {
        let shown = self.browser.evaluate("return document.body.innerText", json!([])).await;
        let errors = self.browser.script_errors().await;
        let ended = self.browser.quit().await;
        outcome
            .map_err(|error| anyhow!("{error:#}\nthe page: {shown:?}\nits errors: {errors:?}"))?;
        ensure_eq!(errors?, [""; 0], "errors in the page");
        ended
    }

    /// Goes to another page, and waits until the last is gone. `route` is what follows `#/`.
    pub(super) async fn open(&self, node: &Node, route: &str) -> Result<()> {
        self.value("document.querySelector('main > *')?.classList.add('outgoing')").await?;
        self.browser.go_to(&format!("{}/#/{route}", node.target().url)).await?;
        eventually("the page to change", async || {
            ensure_eq!(
                self.value("document.querySelector('main > .outgoing')").await?,
                Value::Null
            );
            Ok(())
        })
        .await
    }

    /// Evaluates an expression over `it` for each visible part of this name.
    pub(super) async fn each(&self, name: &str, expression: &str) -> Result<Vec<String>> {
        let script = format!(
            "return [...document.querySelectorAll(arguments[0])]
                .filter(it => it.checkVisibility()).map(it => String({expression}))"
        );
        Ok(serde_json::from_value(self.browser.evaluate(&script, json!([part(name)])).await?)?)
    }

    pub(super) async fn value(&self, expression: &str) -> Result<Value> {
        self.browser.evaluate(&format!("return {expression}"), json!([])).await
    }

    /// Waits until [`Self::each`] gives exactly these values.
    pub(super) async fn wait_each(
        &self,
        name: &str,
        expression: &str,
        wanted: &[&str],
    ) -> Result<()> {
        eventually(&format!("{expression} of each {name}"), async || {
            ensure_eq!(self.each(name, expression).await?, wanted);
            Ok(())
        })
        .await
    }

    pub(super) async fn wait_count(&self, name: &str, count: usize) -> Result<()> {
        self.wait_each(name, "true", &vec!["true"; count]).await
    }

    /// Waits until some visible part of this name has `text` in it.
    pub(super) async fn wait_text(&self, name: &str, text: &str) -> Result<()> {
        eventually(&format!("{name} to show {text:?}"), async || {
            let texts = self.each(name, "it.textContent").await?;
            ensure!(texts.iter().any(|found| found.contains(text)), "it shows {texts:?}");
            Ok(())
        })
        .await
    }

    /// Waits until the first Trigger of the flow is this one, and is marked as in trouble.
    pub(super) async fn wait_worst(&self, trigger: &str) -> Result<()> {
        eventually("the failing Trigger to come first", async || {
            let troubled = "/warn|bad/.test(it.dataset.tone) && it.dataset.name";
            let rows = self.each("trigger", troubled).await?;
            ensure_eq!(rows.first().map(String::as_str), Some(trigger));
            Ok(())
        })
        .await
    }

    /// Clicks the first part of this name once it is enabled. A row is opened by its summary.
    pub(super) async fn click(&self, name: &str) -> Result<()> {
        let selector = format!("{0}:not(:disabled, details), {0} > summary", part(name));
        eventually(&format!("a click on {name}"), async || self.browser.click(&selector).await)
            .await
    }

    /// Types over what a field holds.
    pub(super) async fn fill(&self, name: &str, text: &str) -> Result<()> {
        self.click(name).await?;
        self.value("document.activeElement.select()").await?;
        self.browser.press(text).await
    }

    /// Waits until a control is enabled, and reaches it with the Tab key alone.
    pub(super) async fn tab_to(&self, name: &str) -> Result<()> {
        self.wait_each(name, "it.disabled", &["false"]).await?;
        for _ in 0..MOST_TABS {
            if self.value("document.activeElement.dataset.test").await? == name {
                return Ok(());
            }
            self.browser.press(TAB).await?;
        }
        bail!("the Tab key does not reach {name}")
    }
}

fn part(name: &str) -> String {
    format!("[data-test={name}]")
}
