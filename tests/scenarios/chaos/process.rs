//! Runs the chaos operator as a kubelet would, in a process that cannot outlive the test.

use super::{PATIENCE, Tally};
use operator_tests::proxy::Proxy;
use serde_json::Value;
use std::{
    fs::{self, File},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

const PROGRAM: &str = env!("CARGO_BIN_EXE_chaos-operator");
/// Becomes the program, and leaves a watcher that kills its process group when stdin closes.
const TETHER: &str = r#"exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-"#;
const ARGUMENTS: &str = "run --request-timeout 3s --watch-timeout 3s --first-backoff 100ms --longest-backoff 2s";

pub(super) fn crds() -> Vec<Value> {
    let printed = Command::new(PROGRAM).arg("crd").env_clear().output().unwrap();
    assert!(printed.status.success(), "{printed:?}");
    serde_saphyr::from_multiple(str::from_utf8(&printed.stdout).unwrap()).unwrap()
}

pub(super) struct Supervisor {
    replicas: Vec<Child>,
    folder: TempDir,
    tally: Tally,
}

/// Several replicas share the work, and one takes no Lease, so that it has a successor at once.
fn spawn(folder: &Path, number: usize, replicas: usize) -> Child {
    Command::new("/bin/sh")
        .args(["-c", TETHER, "sh", PROGRAM])
        .args(ARGUMENTS.split(' '))
        .arg(if replicas == 1 { "--standalone" } else { "--sharded" })
        .env("KUBECONFIG", folder.join("kubeconfig"))
        .env("CHAOS_JOURNAL", folder.join("journal"))
        .env("CHAOS_DISKS", folder.join("disks"))
        .env_remove("RUST_LOG")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(File::options().create(true).append(true).open(folder.join(format!("log-{number}"))).unwrap())
        .spawn()
        .unwrap()
}

impl Supervisor {
    pub(super) fn start(proxy: &Proxy, replicas: usize, tally: &Tally) -> Self {
        let folder = TempDir::new().unwrap();
        proxy.write_kubeconfig(&folder.path().join("kubeconfig"));
        File::create(folder.path().join("journal")).unwrap();
        fs::create_dir(folder.path().join("disks")).unwrap();
        let replicas = (0..replicas).map(|number| spawn(folder.path(), number, replicas)).collect();
        Self { replicas, folder, tally: tally.clone() }
    }

    fn start_again(&mut self, number: usize) {
        self.replicas[number] = spawn(self.folder.path(), number, self.replicas.len());
    }

    pub(super) fn kill_and_start(&mut self) {
        let number = fastrand::usize(..self.replicas.len());
        self.replicas[number].kill().unwrap();
        let status = self.replicas[number].wait().unwrap();
        if status.signal() == Some(9) {
            self.tally.add("fault: SIGKILL", 1);
        } else {
            self.excuse_end(number, status);
        }
        self.start_again(number);
    }

    pub(super) fn keep_running(&mut self) {
        for number in 0..self.replicas.len() {
            if let Some(status) = self.replicas[number].try_wait().unwrap() {
                self.excuse_end(number, status);
                self.start_again(number);
            }
        }
    }

    /// The only excuse for ending is that the very first request got no answer.
    fn excuse_end(&self, number: usize, status: ExitStatus) {
        let log = self.log_of(number);
        assert!(log.lines().last().is_some_and(|line| line.contains("cannot reach the cluster")), "{status}");
        self.tally.add("starts that found no cluster", 1);
    }

    /// Waits until the journal has grown by about this many lines.
    pub(super) async fn wait_for_work(&mut self, lines: u64) {
        const LINE: u64 = 64;
        let journal = self.folder.path().join("journal");
        let length = || fs::metadata(&journal).unwrap().len();
        let (mut known, mut grew) = (length(), Instant::now());
        let goal = known + lines * LINE;
        while known < goal {
            assert!(grew.elapsed() < PATIENCE, "the operator has stopped working");
            sleep(Duration::from_millis(50)).await;
            self.keep_running();
            if length() > known {
                (known, grew) = (length(), Instant::now());
            }
        }
    }

    /// The outside resources: each one's id, and `<uid> <size>`.
    pub(super) fn disks(&self) -> Vec<(String, String)> {
        let entries = fs::read_dir(self.folder.path().join("disks")).unwrap().flatten();
        let read = |entry: fs::DirEntry| {
            Some((entry.file_name().into_string().ok()?, fs::read_link(entry.path()).ok()?.display().to_string()))
        };
        entries.filter_map(read).collect()
    }

    /// Less a line that is still being written.
    pub(super) fn journal(&self) -> String {
        let mut text = fs::read_to_string(self.folder.path().join("journal")).unwrap();
        text.truncate(text.rfind('\n').map_or(0, |at| at + 1));
        text
    }

    pub(super) fn log(&self) -> String {
        (0..self.replicas.len()).map(|number| self.log_of(number)).collect()
    }

    fn log_of(&self, number: usize) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(format!("log-{number}"))).unwrap()).into_owned()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        for replica in &mut self.replicas {
            let _ = replica.kill();
            let _ = replica.wait();
        }
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("The operator's log and journal are kept in {}", self.folder.path().display());
        }
    }
}
