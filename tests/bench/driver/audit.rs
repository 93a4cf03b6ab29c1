//! Counts an operator's requests in the API server's audit log.

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

/// How the driver's own requests are told from the operator's.
pub(crate) const DRIVER_AGENT: &str = "benchmark-driver";

pub(crate) struct Audit {
    policy: PathBuf,
    log: PathBuf,
    reader: BufReader<File>,
    /// What has been read of a line that is still being written.
    line: String,
}

#[derive(Default)]
pub(crate) struct Requests {
    /// Refused ones too.
    pub(crate) writes: u32,
    pub(crate) widget_lists: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    verb: String,
    #[serde(default)]
    user_agent: String,
}

impl Audit {
    pub(crate) fn new(folder: &Path) -> Result<Self> {
        let (policy, log) = (folder.join("audit-policy.json"), folder.join("audit.log"));
        let rules = json!([
            // A review is sent by POST, but only asks whether a right is granted.
            {"level": "None", "resources": [{"group": "coordination.k8s.io"}, {"group": "authorization.k8s.io"}]},
            {"level": "Metadata", "users": ["admin"], "verbs": ["create", "update", "patch", "delete"]},
            {"level": "Metadata", "verbs": ["list"], "resources": [{"group": "bench.example.com"}]},
        ]);
        let text = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
        fs::write(&policy, text.to_string())?;
        fs::write(&log, "")?;
        Ok(Self { reader: BufReader::new(File::open(&log)?), policy, log, line: String::new() })
    }

    pub(crate) fn api_server_args(&self) -> [String; 3] {
        [
            format!("--audit-policy-file={}", self.policy.display()),
            format!("--audit-log-path={}", self.log.display()),
            // In MiB. A rotated log would lose entries.
            "--audit-log-maxsize=100000".into(),
        ]
    }

    /// The operator's requests since the last call.
    pub(crate) fn take(&mut self) -> Result<Requests> {
        let mut requests = Requests::default();
        while self.reader.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            let Entry { verb, user_agent } = serde_json::from_str(&std::mem::take(&mut self.line))?;
            if [DRIVER_AGENT, "kube-controller-manager", "kube-apiserver"]
                .iter()
                .any(|other| user_agent.starts_with(other))
            {
                continue;
            }
            *if verb == "list" { &mut requests.widget_lists } else { &mut requests.writes } += 1;
        }
        Ok(requests)
    }
}
