//! A running contender, and what Linux says that it uses.

use anyhow::{Context, Result, bail};
use nix::{
    sys::signal::{Signal, kill},
    time::clock_getcpuclockid,
    unistd::Pid,
};
use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};
use tokio::time::sleep;

const PATIENCE: Duration = Duration::from_secs(1800);
const POLL: Duration = Duration::from_millis(100);

pub(crate) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(crate) fn spawn(mut command: Command, log: PathBuf) -> Result<Self> {
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        Ok(Self { child: command.spawn().with_context(|| format!("cannot start {command:?}"))?, log })
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// User and system time of all threads, those that have ended too.
    pub(crate) fn cpu(&self) -> Result<Duration> {
        Ok(clock_getcpuclockid(self.pid())?.now()?.into())
    }

    /// Resident memory in MiB.
    pub(crate) fn memory(&self) -> Result<f64> {
        self.mebibytes("VmRSS:")
    }

    pub(crate) fn peak_memory(&self) -> Result<f64> {
        self.mebibytes("VmHWM:")
    }

    pub(crate) fn forget_peak_memory(&self) -> Result<()> {
        Ok(fs::write(format!("/proc/{}/clear_refs", self.pid()), "5")?)
    }

    fn mebibytes(&self, key: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
        Ok(value.with_context(|| self.problem("has ended"))?.trim().parse::<f64>()? / 1024.0)
    }

    fn problem(&self, what: &str) -> String {
        format!("the operator {what}. Its log is {}", self.log.display())
    }

    /// Awaits something that the operator has to bring about.
    pub(crate) async fn achieve<T>(&mut self, goal: impl Future<Output = Result<T>>) -> Result<T> {
        let (mut goal, began) = (std::pin::pin!(goal), Instant::now());
        while began.elapsed() < PATIENCE {
            if let Ok(outcome) = tokio::time::timeout(POLL, &mut goal).await {
                return outcome;
            }
            if let Some(status) = self.child.try_wait()? {
                bail!(self.problem(&format!("ended with {status}")));
            }
        }
        bail!(self.problem(&format!("was not done after {PATIENCE:?}")))
    }

    /// Waits for two seconds in which it uses less than 1% of a core.
    pub(crate) async fn until_quiet(&self) -> Result<()> {
        self.until_quiet_for(Duration::from_secs(2)).await
    }

    pub(crate) async fn until_quiet_for(&self, window: Duration) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            let before = self.cpu()?;
            sleep(window).await;
            if self.cpu()? - before < window / 100 {
                return Ok(());
            }
        }
        bail!(self.problem("never came to rest"))
    }

    /// Stops it as the kubelet would.
    pub(crate) async fn stop(mut self) -> Result<()> {
        kill(self.pid(), Signal::SIGTERM)?;
        let began = Instant::now();
        while self.child.try_wait()?.is_none() && began.elapsed() < Duration::from_secs(30) {
            sleep(POLL).await;
        }
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The CPU time of the process that runs `program` with `argument` in its command line.
pub(crate) fn cpu_of_child(program: &str, argument: &str) -> Result<Duration> {
    let is_it = |pid: &i32| {
        let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        read("comm").trim_end() == program && read("cmdline").contains(argument)
    };
    let mut pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let pid = pids.find(is_it).with_context(|| format!("{program} is not running"))?;
    Ok(clock_getcpuclockid(Pid::from_raw(pid))?.now()?.into())
}
