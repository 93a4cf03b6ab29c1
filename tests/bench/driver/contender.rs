//! The measured programs: how each is built and started, and the CRD that it needs.

use crate::{objects::Workload, progress};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

const KOPF: &str = "kopf==1.45.2";
const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contender {
    Sdk,
    Plain,
    Tuned,
    Kopf,
    /// One of `contenders/variants.rs`.
    Variant(&'static str),
}

impl Contender {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sdk => "operator-core",
            Self::Plain => "plain",
            Self::Tuned => "tuned",
            Self::Kopf => "Kopf",
            Self::Variant(name) => name,
        }
    }
}

pub(crate) struct Programs {
    pub(crate) workspace: PathBuf,
    pub(crate) target: PathBuf,
    /// For logs, the report and generated code.
    pub(crate) folder: PathBuf,
}

impl Programs {
    pub(crate) fn build(with_kopf: bool) -> Result<Self> {
        let driver = std::env::current_exe()?;
        let target = driver.ancestors().nth(2).context("the driver is not in cargo's target folder")?.to_owned();
        let workspace = Path::new(PACKAGE).join("../..").canonicalize()?;
        let programs = Self { workspace, folder: target.join("bench"), target };
        fs::create_dir_all(&programs.folder)?;

        progress("building the contenders");
        let arguments = ["build", "--release", "--package", "operator-bench", "--no-default-features"];
        run(programs.cargo(&programs.workspace).args(arguments))?;
        if with_kopf {
            progress(format_args!("installing {KOPF}"));
            run(Command::new("python3").args(["-m", "venv"]).arg(programs.target.join("python")))
                .context("Kopf needs Python 3 with venv. Install that, or pass --no-kopf")?;
            run(Command::new(programs.target.join("python/bin/pip")).args(["install", "--quiet", KOPF]))?;
        }
        Ok(programs)
    }

    pub(crate) fn cargo(&self, folder: &Path) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(folder).env("CARGO_TARGET_DIR", &self.target);
        // `cargo run` has set these for the driver. ring's build script reads them, and would be rebuilt each time.
        let is_ours = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
            cargo.env_remove(name);
        }
        cargo
    }

    fn program(&self, contender: Contender, workload: Workload) -> Command {
        let kind = workload.kind().to_lowercase();
        let mut command = Command::new(self.target.join(match contender {
            Contender::Sdk => format!("release/bench-sdk-{kind}"),
            Contender::Plain | Contender::Tuned => format!("release/bench-peer-{kind}"),
            Contender::Kopf => "python/bin/kopf".into(),
            Contender::Variant(_) => "release/bench-variants".into(),
        }));
        // No proxy, log filter or setting of this shell may reach a contender.
        command.env_clear().env("HOME", &self.folder).env("BENCH_VARIANT", contender.name());
        command
    }

    pub(crate) fn operator(&self, contender: Contender, workload: Workload) -> Command {
        let mut command = self.program(contender, workload);
        command.arg("run");
        if contender == Contender::Kopf {
            let source = Path::new(PACKAGE).join("contenders/kopf_operator.py");
            command.args(["--all-namespaces", "--standalone"]).arg(source);
        }
        command
    }

    /// The SDK's has the fields that it adds to the status, and so it pays for their validation.
    pub(crate) fn crd(&self, contender: Contender, workload: Workload) -> Result<Value> {
        let source = if contender == Contender::Kopf { Contender::Plain } else { contender };
        Ok(serde_saphyr::from_str(&run(self.program(source, workload).arg("crd"))?)?)
    }
}

/// Returns the standard output.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
