//! The operator whose builds the scenarios preview. The variable `BUILD` chooses one.

mod builds;
#[allow(unused, reason = "it needs only the kind")]
#[path = "../scenarios/support.rs"]
mod support;

fn main() -> std::process::ExitCode {
    builds::build(&std::env::var("BUILD").unwrap_or_default()).main()
}
