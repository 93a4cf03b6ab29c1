//! Reads and writes of one kind's objects.

use super::{
    connection::{Connection, Reply},
    error::ApiError,
};
use crate::object::{
    cached::{Key, Object, Scanned},
    header::Header,
    kind::KindRef,
    metadata::Cascade,
};
use http::{HeaderValue, header};
use kube::core::{
    Request,
    params::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;

const PAGE_SIZE: u32 = 500;
/// What a page should stay within. It is held in memory, and the server cuts a request off after a minute.
const PAGE_BYTES: usize = 16 << 20;
const PAGE_TIME: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub(crate) struct Objects<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) kind: &'a KindRef,
}

pub(crate) struct Written {
    pub(crate) object: Arc<Object>,
    /// The fields that the server dropped, because its schema does not have them.
    pub(crate) pruned: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Main,
    Status,
}

impl Objects<'_> {
    pub(crate) fn request(&self, namespace: Option<&str>) -> Request {
        Request::new(self.kind.url(namespace))
    }

    pub(crate) fn parse(&self, json: &str) -> Result<Arc<Object>, ApiError> {
        Ok(self.keep(Scanned::new(json)?))
    }

    /// The object in the form in which caches hold it.
    pub(crate) fn keep(&self, scanned: Scanned<'_>) -> Arc<Object> {
        Arc::new(
            scanned
                .compact(self.kind, &self.connection.names, Some(&self.connection.compressor(self.kind)))
                .into_object(),
        )
    }

    async fn exchange(&self, mut request: http::Request<Vec<u8>>) -> Result<Reply, ApiError> {
        if self.kind.metadata_only {
            let accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
            request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(accept));
        }
        self.connection.send(request).await
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<Written, ApiError> {
        let reply = self.exchange(request).await?;
        Ok(Written { object: self.parse(reply.text()?)?, pruned: pruned_fields(&reply) })
    }

    pub(crate) async fn get(&self, key: &Key) -> Result<Option<Arc<Object>>, ApiError> {
        self.get_reply(key).await?.map(|reply| self.parse(reply.text()?)).transpose()
    }

    /// The object, and its JSON with all of its `managedFields`.
    pub(crate) async fn get_whole(&self, key: &Key) -> Result<Option<(Arc<Object>, Value)>, ApiError> {
        let Some(reply) = self.get_reply(key).await? else { return Ok(None) };
        let object = self.parse(reply.text()?)?;
        // The object says best why it cannot be read.
        let value = reply.json().or_else(|_| object.value())?;
        Ok(Some((object, value)))
    }

    async fn get_reply(&self, key: &Key) -> Result<Option<Reply>, ApiError> {
        match self.exchange(self.request(key.namespace()).get(key.name(), &GetParams::default())?).await {
            // Without details it is the kind that is missing, and the object may well come back with it.
            Err(ApiError::Refused(status))
                if status.code == 404 && status.details.as_ref().is_some_and(|details| !details.name.is_empty()) =>
            {
                Ok(None)
            }
            reply => reply.map(Some),
        }
    }

    /// The resourceVersion from which a watch reports what changes from now on. It costs one object's metadata.
    pub(crate) async fn current_version(&self, namespace: Option<&str>) -> Result<String, ApiError> {
        let reply =
            self.connection.send(self.request(namespace).list_metadata(&ListParams::default().limit(1))?).await?;
        Ok(Scanned::new(reply.text()?)?.into_header().resource_version.into_owned())
    }

    /// Lists page by page, and returns the resourceVersion of the list.
    pub(crate) async fn list(
        &self,
        namespace: Option<&str>,
        selector: &str,
        each: impl FnMut(Arc<Object>),
    ) -> Result<String, ApiError> {
        self.list_some(namespace, selector, |_| true, each).await
    }

    /// The same, but what is not `wanted` costs only a scan.
    pub(crate) async fn list_some(
        &self,
        namespace: Option<&str>,
        selector: &str,
        wanted: impl Fn(&Header<'_>) -> bool,
        mut each: impl FnMut(Arc<Object>),
    ) -> Result<String, ApiError> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: kube::core::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let mut params = ListParams::default().limit(PAGE_SIZE);
        params.label_selector = Some(selector.to_owned()).filter(|selector| !selector.is_empty());
        let (request, names, compressor) =
            (self.request(namespace), &self.connection.names, self.connection.compressor(self.kind));
        let mut remaining = None;
        loop {
            let mut page =
                if self.kind.metadata_only { request.list_metadata(&params) } else { request.list(&params) }?;
            let (began, size) = (Instant::now(), params.limit.unwrap_or(PAGE_SIZE));
            // Long replies grow a connection's buffer to 400 kB for good, so it ends with the last page of a long list.
            if remaining.is_some_and(|remaining| remaining <= i64::from(size)) {
                page.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            let reply = match self.connection.download(page).await {
                Err(error) if size > 1 && (matches!(error, ApiError::Interrupted(_)) || error.is(504)) => {
                    params.limit = Some(size.div_ceil(8));
                    continue;
                }
                reply => reply?,
            };
            params.limit = Some(next_page_size(size, reply.body.len(), began.elapsed()));
            let page: Page<'_> = serde_json::from_str(reply.text()?)?;
            // The texts first, side by side: as newer versions replace them, they leave one hole and not many small ones.
            let mut texts = Vec::new();
            for item in page.items.iter().flatten() {
                let scanned = Some(Scanned::new(item.get())?).filter(|scanned| wanted(scanned.header()));
                texts.extend(scanned.map(|scanned| scanned.compact(self.kind, names, Some(&compressor))));
            }
            for text in texts {
                each(Arc::new(text.into_object()));
            }
            remaining = page.metadata.remaining_item_count;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    fn patch_params(&self, dry_run: bool) -> PatchParams {
        PatchParams { dry_run, field_manager: Some(self.connection.names.operator.clone()), ..PatchParams::default() }
    }

    pub(crate) async fn merge(
        &self,
        key: &Key,
        endpoint: Endpoint,
        patch: &Value,
        dry_run: bool,
    ) -> Result<Written, ApiError> {
        self.send(self.merge_request(key, endpoint, patch, dry_run)?).await
    }

    pub(crate) async fn json_patch(
        &self,
        key: &Key,
        endpoint: Endpoint,
        operations: &Value,
        dry_run: bool,
    ) -> Result<Written, ApiError> {
        let mut request = self.merge_request(key, endpoint, operations, dry_run)?;
        request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json-patch+json"));
        self.send(request).await
    }

    fn merge_request(
        &self,
        key: &Key,
        endpoint: Endpoint,
        patch: &Value,
        dry_run: bool,
    ) -> Result<http::Request<Vec<u8>>, ApiError> {
        let (request, params, patch) = (self.request(key.namespace()), self.patch_params(dry_run), Patch::Merge(patch));
        Ok(match endpoint {
            Endpoint::Main => request.patch(key.name(), &params, &patch)?,
            Endpoint::Status => request.patch_subresource("status", key.name(), &params, &patch)?,
        })
    }

    pub(crate) async fn apply(&self, key: &Key, body: &impl Serialize) -> Result<Written, ApiError> {
        // The server refuses an apply with an unknown field anyway. Validation would only parse it again, for repeated keys.
        let params = self.patch_params(false).force().validation_ignore();
        self.send(self.request(key.namespace()).patch(key.name(), &params, &Patch::Apply(body))?).await
    }

    /// Whether the server would take `body` as a new object, if its name were free.
    pub(crate) async fn is_valid(&self, key: &Key, body: &Value) -> bool {
        let params = PostParams { dry_run: true, field_manager: None };
        let Ok(request) = self.request(key.namespace()).create(&params, body.to_string().into()) else { return false };
        self.send(request).await.err().is_none_or(|error| error.is(409))
    }

    /// Deletes this very version, and fails with 409 for any other. Returns the object if it lingers.
    pub(crate) async fn delete(&self, object: &Object, cascade: Cascade) -> Result<Option<Arc<Object>>, ApiError> {
        let resource_version = (object.version != 0).then(|| object.version.to_string());
        let only_this = Preconditions { uid: Some(object.uid.to_string()), resource_version };
        let params = if cascade == Cascade::Orphan { DeleteParams::orphan() } else { DeleteParams::background() };
        let params = params.preconditions(only_this);
        match self.connection.send(self.request(object.key.namespace()).delete(object.key.name(), &params)?).await {
            Ok(reply) => Ok(self.parse(reply.text()?).ok().filter(|object| object.terminating)),
            Err(error) if error.is(404) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// After a page of `size` objects that had this many `bytes`, and `took` this long.
fn next_page_size(size: u32, bytes: usize, took: Duration) -> u32 {
    let load = (bytes as f64 / PAGE_BYTES as f64).max(took.div_duration_f64(PAGE_TIME));
    ((f64::from(size) / load.max(0.5)) as u32).clamp(1, PAGE_SIZE)
}

/// Reads warnings of the form `299 - "unknown field \"status.size\""`.
fn pruned_fields(reply: &Reply) -> Vec<String> {
    let field = |warning: &String| Some(warning.split_once("unknown field ")?.1.trim_matches(['\\', '"']).to_owned());
    reply.warnings.iter().filter_map(field).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_shrink_when_they_are_large_or_slow_and_grow_back() {
        for (size, mebibytes, seconds, next) in
            [(500, 1, 1, 500), (500, 80, 1, 100), (500, 1, 30, 250), (100, 1, 1, 200), (1, 1, 50, 1)]
        {
            assert_eq!(next_page_size(size, mebibytes << 20, Duration::from_secs(seconds)), next);
        }
    }
}
