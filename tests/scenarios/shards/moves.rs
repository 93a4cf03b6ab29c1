//! Objects under steady edits, while replicas come, go, die and are cut off. `SHARD_OBJECTS` sets their number.

use super::until_even;
use crate::{
    replica::{Replica, Timing, cluster},
    support::config_map,
};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    jiff::Timestamp,
};
use kube::api::WatchEvent;
use operator_core::{prelude::*, testing::Harness};
use operator_tests::proxy::Fault;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde_json::json;
use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

#[derive(Default)]
struct Record {
    /// The last number that each living object was given.
    wanted: BTreeMap<String, usize>,
    deleted: BTreeSet<String>,
    is_over: bool,
    /// When the test saw that a run's success was stored, by the object and the run's name in the log.
    stored: BTreeMap<(String, String), Timestamp>,
    /// The objects whose newest version has the finalizer, with the number that it has seen.
    held: BTreeMap<String, Option<String>>,
}

async fn put(test: &Harness, record: &Mutex<Record>, name: &str, number: usize, every: &str) {
    let mut map = config_map(name, json!({"n": number.to_string()}));
    map["metadata"]["annotations"] = json!({"every": every});
    test.apply(&map).await;
    record.lock().wanted.insert(name.into(), number);
}

/// Of ten changes, one is a creation and one a deletion.
async fn edit_steadily(test: &Harness, record: &Mutex<Record>, every: &str) {
    for number in 1.. {
        let name = fastrand::choice(record.lock().wanted.keys()).unwrap().clone();
        match number % 10 {
            _ if record.lock().is_over => return,
            0 => put(test, record, &format!("new-{number}"), number, every).await,
            5 if record.lock().held.contains_key(&name) => {
                test.delete::<ConfigMap>(&name).await;
                let record = &mut *record.lock();
                record.wanted.remove(&name);
                record.deleted.insert(name);
            }
            _ => put(test, record, &name, number, every).await,
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn observe(maps: &Api<ConfigMap>, record: &Mutex<Record>) {
    let mut version = maps.list_metadata(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
    loop {
        let mut events = maps.watch_metadata(&Default::default(), &version).await.unwrap().boxed();
        while let Some(event) = events.try_next().await.unwrap() {
            let (WatchEvent::Added(map) | WatchEvent::Modified(map) | WatchEvent::Deleted(map)) = event else {
                continue;
            };
            let (name, record, seen) = (map.name_any(), &mut *record.lock(), map.annotations().get("seen").cloned());
            version = map.resource_version().unwrap();
            let steps = ["step 1", "step 2"]
                .into_iter()
                .filter(|_| map.annotations().contains_key("provisioned"))
                .map(str::to_owned);
            for run in steps.chain(seen.as_ref().map(|number| format!("follow {number}"))) {
                record.stored.entry((name.clone(), run)).or_insert_with(Timestamp::now);
            }
            if map.metadata.deletion_timestamp.is_some() {
                record.held.remove(&name);
            } else if map.finalizers().is_empty() {
                assert!(!record.held.contains_key(&name), "{name} has lost its finalizer");
            } else {
                record.held.insert(name, seen);
            }
        }
    }
}

struct Run {
    replica: usize,
    what: String,
    began: Timestamp,
    ended: Option<Timestamp>,
}

/// By the object's name, in the order of their beginning.
fn runs(replicas: &[&Replica]) -> BTreeMap<String, Vec<Run>> {
    let mut all = BTreeMap::<_, Vec<Run>>::new();
    for (replica, entries) in replicas.iter().map(|replica| replica.entries("run ")).enumerate() {
        for entry in entries {
            let at = entry["timestamp"].as_str().unwrap().parse().unwrap();
            let runs = all.entry(entry["of"].as_str().unwrap().to_owned()).or_default();
            match entry["what"].as_str() {
                Some(what) => runs.push(Run { replica, what: what.into(), began: at, ended: None }),
                None => {
                    runs.iter_mut().rfind(|run| run.replica == replica && run.ended.is_none()).unwrap().ended = Some(at)
                }
            }
        }
    }
    all.values_mut().for_each(|runs| runs.sort_by_key(|run| run.began));
    all
}

/// Does `harm` to `victim`, and returns the seconds until the `others` have resumed all objects that it had.
async fn handover(
    test: &Harness,
    record: &Mutex<Record>,
    victim: &Replica,
    others: &[&Replica],
    harm: impl FnOnce(),
) -> f64 {
    let slots = victim.entries("this replica has").pop().unwrap()["slots"].as_str().unwrap().to_owned();
    let is_its = |name: &String| {
        let slot = digest(&SHA256, format!("\0ConfigMap\0{}\0{name}", test.namespace()).as_bytes()).as_ref()[0];
        let mut ranges = slots.split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
        ranges.any(|(first, last)| (first.parse().unwrap()..=last.parse().unwrap()).contains(&slot))
    };
    let (mut its, began): (Vec<_>, _) =
        (record.lock().held.keys().filter(|name| is_its(name)).cloned().collect(), Timestamp::now());
    harm();
    let mut times = Vec::new();
    let are_served = async || {
        // Reading the logs takes time from the replicas, and the entries have their own times.
        tokio::time::sleep(Duration::from_secs(3)).await;
        let mut again = BTreeMap::new();
        for entry in others.iter().flat_map(|other| other.entries("resume")).filter(|entry| entry["of"].is_string()) {
            let at: Timestamp = entry["timestamp"].as_str().unwrap().parse().unwrap();
            again.extend((at > began).then(|| (entry["of"].as_str().unwrap().to_owned(), at)));
        }
        its.retain(|name| !record.lock().deleted.contains(name));
        times =
            its.iter().filter_map(|name| again.get(name)).map(|at| at.duration_since(began).as_secs_f64()).collect();
        times.len() == its.len()
    };
    test.wait_until("the others serve its objects", are_served).await;
    until_even(test, others).await;
    times.sort_by(f64::total_cmp);
    println!("{} objects were resumed from {:.1} s to {:.1} s later", times.len(), times[0], times[times.len() - 1]);
    times[times.len() - 1]
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "slow"]
async fn no_object_is_handled_twice_or_forgotten_while_replicas_come_and_go() {
    let count: usize = std::env::var("SHARD_OBJECTS").map_or(60, |count| count.parse().unwrap());
    let (mut test, record, every) = (cluster().await, &Mutex::<Record>::default(), &format!("{}s", count / 60));
    test.set_timeout(Duration::from_secs(60 + count as u64 / 30));
    let (test, maps) = (&test, Api::<ConfigMap>::default_namespaced(test.client()));
    let start = async || Replica::start_shared(test, Timing::Default, &["--sharded"]).await;
    let is_done = async || {
        let Record { wanted, held, .. } = &*record.lock();
        wanted.len() == held.len()
            && wanted.iter().all(|(name, number)| held.get(name) == Some(&Some(number.to_string())))
    };
    let scenario = async {
        let first = start().await;
        until_even(test, &[&first]).await;
        stream::iter(0..count)
            .for_each_concurrent(8, async |at| put(test, record, &format!("map-{at}"), 0, every).await)
            .await;
        test.wait_until("all are handled", &is_done).await;
        let moves = async {
            let (killed, cut_off, mut stopped) = tokio::join!(start(), start(), start());
            until_even(test, &[&first, &killed, &cut_off, &stopped]).await;
            let has_resumed =
                async || [&killed, &cut_off, &stopped].iter().all(|replica| replica.count("resume") >= count / 8);
            test.wait_until("the new replicas work", has_resumed).await;
            let after_kill =
                handover(test, record, &killed, &[&first, &cut_off, &stopped], || killed.signal("KILL")).await;
            handover(test, record, &cut_off, &[&first, &stopped], || {
                cut_off.proxy.set_fault(|_| Some(Fault::Hang));
                cut_off.proxy.silence_open_watches();
            })
            .await;
            cut_off.proxy.clear_fault();
            cut_off.proxy.cut_connections();
            let before = cut_off.count("resume");
            test.wait_until("it works again", async || cut_off.count("resume") >= before + count / 6).await;
            until_even(test, &[&first, &cut_off, &stopped]).await;
            let after_stop = handover(test, record, &stopped, &[&first, &cut_off], || stopped.signal("TERM")).await;
            assert!(stopped.exit(test).await.success());
            record.lock().is_over = true;
            ([killed, cut_off, stopped], after_kill, after_stop)
        };
        let ((others, after_kill, after_stop), ()) = tokio::join!(moves, edit_steadily(test, record, every));
        test.wait_until("the last edits are handled", &is_done).await;
        let secrets = Api::<Secret>::default_namespaced(test.client());
        let have_followed = async || {
            let (children, parents) = (
                secrets.list(&Default::default()).await.unwrap(),
                maps.list_metadata(&Default::default()).await.unwrap(),
            );
            let number =
                |secret: &Secret| String::from_utf8_lossy(&secret.data.as_ref().unwrap()["n"].0).parse().unwrap();
            let children: BTreeMap<_, usize> = children.iter().map(|child| (child.name_any(), number(child))).collect();
            let wanted = &record.lock().wanted;
            parents.items.len() == wanted.len()
                && wanted.iter().all(|(name, number)| children.get(name) == Some(number))
        };
        test.wait_until("the children have followed, and the deleted are gone", have_followed).await;
        (first, others, after_kill, after_stop)
    };
    let (first, [killed, cut_off, stopped], after_kill, after_stop) = tokio::select! {
        biased;
        () = observe(&maps, record) => unreachable!(),
        ended = scenario => ended,
    };

    let (all, record) = (runs(&[&killed, &cut_off, &stopped, &first]), record.lock());
    let mut repeats = 0;
    for (name, runs) in &all {
        for (at, run) in runs.iter().enumerate() {
            let earlier = || runs[..at].iter();
            assert!(
                earlier()
                    .all(|other| other.replica == run.replica || other.ended.is_none_or(|ended| ended <= run.began)),
                "{name} was in two replicas"
            );
            if let Some(first) = earlier().find(|other| other.what == run.what && run.what != "timer") {
                let was_stored = record.stored.get(&(name.clone(), run.what.clone())).is_some_and(|at| *at < run.began);
                assert!(first.replica < 2 && !was_stored, "{} ran again for {name}", run.what);
                repeats += 1;
            }
        }
        // Two owners at once would take turns with each run of the timer.
        assert!(runs.chunk_by(|one, next| one.replica == next.replica).count() <= 8, "{name} went to and fro");
    }
    assert!(record.deleted.iter().all(|name| all[name].iter().any(|run| run.what == "cleanup")));
    assert!(record.wanted.keys().all(|name| all[name].iter().all(|run| run.what != "cleanup")));
    println!(
        "{} runs, {} deletions, {repeats} unstored runs repeated",
        all.values().map(Vec::len).sum::<usize>(),
        record.deleted.len()
    );
    assert!(after_kill < 20.0 && after_stop < 3.0, "{after_kill} s after a kill, {after_stop} s after a stop");
}
