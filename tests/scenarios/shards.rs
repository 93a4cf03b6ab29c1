//! Replicas that share the objects. Most of these tests wait for Leases, so `.ci/run` runs them apart from the rest.

#![cfg(unix)]

mod features;
mod moves;

use crate::replica::Replica;
use operator_core::testing::Harness;

/// How many slots it last said that it has.
fn share(replica: &Replica) -> usize {
    let said = replica.entries("this replica has").pop();
    said.map_or(0, |entry| entry["message"].as_str().unwrap().split(' ').nth(3).unwrap().parse().unwrap())
}

async fn until_even(test: &Harness, replicas: &[&Replica]) {
    let is_even = async || {
        let shares: Vec<_> = replicas.iter().map(|replica| share(replica)).collect();
        shares.iter().sum::<usize>() == 256 && shares.iter().all(|share| share.abs_diff(256 / shares.len()) <= 1)
    };
    test.wait_until(&format!("{} replicas have even shares", replicas.len()), is_even).await;
}
