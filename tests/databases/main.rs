//! An operator for databases that uses a step, a wait, a child and a field handler. `operator.rs` is kept just as it
//! was first designed, so that a change which breaks such a program shows here.

#![allow(unused_variables, reason = "`scale` names an object that it does not read")]

mod helpers;

use helpers::*;

include!("operator.rs");
