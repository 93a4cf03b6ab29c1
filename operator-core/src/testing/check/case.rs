//! One way to disturb a scenario, and the seed that names it.

use crate::{
    error::{OperatorError, fatal},
    text::listing,
};
use std::{fmt, str::FromStr};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Case {
    pub(super) disturbance: Disturbance,
    /// The numbers of the objects that take part. `None` for all.
    pub(super) objects: Option<Vec<usize>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Disturbance {
    None,
    /// The operator is killed as it sends this write, which never arrives.
    Crash(Write),
    LostReply(Write),
    LateWatch,
    /// The operator sees nothing of this stage and the later ones, until it starts again.
    Merged(usize),
    Edit {
        object: usize,
        field: String,
        value: usize,
    },
}

/// Writes are counted by endpoint, as those to different ones may come in any order.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Write {
    pub(super) endpoint: String,
    /// From 1.
    pub(super) number: usize,
}

impl From<Disturbance> for Case {
    fn from(disturbance: Disturbance) -> Self {
        Self { disturbance, objects: None }
    }
}

impl Disturbance {
    /// This one, and those that may be the same in a scenario with fewer objects.
    pub(super) fn with_earlier_writes(&self) -> Vec<Self> {
        let earlier = |write: &Write, make: fn(Write) -> Self| {
            (1..=write.number).map(|number| make(Write { number, ..write.clone() })).collect()
        };
        match self {
            Self::Crash(write) => earlier(write, Self::Crash),
            Self::LostReply(write) => earlier(write, Self::LostReply),
            other => vec![other.clone()],
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.disturbance {
            Disturbance::None => write!(f, "plain"),
            Disturbance::Crash(Write { endpoint, number }) => write!(f, "crash:{endpoint}:{number}"),
            Disturbance::LostReply(Write { endpoint, number }) => write!(f, "lost:{endpoint}:{number}"),
            Disturbance::LateWatch => write!(f, "late"),
            Disturbance::Merged(stage) => write!(f, "merged:{stage}"),
            Disturbance::Edit { object, field, value } => write!(f, "edit:{object}:{field}:{value}"),
        }?;
        self.objects.iter().try_for_each(|numbers| write!(f, "@{}", listing(numbers).replace(", ", "+")))
    }
}

impl FromStr for Case {
    type Err = OperatorError;

    fn from_str(seed: &str) -> Result<Self, OperatorError> {
        parse(seed.trim()).ok_or_else(|| fatal!("{seed:?} is no seed. Copy one from a report, like crash:configmaps:1"))
    }
}

fn parse(seed: &str) -> Option<Case> {
    let (seed, objects) = match seed.rsplit_once('@') {
        Some((seed, numbers)) => {
            (seed, Some(numbers.split('+').map(|number| number.parse().ok()).collect::<Option<_>>()?))
        }
        None => (seed, None),
    };
    let write = |endpoint: &str, number: &str| Some(Write { endpoint: endpoint.into(), number: number.parse().ok()? });
    let disturbance = match seed.split(':').collect::<Vec<_>>()[..] {
        ["plain"] => Disturbance::None,
        ["crash", endpoint, number] => Disturbance::Crash(write(endpoint, number)?),
        ["lost", endpoint, number] => Disturbance::LostReply(write(endpoint, number)?),
        ["late"] => Disturbance::LateWatch,
        ["merged", stage] => Disturbance::Merged(stage.parse().ok()?),
        ["edit", object, ref field @ .., value] => {
            Disturbance::Edit { object: object.parse().ok()?, field: field.join(":"), value: value.parse().ok()? }
        }
        _ => return None,
    };
    Some(Case { disturbance, objects })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_reads_as_it_is_written() {
        for seed in ["plain", "crash:jobs.batch/status:2@0+3", "lost:pods:1", "late@1", "merged:0", "edit:1:spec.a:b:2"]
        {
            assert_eq!(seed.parse::<Case>().unwrap().to_string(), seed);
        }
        for seed in ["", "7", "crash:pods", "crash:pods:x", "late@", "plain@-1", "edit:1"] {
            assert!(seed.parse::<Case>().is_err(), "{seed}");
        }
    }
}
