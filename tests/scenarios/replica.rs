//! Runs the `replica` program behind a proxy of its own, and reads its log.

use crate::support::{config_map, labelled};
use k8s_openapi::jiff::Timestamp;
use operator_core::{Operator, testing::Harness};
use operator_tests::proxy::Proxy;
use serde_json::{Value, json};
use std::{
    fs::File,
    process::{Child, Command, ExitStatus, Stdio},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// Dropping it kills the process.
pub(crate) struct Replica {
    pub(crate) proxy: Proxy,
    process: Child,
    folder: TempDir,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timing {
    Default,
    Brisk,
}

/// A namespace, with no operator in it.
pub(crate) async fn cluster() -> Harness {
    Harness::prepare(Operator::new("replica.example.com").only([])).await
}

/// Creates a ConfigMap for the program's handlers of this mode.
pub(crate) async fn give_work(test: &Harness, mode: &str) {
    test.apply(&labelled(config_map(mode, json!({})), json!({"mode": mode}))).await;
}

impl Replica {
    pub(crate) async fn start(test: &Harness, timing: Timing, flags: &[&str]) -> Self {
        Self::start_behind(Proxy::start(test.config()).await, timing, &[&["-n", test.namespace()], flags].concat())
    }

    pub(crate) fn start_behind(proxy: Proxy, timing: Timing, flags: &[&str]) -> Self {
        Self::spawn(proxy, timing, None, &[&["run"], flags].concat())
    }

    /// With the handlers of `shared.rs`.
    pub(crate) async fn start_shared(test: &Harness, timing: Timing, flags: &[&str]) -> Self {
        let arguments = [&["run", "-n", test.namespace()], flags].concat();
        Self::spawn(Proxy::start(test.config()).await, timing, Some("by flag"), &arguments)
    }

    /// Runs a command of a build that is always sharded, and returns its output.
    pub(crate) async fn shared_command(test: &Harness, arguments: &[&str]) -> String {
        let mut command = Self::spawn(Proxy::start(test.config()).await, Timing::Default, Some("always"), arguments);
        command.exit(test).await;
        std::fs::read_to_string(command.folder.path().join("output")).unwrap()
    }

    fn spawn(proxy: Proxy, timing: Timing, shared: Option<&str>, arguments: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let kubeconfig = folder.path().join("kubeconfig");
        proxy.write_kubeconfig(&kubeconfig);
        let process = Command::new(env!("CARGO_BIN_EXE_replica"))
            .args(arguments)
            .args(["--log-format", "json"])
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .envs((timing == Timing::Brisk).then_some(("BRISK", "1")))
            .envs(shared.map(|how| ("SHARED", how)))
            .stdin(Stdio::piped())
            .stdout(File::create(folder.path().join("output")).unwrap())
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        Self { proxy, process, folder }
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// The log's entries whose message or note starts with `text`.
    pub(crate) fn entries(&self, text: &str) -> Vec<Value> {
        let says = |entry: &Value| {
            ["message", "note"].iter().any(|key| entry[key].as_str().is_some_and(|said| said.starts_with(text)))
        };
        self.log()
            .lines()
            .filter(|line| line.contains(text))
            .filter_map(|line| serde_json::from_str(line).ok())
            .filter(says)
            .collect()
    }

    pub(crate) fn times(&self, text: &str) -> Vec<Timestamp> {
        self.entries(text).iter().map(|entry| entry["timestamp"].as_str().unwrap().parse().unwrap()).collect()
    }

    pub(crate) fn count(&self, text: &str) -> usize {
        self.entries(text).len()
    }

    /// Returns when it was first logged.
    pub(crate) async fn wait_for(&self, test: &Harness, text: &str) -> Timestamp {
        test.wait_until(&format!("a replica logs {text:?}"), async || self.count(text) > 0).await;
        self.times(text)[0]
    }

    pub(crate) fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }

    pub(crate) async fn exit(&mut self, test: &Harness) -> ExitStatus {
        test.wait_until("a replica exits", async || self.process.try_wait().unwrap().is_some()).await;
        self.process.wait().unwrap()
    }

    pub(crate) async fn address(&self, test: &Harness) -> String {
        self.wait_for(test, "serving").await;
        self.entries("serving")[0]["address"].as_str().unwrap().to_owned()
    }

    pub(crate) async fn get(&self, test: &Harness, path: &str) -> (u16, String) {
        exchange(&self.address(test).await, &format!("GET {path} HTTP/1.1\r\nHost: replica\r\n\r\n")).await
    }

    /// Waits until a route answers with `code` and a body that holds `text`, and returns that.
    pub(crate) async fn wait_for_reply(&self, test: &Harness, path: &str, code: u16, text: &str) -> String {
        let mut reply = (0, String::new());
        let has_come = async || {
            reply = self.get(test, path).await;
            reply.0 == code && reply.1.contains(text)
        };
        test.wait_until(&format!("{path} answers {code} with {text:?}"), has_come).await;
        reply.1
    }
}

/// Sends a raw request, and returns the reply's code and body.
pub(crate) async fn exchange(address: &str, request: &str) -> (u16, String) {
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut reply).await.unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> =
                log.lines().filter(|line| !line.contains(r#""note":"busy"#) && !line.contains(r#""of":"#)).collect();
            eprintln!("The log of replica {}:\n{}\n", self.process.id(), lines.join("\n"));
        }
    }
}
