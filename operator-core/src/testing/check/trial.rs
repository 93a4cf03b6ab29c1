//! An operator in a namespace of its own and behind a proxy, for one run.

use super::{
    activity::{Activity, Created, object_id, written},
    case::Write,
    compare::{Path, differences},
    fake::{Fakes, is_fake},
    finding::{Finding, Problem},
    setup::{Given, Setup},
    snapshot::{Snapshot, Stored},
    trace::{Touches, Trace},
};
use crate::{
    client::{
        connection::Access,
        objects::{Endpoint, Objects},
    },
    error::{OperatorError, fatal},
    explain,
    files::apply::apply,
    object::{
        conditions::{self, Health},
        json,
    },
    plan::job::Outcome,
    testing::{
        harness::Harness,
        polling::Polling,
        proxy::{Fault, Proxy},
        workloads,
    },
    text::listing,
    time,
};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};
use tokio::time::{Instant, sleep};

const DELAY_SCALE: f64 = 0.01;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// How long a watch may be out of order.
const LONGEST_PROBLEM: Duration = Duration::from_secs(10);
/// A handler that succeeds this often after one change, and still changes something, is in a loop.
const MAX_SUCCESSES: usize = 50;

/// Why a run ends early.
pub(super) enum Halt {
    Found(Finding),
    /// The server does not take an object.
    Refused(OperatorError),
    Broken(OperatorError),
}

impl From<OperatorError> for Halt {
    fn from(error: OperatorError) -> Self {
        Self::Broken(error)
    }
}

/// How long to wait for an operator that has nothing to do right now.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub(super) at_rest: Duration,
    /// While handlers wait or retry.
    pub(super) unfinished: Duration,
}

pub(super) struct Trial<'a> {
    pub(super) setup: &'a Setup,
    pub(super) test: Harness,
    pub(super) proxy: Proxy,
    pub(super) trace: Arc<Trace>,
    /// The namespace of the objects that name none.
    pub(super) home: String,
    /// The URLs of the objects that were applied.
    pub(super) applied: BTreeMap<Path, String>,
    /// The number of the write at which to crash, and how many there have been.
    crash: Option<(usize, Arc<AtomicUsize>)>,
    /// How many writes the proxy has kept from the server.
    hung: Arc<AtomicUsize>,
}

impl<'a> Trial<'a> {
    pub(super) async fn open(setup: &'a Setup) -> Result<Self, OperatorError> {
        let mut test = Harness::open(setup.operator.clone(), Some(setup.plane.clone()), setup.plane.config()).await?;
        let home = if setup.is_cluster_wide { "default" } else { test.namespace() }.to_owned();
        // Here, as a run that has one of them among its objects purges it.
        for name in setup.objects.iter().filter_map(Given::namespace).collect::<BTreeSet<_>>() {
            apply(&setup.admin, name, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
                .await?;
        }
        let proxy = Proxy::start(test.config()).await;
        test.scale_delays(DELAY_SCALE);
        test.use_generated_rights();
        test.faked = setup.fakes.iter().map(|fake| fake.state.0).collect();
        let options = &mut test.operator.options;
        let trace = Arc::new(Trace::new(Fakes::make(&setup.fakes, &mut options.states), setup.users_of_fakes(), &home));
        options.observers.push(trace.clone());
        options.access = Access::Config(Box::new(proxy.config()));
        Ok(Self { setup, test, proxy, trace, home, applied: BTreeMap::new(), crash: None, hung: Arc::default() })
    }

    /// Starts the operator, after killing it if it runs.
    pub(super) async fn restart(&mut self) -> Result<(), Halt> {
        self.kill().await?;
        self.proxy.clear_fault();
        self.proxy.hold_watches(false);
        self.test.launch().await?;
        let mut polling = Polling::within(LONGEST_WAIT);
        while !self.test.has_started() {
            self.check_operator(&self.activity())?;
            if !polling.again().await {
                return Err(fatal!(
                    "the operator has not started in {}. Its log:\n{}",
                    time::show(LONGEST_WAIT),
                    self.test.log()
                )
                .into());
            }
        }
        Ok(())
    }

    /// Lets the writes that are under way be answered first, as the answers tell what was created.
    pub(super) async fn kill(&mut self) -> Result<(), OperatorError> {
        let (hung, mut polling) = (self.hung.clone(), Polling::within(LONGEST_PROBLEM));
        self.proxy.set_fault(move |seen| seen.is_write().then(|| hang(&hung)));
        let unanswered =
            || self.proxy.requests().iter().filter(|seen| seen.is_write() && seen.status.is_none()).count();
        while unanswered() > self.hung.load(Ordering::SeqCst) && polling.again().await {}
        self.test.end(false).await
    }

    /// Loses the reply to a write. With `crashes`, the write and all after it hang, and [`settle`](Self::settle) kills
    /// the operator.
    pub(super) fn disturb(&mut self, write: &Write, crashes: bool) {
        let (Write { endpoint, number }, count) = (write.clone(), Arc::new(AtomicUsize::new(0)));
        self.crash = crashes.then(|| (number, count.clone()));
        let hung = self.hung.clone();
        self.proxy.set_fault(move |seen| {
            let is_counted = written(seen).is_some_and(|path| path.endpoint() == endpoint);
            let count = count.fetch_add(is_counted.into(), Ordering::SeqCst) + usize::from(is_counted);
            match crashes {
                true => (seen.is_write() && count >= number).then(|| hang(&hung)),
                false => (is_counted && count == number).then_some(Fault::LoseReply),
            }
        });
    }

    pub(super) async fn apply(&mut self, objects: &[Given]) -> Result<(), Halt> {
        for object @ Given { kind, value, origin, patch, .. } in objects {
            let (connection, key) = (&*self.setup.admin, object.key(&self.home));
            let sent = match patch {
                Some(patch) => {
                    let merged = Objects { connection, kind }.merge(&key, Endpoint::Main, patch, false).await;
                    merged.map(drop).map_err(|error| fatal!("{}", error.describe(true)))
                }
                None => apply(connection, &self.home, value.clone()).await.map(drop),
            };
            let refusal = |error| match self.setup.hides_values {
                true => fatal!(
                    "{origin}: the server refuses it. Its reason may quote a value, so try the file with kubectl"
                ),
                false => fatal!("{origin}: {error}"),
            };
            sent.map_err(|error| Halt::Refused(refusal(error)))?;
            let url = format!("{}/{}", kind.url(key.namespace()), key.name());
            self.applied.insert(object_id(&kind.id(), key.namespace(), key.name(), &self.home), url);
        }
        Ok(())
    }

    /// Plays the cluster's part until the operator is done, or gets no further.
    pub(super) async fn settle(&mut self, patience: Patience) -> Result<(), Halt> {
        let (began, mut loop_watch) =
            (Instant::now(), LoopWatch { counted_from: self.test.reports().len(), earlier: None });
        let (mut progress, mut progressed, mut calm_since) = (Default::default(), began, None);
        loop {
            if self.crash.take_if(|(number, count)| count.load(Ordering::SeqCst) >= *number).is_some() {
                self.restart().await?;
                (progressed, calm_since) = (Instant::now(), None);
            }
            let activity = self.activity();
            self.check_operator(&activity)?;
            self.check_for_loop(&mut loop_watch).await?;
            let has_acted = self.advance_workloads(&activity).await?;
            let monitor = self.test.monitor().ok_or_else(|| fatal!("the operator is not running"))?;
            let is_calm = !has_acted && monitor.is_at_rest(&self.setup.admin).await;
            let (unhealthy, problems) = (monitor.unhealthy(), monitor.problems());
            let now = (self.activity().created.len(), unhealthy.len());
            if has_acted || std::mem::replace(&mut progress, now) != now {
                (progressed, calm_since) = (Instant::now(), None);
            }
            let may_heal = unhealthy.iter().any(|(_, _, health)| (Health::Running..Health::Failed).contains(health));
            if is_calm
                && calm_since.get_or_insert_with(Instant::now).elapsed() >= patience.at_rest
                && (!may_heal || progressed.elapsed() >= patience.unfinished)
            {
                let is_running = unhealthy.iter().any(|(_, _, health)| *health == Health::Running);
                return if is_running { self.check_for_slowed_loop().await } else { Ok(()) };
            }
            if !problems.is_empty() && progressed.elapsed() > LONGEST_PROBLEM {
                return Err(fatal!("{}", listing(problems)).into());
            }
            if began.elapsed() > LONGEST_WAIT {
                let mut finding = self.unfinished().await.unwrap_or(Finding {
                    problem: Problem::NoRest,
                    handlers: BTreeSet::new(),
                    details: Vec::new(),
                });
                finding.details.insert(0, format!("it is still at work after {}", time::show(LONGEST_WAIT)));
                return Err(Halt::Found(finding));
            }
            sleep(Duration::from_millis(40).max(progressed.elapsed() / 8).min(Duration::from_millis(250))).await;
        }
    }

    fn check_operator(&self, activity: &Activity) -> Result<(), Halt> {
        if let Some((path, message)) = activity.refused.first() {
            let requests = self.trace.requests.lock();
            let handlers =
                requests.iter().filter(|(asked, _)| asked == path).map(|(_, handler)| handler.clone()).collect();
            let refusal = message.split_once("\" cannot ").map_or(&**message, |(_, what)| what);
            let details = vec![format!("it cannot {}", refusal.split(" in the namespace").next().unwrap_or_default())];
            return Err(Halt::Found(Finding { problem: Problem::MissingRight, handlers, details }));
        }
        self.test.failure().map_or(Ok(()), |error| Err(fatal!("the operator has stopped: {error}").into()))
    }

    async fn check_for_loop(&self, watch: &mut LoopWatch) -> Result<(), Halt> {
        let (reports, mut successes) = (self.test.reports(), BTreeMap::<_, usize>::new());
        for report in reports[watch.counted_from..].iter().filter(|report| report.outcome == Outcome::Succeeded) {
            *successes.entry((&report.kind, &report.name, &report.handler)).or_default() += 1;
        }
        if successes.values().any(|count| *count > MAX_SUCCESSES) {
            let now = self.snapshot().await?;
            if let Some(finding) =
                watch.earlier.as_ref().and_then(|earlier| self.changes(Problem::NoRest, earlier, &now))
            {
                return Err(Halt::Found(finding));
            }
            *watch = LoopWatch { counted_from: reports.len(), earlier: Some(now) };
        }
        Ok(())
    }

    /// The SDK slows a loop to one round a second, and between those it looks like unfinished work.
    async fn check_for_slowed_loop(&self) -> Result<(), Halt> {
        let before = self.snapshot().await?;
        sleep(Duration::from_secs(3)).await;
        self.changes(Problem::NoRest, &before, &self.snapshot().await?)
            .map_or(Ok(()), |finding| Err(Halt::Found(finding)))
    }

    async fn advance_workloads(&self, activity: &Activity) -> Result<bool, OperatorError> {
        let (kinds, emulator, mut has_acted) = (workloads::kinds(), self.test.emulator(), false);
        for (id, url) in self.urls(activity) {
            let Some(kind) = kinds.iter().find(|kind| kind.id() == id[0]) else { continue };
            if let Some(object) = self.read(&url).await? {
                has_acted |=
                    emulator.advance(kind, &object).await.map_err(|error| fatal!("cannot bring up {url}: {error}"))?;
            }
        }
        Ok(has_acted)
    }

    pub(super) fn activity(&self) -> Activity {
        Activity::of(&self.proxy.requests(), &self.setup.admin.names, &self.home)
    }

    /// Of all that was applied or created.
    pub(super) fn urls(&self, activity: &Activity) -> BTreeMap<Path, String> {
        activity
            .created
            .iter()
            .map(|created| (created.id.clone(), created.url.clone()))
            .chain(self.applied.clone())
            .collect()
    }

    async fn read(&self, url: &str) -> Result<Option<Value>, OperatorError> {
        match self.setup.admin.get(url).await {
            Err(error) if error.is(404) => Ok(None),
            found => found.map(Some).map_err(|error| fatal!("cannot read {url}: {error}")),
        }
    }

    pub(super) async fn stored(&self) -> Result<Stored, OperatorError> {
        let mut stored = Stored::new();
        for (id, url) in self.urls(&self.activity()) {
            stored.extend(self.read(&url).await?.map(|object| (id, object)));
        }
        stored.iter().filter(|(id, _)| id[0] == "secrets").for_each(|(_, secret)| self.setup.note_secret(secret));
        Ok(stored)
    }

    pub(super) async fn snapshot(&self) -> Result<Snapshot, OperatorError> {
        self.snapshot_of(&self.stored().await?)
    }

    pub(super) fn snapshot_of(&self, stored: &Stored) -> Result<Snapshot, OperatorError> {
        let Setup { admin, ignored, .. } = self.setup;
        Ok(Snapshot::new(stored, self.trace.fakes.contents()?, &admin.names, self.test.namespace(), ignored))
    }

    /// With the places spelt as a snapshot has them.
    pub(super) fn touches(&self) -> Touches {
        let (mut touches, mut children) = (self.trace.touches.lock().0.clone(), Vec::new());
        // A handler's own POST names only the resource.
        let posts: Vec<_> = touches.extract_if(.., |(path, _)| path.len() == 1 && !is_fake(&path[0])).collect();
        for Created { id, handler, .. } in self.activity().created {
            let posters =
                posts.iter().filter(|(path, _)| handler.is_none() && path[0] == id[0]).map(|(_, poster)| poster);
            children.extend(handler.iter().chain(posters).map(|handler| (id.clone(), handler.clone())));
        }
        let rename = |path: Path| path.iter().map(|key| key.replace(self.test.namespace(), "<namespace>")).collect();
        Touches(touches.into_iter().chain(children).map(|(path, handler)| (rename(path), handler)).collect())
    }

    /// What has changed between two moments of this run.
    pub(super) fn changes(&self, problem: Problem, before: &Snapshot, after: &Snapshot) -> Option<Finding> {
        let touches = self.touches();
        let changed = differences(&[&before.state], &after.state, &self.setup.masked(&touches));
        Finding::of(problem, &changed, &touches, self.setup)
    }

    /// The handlers that have not succeeded, with what `explain` says.
    pub(super) async fn unfinished(&self) -> Option<Finding> {
        let mut unhealthy = self.test.monitor()?.unhealthy();
        unhealthy.retain(|(_, _, health)| *health != Health::Paused);
        let configs = if unhealthy.is_empty() { return None } else { self.test.kind_configs().await };
        let (reports, mut finding) =
            (self.test.reports(), Finding { problem: Problem::Fails, handlers: BTreeSet::new(), details: Vec::new() });
        for (kind, key, _) in unhealthy {
            let own = reports.iter().filter(|report| {
                (&*report.kind, report.namespace.as_deref(), &*report.name)
                    == (kind.name(), key.namespace(), key.name())
            });
            let last: BTreeMap<_, _> = own.map(|report| (&report.handler, report.outcome)).collect();
            finding.handlers.extend(
                last.into_iter().filter(|(_, outcome)| *outcome != Outcome::Succeeded).map(|(id, _)| id.clone()),
            );
            let Ok(object) = explain::fetch(&self.setup.admin, &kind, &key).await else { continue };
            let ready =
                conditions::find(&object["status"]["conditions"], "Ready").filter(|ready| conditions::is_ours(ready));
            finding.details.push(match ready {
                Some(ready) => format!("{} {}: {}", kind.name(), key.name(), json::text(&ready["message"])),
                None => self.test.explanation(&configs, &kind, object),
            });
        }
        Some(finding)
    }
}

fn hang(count: &AtomicUsize) -> Fault {
    count.fetch_add(1, Ordering::SeqCst);
    Fault::Hang
}

struct LoopWatch {
    /// How many reports are older than `earlier`.
    counted_from: usize,
    earlier: Option<Snapshot>,
}
