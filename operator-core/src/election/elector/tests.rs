//! Candidates on a paused clock, against a server that holds one Lease.

use super::*;
use crate::{client::connection::Access, object::names::Names};
use http::{Method, Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::json;
use std::{convert::Infallible, future::pending, time::Duration};
use tokio::time::timeout;

#[derive(Default)]
struct Server {
    lease: Option<Value>,
    version: u64,
    /// The candidates whose requests hang.
    cut_off: Vec<&'static str>,
}

impl Server {
    fn answer(&mut self, method: &Method, body: &[u8]) -> (u16, Value) {
        if method == Method::GET {
            return self.lease.clone().map_or((404, json!({})), |lease| (200, lease));
        }
        let mut lease: Value = serde_json::from_slice(body).unwrap();
        if lease["metadata"]["resourceVersion"].as_u64() != self.lease.as_ref().map(|_| self.version) {
            return (409, json!({}));
        }
        self.version += 1;
        lease["metadata"]["resourceVersion"] = json!(self.version);
        (200, self.lease.insert(lease).clone())
    }
}

async fn candidate(server: &Arc<Mutex<Server>>, name: &'static str, priority: i32) -> Elector {
    let server = server.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        let server = server.clone();
        async move {
            // Requests take time, so that those of two candidates can cross.
            sleep(Duration::from_millis(10)).await;
            if server.lock().cut_off.contains(&name) {
                pending::<()>().await;
            }
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await.unwrap();
            let (code, reply) = server.lock().answer(&head.method, &body);
            Ok::<_, Infallible>(
                Response::builder().status(code).body(Body::from(reply.to_string().into_bytes())).unwrap(),
            )
        }
    });
    let (access, names) = (Access::Client(kube::Client::new(service, "ns")), Arc::new(Names::new("op").unwrap()));
    let connection = Connection::new(access, names, &Default::default()).await.unwrap();
    let lease = LeaseRef { namespace: "ns".into(), name: "op".into() };
    Elector::new(connection, &Election { priority, ..Election::default() }, lease)
}

async fn leader_and_standby(priority: i32) -> (Arc<Mutex<Server>>, Elector, Elector) {
    let server = Arc::default();
    let (mut leader, standby) = (candidate(&server, "leader", 0).await, candidate(&server, "standby", priority).await);
    leader.acquire().await;
    (server, leader, standby)
}

/// Both keep their roles for a minute.
async fn assert_stable(leader: &mut Elector, standby: &mut Elector) {
    let outranked = CancellationToken::new();
    tokio::select! {
        () = leader.hold(&outranked) => panic!("the leader lost the Lease"),
        () = standby.acquire() => panic!("the standby won"),
        () = sleep(Duration::from_secs(60)) => {}
    }
}

#[tokio::test(start_paused = true)]
async fn one_of_two_that_start_together_wins() {
    let server = Arc::default();
    let (mut a, mut b) = (candidate(&server, "a", 0).await, candidate(&server, "b", 0).await);
    let limit = Duration::from_secs(5);
    let (a, b) = tokio::join!(timeout(limit, a.acquire()), timeout(limit, b.acquire()));
    assert_ne!(a.is_ok(), b.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_five_seconds_before_the_next_starts() {
    let (server, mut leader, mut standby) = leader_and_standby(0).await;
    assert_stable(&mut leader, &mut standby).await;
    server.lock().cut_off.push("leader");
    let (cut, outranked) = (Instant::now(), CancellationToken::new());
    let (lost, won) = tokio::join!(
        async {
            leader.hold(&outranked).await;
            cut.elapsed()
        },
        async {
            standby.acquire().await;
            cut.elapsed()
        }
    );
    assert!(lost <= Duration::from_secs(10) && won - lost >= Duration::from_secs(5), "{lost:?}, {won:?}");
    assert!(won < Duration::from_secs(17), "{won:?}");
    assert_eq!([leader, standby].map(|elector| elector.election_status.write_fence.is_valid()), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn one_request_that_hangs_does_not_cost_the_lease() {
    let (server, mut leader, mut standby) = leader_and_standby(0).await;
    server.lock().cut_off.push("leader");
    tokio::join!(assert_stable(&mut leader, &mut standby), async {
        sleep(Duration::from_secs(3)).await;
        server.lock().cut_off.clear();
    });
}

#[tokio::test(start_paused = true)]
async fn the_leader_restores_a_deleted_lease() {
    let (server, mut leader, mut standby) = leader_and_standby(0).await;
    assert_stable(&mut leader, &mut standby).await;
    server.lock().lease = None;
    assert_stable(&mut leader, &mut standby).await;
    assert!(server.lock().lease.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_higher_priority_waits_for_the_holder_to_yield_and_then_comes_first() {
    let (_server, mut leader, mut claimant) = leader_and_standby(1).await;
    assert_stable(&mut leader, &mut claimant).await;
    assert!(leader.state.outranked_by(Instant::now()).is_some());
    leader.release().await;
    assert!(timeout(Duration::from_secs(5), leader.acquire()).await.is_err());
    timeout(Duration::from_secs(1), claimant.acquire()).await.unwrap();
    assert_stable(&mut claimant, &mut leader).await;
}

#[tokio::test(start_paused = true)]
async fn a_claimant_that_leaves_takes_its_claim_along() {
    let (_server, mut leader, mut claimant) = leader_and_standby(1).await;
    assert_stable(&mut leader, &mut claimant).await;
    claimant.release().await;
    leader.release().await;
    timeout(Duration::from_secs(1), leader.acquire()).await.unwrap();
}
