//! A user's stand-in for an outside system.

use crate::{
    config::values::Values,
    error::{OperatorError, fatal},
    object::digest::to_value,
};
use serde::Serialize;
use serde_json::Value;
use std::{
    any::{TypeId, type_name},
    sync::Arc,
};

type Show = Box<dyn Fn() -> Result<Value, OperatorError> + Send + Sync>;

pub(super) struct Fake {
    pub(super) state: (TypeId, &'static str),
    make: Box<dyn Fn(&mut Values) -> Show + Send + Sync>,
}

impl Fake {
    pub(super) fn new<T, S, V>(make: impl Fn() -> (T, S) + Send + Sync + 'static) -> Self
    where
        T: Send + Sync + 'static,
        S: Fn() -> V + Send + Sync + 'static,
        V: Serialize,
    {
        let make = move |states: &mut Values| -> Show {
            let (state, show) = make();
            states.insert(Arc::new(state));
            Box::new(move || to_value(&show()).map_err(|error| fatal!("cannot encode what the fake holds: {error}")))
        };
        Self { state: (TypeId::of::<T>(), type_name::<T>()), make: Box::new(make) }
    }
}

/// The fakes of one run.
pub(super) struct Fakes(Vec<Show>);

impl Fakes {
    pub(super) fn make(fakes: &[Fake], states: &mut Values) -> Self {
        Self(fakes.iter().map(|fake| (fake.make)(states)).collect())
    }

    /// What each holds, by its name.
    pub(super) fn contents(&self) -> Result<Value, OperatorError> {
        let name = |number| if number == 1 { "fake".to_owned() } else { format!("fake{number}") };
        self.0.iter().zip(1..).map(|(show, number)| Ok((name(number), show()?))).collect()
    }
}

/// Whether the first key of a path is the name of a fake.
pub(super) fn is_fake(key: &str) -> bool {
    key.strip_prefix("fake").is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit()))
}
