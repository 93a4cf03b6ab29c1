//! Random histories of one name, each checked against the promises, in four families: `handling`, `children`,
//! `upgrades` and `external`.
//!
//! `SIMULATION_SEED=17` replays the history of a failure and prints it; `17:5` is the same with a crash at its fifth
//! boundary. The other families' seeds read `c17`, `u17` and `e17`. `SIMULATION_HISTORIES` sets how many each one runs.
//! Without it each runs a quarter of its histories, and CI sets it to `all`.

/// Fails the check with a message that names positions in the journal.
macro_rules! ensure {
    ($holds:expr, $($broken:tt)*) => {
        if !$holds {
            return Err(format!($($broken)*));
        }
    };
}

mod children;
mod external;
mod family;
mod handling;
mod journal;
mod network;
mod run;
mod search;
mod seed;
mod upgrades;
mod world;

type Verdict = Result<(), String>;
