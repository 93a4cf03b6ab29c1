//! Plays one history. Each process of the operator has a runtime of its own, and a crash drops that.

use super::{
    family::{Family, span},
    journal::{Entry, Journal},
    seed::Seed,
    world::World,
};
use crate::{
    cluster::Cluster,
    server::{client, pause, paused_runtime},
    widget::OPERATOR,
};
use operator_core::Operator;
use std::{cell::Cell, future::pending, sync::Once, time::Duration};

/// Longer than any backoff that a history can build up, and than the replacement of a silent watch.
const SETTLING: u64 = 420_000;

thread_local! {
    static PANICS: Cell<usize> = const { Cell::new(0) };
}

/// How many panics this thread has had. Tokio and the engine catch theirs, and would go on as if all were well.
fn panics() -> usize {
    static COUNTING: Once = Once::new();
    COUNTING.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            report(panic);
        }));
    });
    PANICS.get()
}

pub(super) fn history<F: Family>(seed: Seed) -> Journal<F> {
    let earlier_panics = panics();
    // The operator's jitter.
    fastrand::seed(seed.number);
    let world = World::<F>::new(seed);
    let mut actions = world.script.actions().iter().peekable();
    let mut time = 0;
    loop {
        let has_crashed = paused_runtime(Duration::from_millis(time)).block_on(async {
            world.launch(time);
            let until = |time: u64| pause(Duration::from_millis(time.saturating_sub(world.now())));
            let people = async {
                while let Some((at, action)) = actions.peek() {
                    until(*at).await;
                    F::act(&world, *action);
                    actions.next();
                }
                until(time.max(world.script.calm_from()) + SETTLING).await;
            };
            let process = async {
                until(time + world.roll(span)).await;
                let network = world.clone();
                let client = client(move |call| network.clone().carry(call));
                let operator = Operator::new(OPERATOR).standalone().state(world.clone()).client(client).concurrency(2);
                F::operator(&world, operator).run(pending()).await
            };
            let has_crashed = tokio::select! {
                biased;
                () = world.crashed.notified() => true,
                () = people => false,
                never = world.collect_garbage() => never,
                ended = process => panic!("SIMULATION_SEED={seed}: the operator ended: {ended:?}"),
            };
            world.state.lock().is_down = true;
            if has_crashed {
                world.note(Entry::Crashed);
            }
            time = world.now();
            has_crashed
        });
        if !has_crashed {
            break;
        }
    }
    assert!(panics() == earlier_panics, "SIMULATION_SEED={seed}: a task panicked");
    let Cluster { objects, changes, .. } = world.server.with(std::mem::take);
    let state = &mut *world.state.lock();
    let (entries, changes) = (std::mem::take(&mut state.entries), state.causes.drain(..).zip(changes).collect());
    Journal { script: world.script.clone(), entries, changes, objects, end: time }
}
