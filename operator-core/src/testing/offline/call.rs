//! One call of a unit test, made as an attempt of the engine.

use super::{Offline, assembly, callable::Callable, server::Server};
use crate::{
    Extract, Invocation, Old, Operator,
    cache::subscriptions::Subscriptions,
    client::events::EventRecorder,
    config::{
        handler::{Cause, On, Watched},
        needs::Needs,
    },
    context::kind::KindContext,
    error::{Error, Result},
    handler::{object::Handler, trigger::Trigger},
    invoke::{
        attempt::{Attempt, ObjectShared},
        call::Call,
        code::{Code, Function},
    },
    object::{
        digest::digest,
        kind::{Kind, decode},
    },
    plan::{filters, input::Presence, job::Job, progress, view::View},
    state::document::{Baseline, Document, Purpose},
    testing::must::{fail, for_caller, must},
    writer::object_writer::ObjectWriter,
};
use futures::FutureExt;
use serde::Serialize;
use std::{sync::Arc, task::Waker};
use tokio::sync::{mpsc, oneshot};

/// Stands for the path of a handler that takes `Change`.
const PATH: &str = "the change";

impl<K: Kind<DynamicType = ()> + Serialize> Offline<K> {
    /// Calls a handler, async or plain, with the object and its extractors, and returns what it returned.
    ///
    /// To call a step, pass a closure such as `async |db: &Database, cx: Context| my_step(&cx, db).await`. Progress
    /// is kept by the function's name, and all closures count as one function. A function whose error is a
    /// `String` needs a closure too, which maps it with `Error::from`.
    ///
    /// # Panics
    ///
    /// If the function takes a `Change` or a `State` that the test has not set, or if it panics.
    #[track_caller]
    pub fn call<F, A, M>(&mut self, function: F) -> impl Future<Output = Result<F::Value>>
    where
        F: Callable<K, A, M>,
        A: Extract<K>,
    {
        for_caller(self.attempt(function))
    }

    async fn attempt<A: Extract<K>, M, F: Callable<K, A, M>>(&mut self, function: F) -> Result<F::Value> {
        let mut needs = Needs::default();
        A::declare(&mut needs);
        let server = self.server(&needs);
        // The engine hands its attempt over to us, so that `function` may borrow from the test, and panic in it.
        let (handing, mut handed) = mpsc::unbounded_channel();
        let hand_over: Function = Arc::new(move |attempt| {
            let (end, ended) = oneshot::channel::<Result<()>>();
            let _ = handing.send((attempt, end));
            async { ended.await? }.boxed()
        });
        let code = &Code { function: hand_over.clone(), hooks: vec![None], permits: None };
        let (operator, recorder) =
            (self.operator_with(name_of::<F>(), needs, hand_over), Arc::<EventRecorder>::default());
        let context = must("call the function", assembly::serve(&operator, &server, &recorder).await);
        let (writer, job) = must("call the function", self.open(&context));

        let (subscriptions, interrupt) = (Subscriptions::new(Waker::noop().clone()), &Default::default());
        let shared = ObjectShared { memos: Some(self.memos.clone()), ..ObjectShared::default() };
        let engine = Call {
            writer: &writer,
            code,
            job: &job,
            subscriptions,
            shared,
            interrupt,
            removed: interrupt,
            turn: Default::default(),
        }
        .run();
        let work = async {
            let (attempt, end) = handed.recv().await.expect("an object that decodes gets its attempt");
            let result = self.run(function, &attempt).await;
            let _ = end.send(result.as_ref().map(drop).map_err(|error| Error::new(error.next, error)));
            (result, attempt.state.lock().again_after)
        };
        let (_, (result, again_after)) = tokio::join!(engine, work);

        recorder.close();
        while let Some((_, event)) = recorder.next().await {
            self.events.push(must("read an Event", decode(&event).map_err(|mismatch| mismatch.describe(true))));
        }
        self.objects = server.objects.lock().clone();
        self.objects[0].value = (*writer.view().object).clone();
        (self.document, self.again_after) = (writer.read_document(Document::clone), again_after);
        result
    }

    fn server(&self, needs: &Needs) -> Arc<Server> {
        let writable = if self.accepts_writes { needs.children.clone() } else { Vec::new() };
        // A child is made only after a look at its parent.
        let parent = self.accepts_writes.then(|| self.objects[0].kind.clone());
        let readable = needs.lookups.iter().chain(&writable).cloned().chain(parent).collect();
        Arc::new(Server { objects: self.objects.clone().into(), readable, writable })
    }

    /// An operator with the one handler, and the indexes that it takes.
    fn operator_with(&self, id: &str, needs: Needs, function: Function) -> Operator {
        // An `Err` would pass for the handler's own.
        if let Some((_, state)) = needs.states.iter().find(|(id, _)| !self.operator.options.states.contains(*id)) {
            fail(format_args!("{id} takes a `State<{state}>`; give it one with `set_state`"));
        }
        let on = match self.change.clone() {
            _ if needs.change.is_none() => On::Create,
            None => fail(format_args!("{id} takes a `Change`; give it one with `set_change`")),
            Some((_, new)) => On::Field(Watched {
                path: PATH.into(),
                read: Some(Arc::new(move |_| Ok(Some(new.clone())))),
                ..Watched::default()
            }),
        };
        let operator = assembly::indexes_for(&needs).fold(self.operator.clone(), Operator::handler);
        // So that `Context::creation` knows those that the test has not called.
        let operator = operator.retired(assembly::creators());
        operator.handler(Handler::<K>::from_parts(id, needs, false, function).on(Trigger::new(on)))
    }

    /// Does the plan's part: it makes the handler due, whatever became of its last attempt.
    fn open(&self, context: &Arc<KindContext>) -> Result<(Arc<ObjectWriter>, Job)> {
        let object = context.store.get(&self.objects[0].key).ok_or("an earlier call has renamed the object")?;
        // Writes to an object that is gone end in its draft, and no request is sent.
        let writer = ObjectWriter::edits_only(context, object, Presence::Gone);
        let (view, config) = (writer.view(), &context.config.handlers[0]);
        let purpose = purpose_of(self.cause);
        let matches = filters::matches(&view, config, &context.cluster.states)?;

        let mut document = self.document.clone();
        let record = document.record(&config.id);
        let baseline = |digest, value| Baseline { digest, value, ..Baseline::default() };
        if let Some((old, _)) = &self.change {
            let digest =
                if *old == Old::Absent { String::new() } else { digest(view.uid(), &old.value().cloned().into()) };
            record.seen.insert(PATH.into(), baseline(digest, old.value().cloned()));
        }
        if let Some(previous) = self.previous.clone() {
            let essence = View::new(&context.config, Arc::new(previous), false).essence(config);
            record.seen.insert(String::new(), baseline(essence.digest.clone(), essence.value.clone()));
        }
        let run = record.run_for(purpose);
        run.take_if(|run| run.purpose != purpose || run.input != progress::input_of(&view, config, purpose));
        run.iter_mut().for_each(|run| progress::make_due(run, crate::time::now()));

        writer.set_document(document);
        Ok((writer, Job::new(0, 0, self.cause, purpose, matches)))
    }

    async fn run<A: Extract<K>, M, F: Callable<K, A, M>>(
        &self,
        function: F,
        attempt: &Arc<Attempt>,
    ) -> Result<F::Value> {
        let stop = async {
            if let Some(delay) = self.stop_after {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                attempt.stop.cancel();
            }
            std::future::pending().await
        };
        let invocation = Invocation::new(attempt.clone())?;
        let value = tokio::select! {
            biased;
            never = stop => never,
            result = function.call(invocation.object(), A::extract(&invocation)?) => result?,
        };
        // A staged write that was refused fails the attempt, whatever the function returns.
        attempt.flush().await.map(|()| value)
    }
}

fn purpose_of(cause: Cause) -> Purpose {
    match cause {
        Cause::Create => Purpose::Create,
        Cause::Update | Cause::Field => Purpose::Change,
        Cause::Delete | Cause::Unmatched => Purpose::Delete,
        Cause::Resume => Purpose::Resume,
        Cause::Reconcile => Purpose::Reconcile,
        Cause::Timer | Cause::Daemon | Cause::Event(_) => Purpose::Background,
    }
}

/// The id that a function has as a handler, by which `Context::creation` asks for it.
fn name_of<F>() -> &'static str {
    let name = std::any::type_name::<F>().rsplit("::").next().unwrap_or_default();
    let is_id = name.len() < 64 && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_id { name } else { "closure" }
}
