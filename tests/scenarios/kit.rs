//! The test kit itself.

mod check;
mod conversions;
mod harness;
mod offline;
mod workloads;

use futures::FutureExt;
use std::panic::AssertUnwindSafe;

/// The message that `work` panics with.
async fn panic_of<T>(work: impl Future<Output = T>) -> String {
    let panic = AssertUnwindSafe(work).catch_unwind().await.err().expect("it did not panic");
    panic.downcast_ref::<String>().cloned().or(panic.downcast_ref::<&str>().map(|text| (*text).into())).unwrap()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}
