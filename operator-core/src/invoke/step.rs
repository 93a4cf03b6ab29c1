//! Steps: calls whose result is stored before they return, and replayed when their handler is retried.

use super::attempt::Attempt;
use crate::{
    config::{
        policy::{Errors, Policy},
        settings::Backoff,
    },
    context::spans::is_tracing,
    error::{Error, Next, Result, catch_panic_async},
    object::{
        digest::{fingerprint, to_value},
        json,
        kind::{DecodeError, decode},
    },
    state::document::{DEPTH_LIMIT, Progress, Purpose, State, Step, depth},
    text::shorten,
    time,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tracing::Instrument;

const RESULT_LIMIT: usize = 16 * 1024;
/// For all steps of one object. Annotations hold 256 KiB in all.
const TOTAL_LIMIT: usize = 128 * 1024;
const KEY_LIMIT: usize = 100;

tokio::task_local! {
    static CURRENT: String;
}

/// The id of the step that the caller is inside, if any. `Children` is passed into steps, so it cannot carry that.
pub(crate) fn current_step() -> String {
    CURRENT.try_with(String::clone).unwrap_or_default()
}

/// `name`, or `name[key]`. No two keys give the same label, whatever they hold.
pub(crate) fn label(name: &str, key: Option<&str>) -> String {
    let Some(key) = key else { return name.to_owned() };
    let escaped = key.replace('\\', "\\\\").replace(']', "\\]");
    if escaped.len() <= KEY_LIMIT {
        return format!("{name}[{escaped}]");
    }
    format!("{name}[{}\\#{}]", shorten(&key.replace(['\\', ']'], ""), KEY_LIMIT / 2), fingerprint(&[key]))
}

pub(crate) struct StepCall<'a> {
    pub(crate) attempt: &'a Attempt,
    /// The labels of the enclosing steps and this one, joined by `/`.
    pub(crate) id: &'a str,
    pub(crate) label: &'a str,
    pub(crate) policy: Policy,
}

/// What becomes of a step that has failed for good.
pub(crate) struct OnFinalFailure<T, H> {
    pub(crate) hook: H,
    /// The value under `errors = ignore`.
    pub(crate) fallback: Option<fn() -> T>,
}

impl StepCall<'_> {
    /// `work` gets the number of the attempt.
    pub(crate) async fn run<T, W, H>(
        self,
        work: impl FnOnce(u32) -> W,
        last: OnFinalFailure<T, impl FnOnce(Progress) -> H>,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        W: Future<Output = Result<T>>,
        H: Future<Output = ()>,
    {
        let mut progress = match self.look_up()? {
            Some(Step::Done(value)) => {
                let cure = |mismatch: DecodeError| {
                    format!("its stored result: {}. Run `retry` to start over", mismatch.describe(true))
                };
                let replayed =
                    decode(&value).map_err(|mismatch| Error::permanent(cure(mismatch)).prefixed(self.label))?;
                return Ok(replayed);
            }
            Some(Step::Tried(tried)) if tried.state == State::Failed => {
                return Err(Error::permanent(tried.message).prefixed(self.label));
            }
            Some(Step::Tried(tried)) => tried,
            None => Progress::new(time::now()),
        };
        // A cleanup can work out the key of a creation that was never stored, unless a watched value went into it.
        let is_first = self.attempt.state.lock().steps_called.len() == 1;
        if is_first && self.attempt.job.purpose == Purpose::Create && self.attempt.handler().watched().next().is_some()
        {
            self.attempt.flush().await?;
        }
        let span = tracing::error_span!("step", step = self.label, otel.name = is_tracing().then_some(self.label));
        // Boxed, as each wrapper doubles a future's size, and nested steps would overflow the stack.
        let work = CURRENT.scope(self.id.to_owned(), Box::pin(work(progress.failures.saturating_add(1))));
        let work = self.attempt.context().cluster.while_leading(work);
        let mut error = match catch_panic_async(self.policy.limit(work)).instrument(span).await {
            Ok(value) => return self.store(value).await,
            Err(error) => error,
        };
        let (context, now) = (self.attempt.context(), time::now());
        let unscaled = Backoff { scale: 1.0, ..context.cluster.settings.backoff };
        let message = self.attempt.redact_and_shorten(&error);
        self.policy.record_failure(&mut progress, &Error::new(error.next, message), &unscaled, now, 0.0);
        let delay = progress.next.take().map(|next| time::between(now, next));
        error.next = match (progress.state, delay) {
            (State::Failed, _) => Next::GiveUp,
            (State::Waiting, delay) => Next::Wait(delay),
            (_, Some(delay)) if self.policy.backoff.is_some() => Next::RetryAfter(delay),
            _ => error.next,
        };
        if progress.state == State::Failed {
            (last.hook)(progress.clone()).await;
            if let Some(fallback) = last.fallback.filter(|_| self.policy.errors == Errors::Ignore) {
                let message =
                    format!("{}/{} failed, which is ignored: {}", self.attempt.handler().id, self.id, progress.message);
                self.attempt.warn("StepFailed", self.id, &message);
                return self.store(fallback()).await;
            }
            error = Error::permanent(&progress.message);
        } else {
            // The handler's own record has the message.
            progress.message.clear();
        }
        // An attempt that has been refused fails anyway.
        let _ = self.attempt.writer.set_step(self.attempt.run.id, self.id, Step::Tried(progress));
        Err(error.prefixed(self.label))
    }

    fn look_up(&self) -> Result<Option<Step>> {
        let attempt = self.attempt;
        if !attempt.state.lock().steps_called.insert(self.id.to_owned()) {
            return Err(Error::permanent(format_args!(
                "the step {}/{} was called twice in one attempt. Give each call its own `key`, as in \
                 `#[subhandler(key = item)]`",
                attempt.handler().id,
                self.id
            )));
        }
        attempt.writer.step(attempt.run.id, self.id)
    }

    async fn store<T: Serialize>(&self, value: T) -> Result<T> {
        let attempt = self.attempt;
        let unfit = |problem: String| Error::permanent(problem).prefixed(self.label);
        let stored = to_value(&value).map_err(|error| unfit(format!("its result cannot be stored: {error}")))?;
        if depth(&stored) > DEPTH_LIMIT {
            return Err(unfit(format!("its result nests more than {DEPTH_LIMIT} levels deep. Return it as a string")));
        }
        if let Some(kind) = object_within(&stored) {
            return Err(unfit(format!(
                "its result holds a {kind}, which would be stale on replay, and open to all who can read this object. \
                 Return its name"
            )));
        }
        let size = stored.to_string().len();
        let total: usize = attempt.writer.read_document(|document| {
            let runs = document.handlers.values().flat_map(|record| record.run.iter().chain(&record.cleanup));
            runs.map(|run| run.steps.size()).sum()
        });
        if size > RESULT_LIMIT || total + size > TOTAL_LIMIT {
            return Err(unfit(format!(
                "its result of {size} bytes is too large: a step may store {RESULT_LIMIT}, and all steps of an \
                 object {TOTAL_LIMIT}. Put the data in a ConfigMap or a Secret, and return its name"
            )));
        }
        attempt.writer.set_step(attempt.run.id, self.id, Step::Done(stored))?;
        attempt.flush().await?;
        Ok(value)
    }
}

/// The kind of a Secret or of a stored object at any depth. The compiler sees only those near the top of the type.
fn object_within(value: &Value) -> Option<&str> {
    let is_unfit = |kind: &&str| {
        value["apiVersion"].is_string()
            && (*kind == "Secret" && value["metadata"].is_object() || value["metadata"]["resourceVersion"].is_string())
    };
    let parts = json::items(value).iter().chain(json::members(value).map(|(_, member)| member));
    value["kind"].as_str().filter(is_unfit).or_else(|| parts.filter_map(object_within).next())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    proptest! {
        #[test]
        fn keys_cannot_forge_each_others_ids(a in "[a\\]\\[/\\\\]{0,4}", b in "[a\\]\\[/\\\\]{0,4}", c in "[a\\]\\[/\\\\]{0,12}") {
            prop_assert_eq!(label("a", Some(&a)) == label("a", Some(&b)), a == b);
            prop_assert_ne!(format!("{}/{}", label("a", Some(&a)), label("a", Some(&b))), label("a", Some(&c)));
        }
    }

    #[test]
    fn an_object_is_found_at_any_depth_but_a_reference_or_a_template_is_none() {
        let object = |kind, metadata| json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
        let found = |value: Value| object_within(&json!(["name", {"inner": value}])).map(str::to_owned);
        assert_eq!(found(object("Pod", json!({"resourceVersion": "1"}))).as_deref(), Some("Pod"));
        assert_eq!(found(object("Secret", json!({}))).as_deref(), Some("Secret"));
        assert_eq!(found(object("Pod", json!({"name": "a"}))), None);
        assert_eq!(found(object("Secret", Value::Null)), None);
    }

    #[test]
    fn long_keys_are_shortened_and_stay_apart() {
        let [a, b] = ["a", "b"].map(|end| label("step", Some(&("é".repeat(5000) + end))));
        assert!(a != b && a.len() < 2 * KEY_LIMIT);
    }
}
