//! A report as people read it.

use super::report::{Action, Group, Report};
use crate::{
    object::changes::FieldChange,
    text::{listing, shorten},
};
use serde_json::Value;
use std::fmt;

/// The JSON form has all objects, all groups and whole values.
const MAX_NAMED: usize = 3;
const MAX_GROUPS: usize = 50;
const MAX_VALUE: usize = 200;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, groups) in [("Changes", &self.changes), ("Notes", &self.notes)] {
            if !groups.is_empty() {
                writeln!(f, "{title}\n")?;
            }
            groups.iter().take(MAX_GROUPS).try_for_each(|group| writeln!(f, "{group}"))?;
            if groups.len() > MAX_GROUPS {
                writeln!(f, "  … and {} more, which `-o json` shows\n", groups.len() - MAX_GROUPS)?;
            }
        }
        let objects = counted(self.objects, "object");
        match self.changes.iter().map(|group| group.objects.len().max(1)).sum() {
            0 => writeln!(f, "Nothing to do for {objects}."),
            changes => writeln!(f, "{} for {objects}. Nothing was stored.", counted(changes, "change")),
        }
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, handler, child, detail, objects, .. } = self;
        let (count, verb) = (objects.len(), format!("{:?}", self.action).to_lowercase());
        let headline = match self.action {
            Action::Crd => "CRD".into(),
            Action::Rights => "Rights".into(),
            _ if kind.is_empty() => "Not checked".into(),
            Action::Note => format!("{count} × {kind}"),
            Action::Park if handler.is_empty() => format!("{count} × {kind} would be parked"),
            Action::Park => format!("{handler} would be parked for {count} × {kind}"),
            _ if child.is_empty() => format!("{handler} would {verb} for {count} × {kind}"),
            _ => format!("{handler} of {kind} would {verb} {count} × {child}"),
        };
        writeln!(f, "  {headline}{}{detail}", if detail.is_empty() { "" } else { ": " })?;
        if count > 0 {
            let more = if count > MAX_NAMED { format!(", and {} more", count - MAX_NAMED) } else { String::new() };
            writeln!(f, "      {}{more}", listing(objects.iter().take(MAX_NAMED)))?;
        }
        let show = |value: &Value| shorten(&value.to_string(), MAX_VALUE);
        for FieldChange { path, old, new } in &self.diff {
            match (old, new) {
                (Value::Null, _) => writeln!(f, "    + {path}: {}", show(new))?,
                (_, Value::Null) => writeln!(f, "    - {path}: {}", show(old))?,
                _ => writeln!(f, "    ~ {path}: {} → {}", show(old), show(new))?,
            }
        }
        if self.varies {
            writeln!(f, "      The values are those of the first, and differ for others.")
        } else {
            Ok(())
        }
    }
}
