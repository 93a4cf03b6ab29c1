//! The cost of building each contender's Widget operator with 50 more handlers, as a project of its own.

use crate::{
    contender::{Programs, run},
    figures::{Table, median, rounded},
    progress,
};
use anyhow::Result;
use std::{fs, path::PathBuf, time::Instant};

const HANDLERS: usize = 50;
const REBUILDS: usize = 3;

/// The files under `src`. It takes the number of the edit, which goes into one handler.
type Source = fn(usize) -> Vec<(&'static str, String)>;

struct Project {
    name: &'static str,
    folder: PathBuf,
    source: Source,
}

fn body(handler: usize, edit: usize) -> String {
    let edit = if handler == 0 { edit } else { 0 };
    format!(r#"println!("{handler}.{edit} {{:?}}", widget.spec.settings.get("key-{handler}"));"#)
}

fn on_the_sdk(edit: usize) -> Vec<(&'static str, String)> {
    let handler = |number| {
        let (attribute, extractor) = match number % 5 {
            0 => ("on_create".into(), "Context"),
            1 => ("on_update".into(), "Diff"),
            2 => (r#"timer(interval = "1h")"#.into(), "Status<Widget>"),
            _ => (format!(r#"on_field(spec.settings["key-{number}"])"#), "Change<String>"),
        };
        let body = body(number, edit);
        format!(
            "#[{attribute}]\nasync fn handler_{number}(widget: &Widget, _: {extractor}) -> Result<()> {{ {body} Ok(()) }}\n"
        )
    };
    let main = include_str!("../contenders/sdk/widget.rs").to_owned() + &(0..HANDLERS).map(handler).collect::<String>();
    vec![("main.rs", main)]
}

fn by_hand(edit: usize) -> Vec<(&'static str, String)> {
    const CALL: &str = "peer.set_size(";
    let calls: String = (0..HANDLERS).map(|number| format!("handler_{number}(&widget).await?;\n")).collect();
    let handler = |number| {
        format!("async fn handler_{number}(widget: &Widget) -> kube::Result<()> {{ {} Ok(()) }}\n", body(number, edit))
    };
    let widget = include_str!("../contenders/peer/widget.rs").replace(CALL, &(calls + CALL));
    vec![
        ("main.rs", widget + &(0..HANDLERS).map(handler).collect::<String>()),
        ("shared.rs", include_str!("../contenders/peer/shared.rs").into()),
    ]
}

impl Project {
    /// Both list the same dependencies, so that they are built once. The linker drops what is not used.
    fn create(programs: &Programs, name: &'static str, source: Source) -> Result<Self> {
        let folder = programs.folder.join(name);
        fs::create_dir_all(folder.join("src"))?;
        let core = serde_json::to_string(&programs.workspace.join("operator-core"))?;
        let manifest = format!("[package]\nname = \"{name}\"\nedition = \"2024\"\n\n{}", include_str!("project.toml"));
        fs::write(folder.join("Cargo.toml"), manifest.replace("\"OPERATOR_CORE\"", &core))?;
        fs::copy(programs.workspace.join("Cargo.lock"), folder.join("Cargo.lock"))?;
        Ok(Self { name, folder, source })
    }

    /// Returns the seconds that the build took.
    fn build(&self, programs: &Programs, profile: &str, edit: usize) -> Result<f64> {
        for (name, text) in (self.source)(edit) {
            fs::write(self.folder.join("src").join(name), text)?;
        }
        let began = Instant::now();
        run(programs.cargo(&self.folder).args(["build", "--quiet", "--profile", profile]))?;
        Ok(began.elapsed().as_secs_f64())
    }

    fn measure(&self, programs: &Programs) -> Result<[String; 3]> {
        progress(format_args!("building {}", self.name));
        self.build(programs, "dev", 0)?;
        let debug: Result<Vec<_>> = (1..=REBUILDS).map(|edit| self.build(programs, "dev", edit)).collect();
        self.build(programs, "release", 0)?;
        let release = self.build(programs, "release", 1)?;
        let bytes = fs::metadata(programs.target.join("release").join(self.name))?.len();
        Ok([
            format!("{} s", rounded(median(debug?))),
            format!("{} s", rounded(release)),
            format!("{} MiB", rounded(bytes as f64 / 1024.0 / 1024.0)),
        ])
    }
}

pub(crate) fn measure(programs: &Programs) -> Result<String> {
    let ours = Project::create(programs, "fifty-on-the-sdk", on_the_sdk)?.measure(programs)?;
    let peer = Project::create(programs, "fifty-by-hand", by_hand)?.measure(programs)?;
    let mut table =
        Table::new(&format!("Building with {HANDLERS} more handlers"), &["", "operator-core", "kube-runtime"]);
    let names =
        ["Rebuild after editing one handler, unoptimised and without debug info", "Release rebuild", "Release binary"];
    for ((name, ours), peer) in names.into_iter().zip(ours).zip(peer) {
        table.row([name.to_owned(), ours, peer]);
    }
    Ok(table.finish())
}
