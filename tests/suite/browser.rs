//! Drives headless Chromium. It needs `chromedriver` on `PATH`.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use base64::Engine;
use serde_json::{Value, json};

use crate::common::*;

pub struct Browser {
    driver: Child,
    session: String,
    profile: tempfile::TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let mut command = Command::new("chromedriver");
        let mut driver = command
            .arg("--port=0")
            .process_group(0)
            .stdout(Stdio::piped())
            .spawn()
            .expect("`chromedriver` on PATH");
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines
            .find_map(|line| {
                Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
            })
            .unwrap();
        let mut browser = Self {
            driver,
            session: format!("http://127.0.0.1:{port}/session"),
            profile: tempfile::tempdir().unwrap(),
        };

        let profile = format!("--user-data-dir={}", browser.profile.path().display());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--window-size=1080,1130",
            &profile,
        ];
        // Chromium's sandbox refuses to run as root.
        args.extend((browser.profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let session = browser
            .post(
                "",
                json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": args } } } }),
            )
            .await;
        browser.session = format!("{}/{}", browser.session, session["sessionId"].as_str().unwrap());
        browser
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        let mut reply: Value = http()
            .post(format!("{}{path}", self.session))
            .json(&body)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        assert!(reply["value"]["error"].is_null(), "{path}: {reply}");
        reply["value"].take()
    }

    pub async fn act(&self, xpath: &str, action: &str, body: Value) {
        let found = self.post("/element", json!({ "using": "xpath", "value": xpath })).await;
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/{action}"), body).await;
    }

    pub async fn click(&self, label: &str) {
        self.act(
            &format!("//*[self::button or self::option][normalize-space()='{label}']"),
            "click",
            json!({}),
        )
        .await;
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    pub async fn run(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({ "script": script, "args": [] })).await
    }

    /// Types into the field with this id, in place of what it holds.
    pub async fn fill(&self, id: &str, text: &str) {
        let field = format!("//input[@id='{id}']");
        self.act(&field, "clear", json!({})).await;
        self.act(&field, "value", json!({ "text": text })).await;
    }

    pub async fn save_picture(&self, path: &str) {
        let reply = http().get(format!("{}/screenshot", self.session)).send().await.unwrap();
        let picture = reply.json::<Value>().await.unwrap()["value"].take();
        std::fs::write(
            path,
            base64::engine::general_purpose::STANDARD.decode(picture.as_str().unwrap()).unwrap(),
        )
        .unwrap();
    }

    /// Waits until the elements that match `selector` hold `expected`.
    pub async fn expect(&self, selector: &str, expected: &[impl Serialize]) {
        let script =
            "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)";
        let started = Instant::now();
        loop {
            let texts = self.post("/execute/sync", json!({ "script": script, "args": [selector] })).await;
            if texts == json!(expected) {
                return;
            }
            assert!(
                started.elapsed() < Duration::from_secs(30),
                "{selector} holds {texts}, not {}",
                json!(expected)
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = Command::new("sh").args(["-c", &format!("kill -9 -{}", self.driver.id())]).status();
        let _ = self.driver.wait();
    }
}
