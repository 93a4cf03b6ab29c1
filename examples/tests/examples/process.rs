//! Running the examples' binaries, as processes that cannot outlive the test.

use crate::world::{World, eventually};
use serde_json::Value;
use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};
use tempfile::TempDir;

pub(crate) const QUICKSTART: &str = env!("CARGO_BIN_EXE_quickstart");
pub(crate) const DATABASE: &str = env!("CARGO_BIN_EXE_database");
pub(crate) const ACCESS: &str = env!("CARGO_BIN_EXE_access");
pub(crate) const STEPS: &str = env!("CARGO_BIN_EXE_steps");
pub(crate) const SELF_HEALING: &str = env!("CARGO_BIN_EXE_self-healing");
pub(crate) const LIVE_STATUS: &str = env!("CARGO_BIN_EXE_live-status");
pub(crate) const ONE_RESULT: &str = env!("CARGO_BIN_EXE_one-result");
pub(crate) const JOB_WATCHER: &str = env!("CARGO_BIN_EXE_job-watcher");

pub(crate) const TIMERS: &str = env!("CARGO_BIN_EXE_timers");
pub(crate) const INDEXES: &str = env!("CARGO_BIN_EXE_indexes");
pub(crate) const ANY_KIND: &str = env!("CARGO_BIN_EXE_any-kind");
pub(crate) const EMBEDDED: &str = env!("CARGO_BIN_EXE_embedded");
pub(crate) const FROM_KOPF: &str = env!("CARGO_BIN_EXE_from-kopf");
pub(crate) const WEBHOOKS: &str = env!("CARGO_BIN_EXE_webhooks");

/// With these flags no retry comes within a test's lifetime, so whatever happens was caused by a watch.
pub(crate) const NO_RETRIES: &[&str] = &["--first-backoff", "1h", "--longest-backoff", "1h"];

/// Becomes the program, and leaves a watcher that kills its process group when stdin closes, as it does however the
/// test ends.
const TETHER: &str = r#"exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-"#;

/// How a test departs from the usual start.
#[derive(Clone, Copy, Default)]
pub(crate) struct Launch<'a> {
    pub(crate) flags: &'a [&'a str],
    /// The test installs the CRDs itself, or leaves them out.
    pub(crate) without_crds: bool,
    /// Only for a test with a control plane of its own.
    pub(crate) cluster_wide: bool,
    /// Most tests do without, so that a killed operator has a successor at once.
    pub(crate) with_lease: bool,
}

/// The one place that decides how an example's operator is started: with only the rights that its `rbac` prints.
pub(crate) async fn launch(world: &World, example: &str, launch: Launch<'_>) -> Process {
    if !launch.without_crds {
        world.plane().install_crds(&crds(example).await).await.unwrap();
    }
    let scope: &[&str] = if launch.cluster_wide { &[] } else { &["-n", &world.namespace] };
    let kubeconfig = world.confine(example, scope).await;
    let lease: &[&str] = if launch.with_lease { &[] } else { &["--standalone"] };
    let operator = Process::spawn(example, &[&["run"], lease, scope, launch.flags].concat(), Some(&kubeconfig));
    operator.wait_for_log("started").await;
    operator
}

pub(crate) async fn start(world: &World, example: &str, flags: &[&str]) -> Process {
    launch(world, example, Launch { flags, ..Launch::default() }).await
}

/// What the example's `crd` command prints.
pub(crate) async fn crds(example: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&offline(example, &["crd"]).await.success()).unwrap()
}

/// Runs a command that is given no cluster.
pub(crate) async fn offline(example: &str, arguments: &[&str]) -> Ended {
    Process::spawn(example, arguments, None).end().await
}

/// Killed when dropped. If the test has failed, it then shows what it wrote.
pub(crate) struct Process {
    child: Child,
    folder: TempDir,
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) output: String,
    pub(crate) log: String,
}

impl Process {
    /// Without `kubeconfig` the program is pointed at a missing file, so that it never finds the machine's own.
    pub(crate) fn spawn(program: impl AsRef<Path>, arguments: &[&str], kubeconfig: Option<&Path>) -> Self {
        Self::spawn_with(program, arguments, kubeconfig, &[])
    }

    /// The same, with more variables. Those of the machine's own proxy are left out.
    pub(crate) fn spawn_with(
        program: impl AsRef<Path>,
        arguments: &[&str],
        kubeconfig: Option<&Path>,
        variables: &[(&str, &str)],
    ) -> Self {
        let folder = TempDir::new().unwrap();
        let child = Command::new("/bin/sh")
            .args(["-c", TETHER, "sh"])
            .arg(program.as_ref())
            .args(arguments)
            .env("KUBECONFIG", kubeconfig.unwrap_or(&folder.path().join("missing")))
            .env("KUBECACHEDIR", folder.path())
            .env_remove("KUBERNETES_SERVICE_HOST")
            .env_remove("RUST_LOG")
            .envs(
                ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"]
                    .map(|name| (name, "")),
            )
            .envs(variables.iter().copied())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(File::create(folder.path().join("output")).unwrap())
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        Self { child, folder }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn output(&self) -> String {
        self.read("output")
    }

    pub(crate) fn log(&self) -> String {
        self.read("log")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap_or_default()).into_owned()
    }

    pub(crate) async fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), async || self.log().contains(text).then_some(())).await;
    }

    /// Waits until it ends by itself.
    pub(crate) async fn end(mut self) -> Ended {
        let status = eventually("the process ends", async || self.child.try_wait().unwrap()).await;
        Ended { code: status.code(), output: self.output(), log: self.log() }
    }

    /// Sends SIGTERM, expects a clean exit, and returns the whole log.
    pub(crate) async fn stop(self) -> String {
        terminate(self.id());
        let ended = self.end().await;
        assert_eq!(ended.code, Some(0), "{ended:#?}");
        ended.log
    }

    /// Sends SIGKILL, to this process alone.
    pub(crate) async fn kill(mut self) -> Ended {
        self.child.kill().unwrap();
        self.end().await
    }
}

pub(crate) fn terminate(id: u32) {
    assert!(Command::new("/bin/sh").args(["-c", &format!("kill -TERM {id}")]).status().unwrap().success());
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- output\n{}--- log\n{}", self.output(), self.log());
        }
    }
}

impl Ended {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub(crate) fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.output
    }

    /// The message of a command that must have failed with exactly one.
    #[track_caller]
    pub(crate) fn error(self) -> String {
        let messages = lines(&self.log, &["error: "]);
        assert!(self.code == Some(1) && messages == 1 && !self.log.contains("panicked"), "{self:#?}");
        self.log
    }
}

/// How many lines have all of `parts`.
pub(crate) fn lines(text: &str, parts: &[&str]) -> usize {
    text.lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
}

#[track_caller]
pub(crate) fn assert_line(text: &str, parts: &[&str]) {
    assert_eq!(lines(text, parts), 1, "expected one line with {parts:?} in:\n{text}");
}
