//! Runs the chaos operator as a kubelet would, in a process that cannot outlive the test.

use super::{PATIENCE, Tally};
use operator_tests::proxy::Proxy;
use serde_json::Value;
use std::{
    fs::{self, File},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

const PROGRAM: &str = env!("CARGO_BIN_EXE_chaos-operator");
/// Becomes the program, and leaves a watcher that kills its process group when stdin closes.
const TETHER: &str = r#"exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-"#;
const ARGUMENTS: &str =
    "run --standalone --request-timeout 3s --watch-timeout 3s --first-backoff 100ms --longest-backoff 2s";

pub(super) fn crds() -> Vec<Value> {
    let printed = Command::new(PROGRAM).arg("crd").env_clear().output().unwrap();
    assert!(printed.status.success(), "{printed:?}");
    serde_saphyr::from_multiple(str::from_utf8(&printed.stdout).unwrap()).unwrap()
}

pub(super) struct Supervisor {
    child: Child,
    folder: TempDir,
    tally: Tally,
}

fn spawn(folder: &Path) -> Child {
    Command::new("/bin/sh")
        .args(["-c", TETHER, "sh", PROGRAM])
        .args(ARGUMENTS.split(' '))
        .env("KUBECONFIG", folder.join("kubeconfig"))
        .env("CHAOS_JOURNAL", folder.join("journal"))
        .env_remove("RUST_LOG")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(File::options().create(true).append(true).open(folder.join("log")).unwrap())
        .spawn()
        .unwrap()
}

impl Supervisor {
    pub(super) fn start(proxy: &Proxy, tally: &Tally) -> Self {
        let folder = TempDir::new().unwrap();
        proxy.write_kubeconfig(&folder.path().join("kubeconfig"));
        File::create(folder.path().join("journal")).unwrap();
        Self { child: spawn(folder.path()), folder, tally: tally.clone() }
    }

    pub(super) fn kill_and_start(&mut self) {
        self.child.kill().unwrap();
        assert_eq!(self.child.wait().unwrap().signal(), Some(9), "the operator had ended by itself");
        self.tally.add("fault: SIGKILL", 1);
        self.child = spawn(self.folder.path());
    }

    /// The only excuse for ending is that the very first request got no answer.
    pub(super) fn keep_running(&mut self) {
        if let Some(status) = self.child.try_wait().unwrap() {
            let log = self.log();
            assert!(log.lines().last().is_some_and(|line| line.contains("cannot reach the cluster")), "{status}");
            self.tally.add("starts that found no cluster", 1);
            self.child = spawn(self.folder.path());
        }
    }

    /// Waits until the journal has grown by this many lines.
    pub(super) async fn wait_for_work(&mut self, lines: u64) {
        let (mut count, mut grew) = (self.journal().lines().count(), Instant::now());
        let goal = count + lines as usize;
        while count < goal {
            assert!(grew.elapsed() < PATIENCE, "the operator has stopped working");
            sleep(Duration::from_millis(50)).await;
            self.keep_running();
            let now = self.journal().lines().count();
            if now > count {
                (count, grew) = (now, Instant::now());
            }
        }
    }

    /// Less a line that is still being written.
    pub(super) fn journal(&self) -> String {
        let mut text = fs::read_to_string(self.folder.path().join("journal")).unwrap();
        text.truncate(text.rfind('\n').map_or(0, |at| at + 1));
        text
    }

    pub(super) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap()).into_owned()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("The operator's log and journal are kept in {}", self.folder.path().display());
        }
    }
}
