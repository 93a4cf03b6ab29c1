//! Random histories of one name, each checked against the promises. There are two families: `handling` and `children`.
//!
//! `SIMULATION_SEED=17` replays the history of a failure and prints it; `17:5` is the same with a crash at its fifth
//! write boundary. The seeds of `children` read `c17` and `c17:5`. `SIMULATION_HISTORIES` sets how many each family runs.

/// Fails the check with a message that names positions in the journal.
macro_rules! ensure {
    ($holds:expr, $($broken:tt)*) => {
        if !$holds {
            return Err(format!($($broken)*));
        }
    };
}

mod children;
mod family;
mod handling;
mod journal;
mod network;
mod run;
mod search;
mod seed;
mod world;

type Verdict = Result<(), String>;
