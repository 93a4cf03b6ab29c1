//! What a check has found, and the report of it.

use super::{compare::Difference, setup::Setup, trace::Touches};
use crate::text::listing;
use std::{collections::BTreeSet, fmt::Write};

const MAX_DETAILS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Problem {
    Fails,
    MissingRight,
    NoRest,
    Restart,
    EndState,
    Turnover,
    Leftover,
    StuckDeletion,
    Edit,
    NoRecovery,
}

#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub(super) problem: Problem,
    pub(super) handlers: BTreeSet<String>,
    pub(super) details: Vec<String>,
}

impl Finding {
    /// `None` if there are no differences.
    pub(super) fn of(problem: Problem, differences: &[Difference], touches: &Touches, setup: &Setup) -> Option<Self> {
        let handlers = differences.iter().flat_map(|difference| touches.handlers_of(&difference.path)).collect();
        let details: Vec<_> =
            differences.iter().map(|difference| difference.describe(setup.hides(difference))).collect();
        (!details.is_empty()).then_some(Self { problem, handlers, details })
    }

    /// Whether both are likely to have one cause.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.problem == other.problem && self.handlers == other.handlers
    }
}

/// A finding in its smallest case.
pub(super) struct Fault {
    pub(super) finding: Finding,
    pub(super) case: String,
    pub(super) objects: Vec<String>,
    pub(super) seed: String,
}

#[derive(Default)]
pub(crate) struct Verdict {
    pub(super) cases: usize,
    pub(super) faults: Vec<Fault>,
    /// What was not checked, or not settled.
    pub(super) notes: Vec<String>,
}

/// Who reads the report, and so whether it names flags or methods.
#[derive(Clone, Copy)]
pub(crate) enum Caller {
    #[cfg(feature = "cli")]
    Command,
    Test,
}

impl Caller {
    fn option(self, method: &str, value: &str) -> String {
        match self {
            #[cfg(feature = "cli")]
            Self::Command => format!("--{} {}", method.replace('_', "-"), shlex::try_quote(value).unwrap_or_default()),
            Self::Test => format!(".{method}({value:?})"),
        }
    }
}

impl Problem {
    fn headline(self) -> &'static str {
        match self {
            Self::Fails => "The scenario does not succeed, even undisturbed",
            Self::MissingRight => "A right is missing",
            Self::NoRest => "The operator keeps writing with nothing to do",
            Self::Restart => "A restart changes something",
            Self::EndState => "The end state is not that of an undisturbed run",
            Self::Turnover => "More objects are created or deleted than in an undisturbed run",
            Self::Leftover => "Something is left after the deletion",
            Self::StuckDeletion => "The deletion does not end",
            Self::Edit => "An edited object does not end as one that was created with that value",
            Self::NoRecovery => "The operator does not recover when an edit is taken back",
        }
    }

    fn advice(self, caller: Caller) -> String {
        let ignore = caller.option("ignore", "FIELD");
        match self {
            Self::Fails => "Add what the handler needs to the scenario, or correct the objects".into(),
            Self::MissingRight => "Name the right in the handler's `rbac(…)`".into(),
            Self::NoRest | Self::Restart => {
                format!(
                    "Write only what follows from the inputs: no time and nothing random. If it is meant, pass {ignore}"
                )
            }
            Self::EndState | Self::Turnover => format!(
                "A handler may run twice, and may miss a version. Give children fixed names or a `generateName`, and \
                 outside calls `cx.idempotency_key()`. If it is meant, pass {ignore}"
            ),
            Self::Leftover => format!(
                "Make it a child or an #[external], or remove it in an #[on_delete]. If it is meant to stay, pass {}",
                caller.option("keep", "KIND_OR_FIELD")
            ),
            Self::StuckDeletion => {
                "A cleanup must succeed when what it removes is gone already, or was never made".into()
            }
            Self::Edit | Self::NoRecovery => format!(
                "Follow the field with #[child], #[on_field] or #[on_reconcile], or have the CRD refuse the edit. If \
                 only the creation reads it, pass {}",
                caller.option("create_only", "FIELD")
            ),
        }
    }
}

impl Verdict {
    pub(crate) fn is_pass(&self) -> bool {
        self.faults.is_empty()
    }

    pub(crate) fn report(&self, caller: Caller) -> String {
        let counted = |count, what| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
        let found = if self.is_pass() { "no fault".into() } else { counted(self.faults.len(), "fault") };
        let mut text = format!("Found {found} in {}.", counted(self.cases, "case"));
        for Fault { finding, case, objects, seed } in &self.faults {
            let handlers = if finding.handlers.is_empty() { "not known".into() } else { listing(&finding.handlers) };
            let _ = write!(
                text,
                "\n\n{}\n  Handler: {handlers}\n  Case:    {case}\n  Objects: {}",
                finding.problem.headline(),
                listing(objects)
            );
            let more = finding.details.len().saturating_sub(MAX_DETAILS);
            let details =
                finding.details.iter().take(MAX_DETAILS).cloned().chain((more > 0).then(|| format!("and {more} more")));
            details.for_each(|detail| detail.trim_end().lines().for_each(|line| text += &format!("\n    {line}")));
            let _ = write!(
                text,
                "\n  Advice:  {}\n  Replay:  {}",
                finding.problem.advice(caller),
                caller.option("seed", seed)
            );
        }
        self.notes.iter().for_each(|note| text += &format!("\n\nNote: {note}"));
        text
    }
}
