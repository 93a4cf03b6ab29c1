//! Carries out a request of the `retry` command.

use super::{first_sight::skip_creation, input::PlanInput, volatile::VolatileState};
use crate::{
    config::handler::On,
    state::{
        document::{Document, Progress, Skipped},
        retry::Retry,
    },
};

/// What a new request means for timers and daemons, by handler.
#[derive(Clone, Debug, Default)]
pub(crate) struct Retried {
    /// Their unfinished runs start over.
    pub(crate) named: Vec<usize>,
    /// It gets a run, even if none is due.
    pub(crate) fired: Option<usize>,
}

pub(super) fn carry_out(input: &PlanInput<'_>, document: &mut Document, volatile: &mut VolatileState) -> Retried {
    let (object, config, mut retried) = (&input.view.object, &input.view.kind_config, Retried::default());
    let Some((request, text)) = Retry::on(object, &config.names).filter(|(_, text)| *text != document.retried) else {
        return retried;
    };
    text.clone_into(&mut document.retried);
    for (index, handler) in config.handlers.iter().enumerate() {
        let record = document.record(&handler.id);
        match request {
            Retry::All => {}
            Retry::Handler(id) if id == handler.id => {
                retried.fired = handler.has(|on| matches!(on, On::Timer(_))).then_some(index)
            }
            Retry::Again(id) if id == handler.id => {
                retried.fired = handler.has(On::is_background).then_some(index);
                // The count gives the new run a key of its own.
                (record.again, record.runs) = (input.is_alive(), record.runs + 1);
            }
            Retry::Skip(id) if id == handler.id && record.restoring && !handler.returns_children => {
                skip_creation(input.view, handler, Skipped::Restored, record);
            }
            _ => continue,
        }
        retried.named.push(index);
        volatile.update(index, |memory| memory.level = None);
        // Delete handlers read the steps of an unfinished creation, so during a deletion only the cleanup starts over.
        let run = if input.is_alive() && record.cleanup.is_none() { &mut record.run } else { &mut record.cleanup };
        if let Some(run) = run {
            (run.progress, run.notified) = (Progress::new(input.now), false);
            run.steps.clear();
            run.target.clear();
        }
    }
    retried
}
