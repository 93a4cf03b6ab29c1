//! Reads and writes of one kind's objects.

use super::{
    connection::{Connection, Reply},
    error::ApiError,
};
use crate::object::{
    cached::{Key, Object, Scanned},
    kind::KindRef,
};
use http::{HeaderValue, header};
use kube::core::{
    Request,
    params::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use std::sync::Arc;

const PAGE_SIZE: u32 = 500;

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
        Ok(Arc::new(Scanned::new(json)?.into_object(self.kind, &self.connection.names)))
    }

    async fn send(&self, mut request: http::Request<Vec<u8>>) -> Result<Written, ApiError> {
        if self.kind.metadata_only {
            let accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
            request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(accept));
        }
        let reply = self.connection.send(request).await?;
        Ok(Written { object: self.parse(reply.text()?)?, pruned: pruned_fields(&reply) })
    }

    pub(crate) async fn get(&self, key: &Key) -> Result<Option<Arc<Object>>, ApiError> {
        match self.send(self.request(key.namespace()).get(key.name(), &GetParams::default())?).await {
            Ok(found) => Ok(Some(found.object)),
            // Without details it is the kind that is missing, and the object may well come back with it.
            Err(ApiError::Refused(status))
                if status.code == 404 && status.details.as_ref().is_some_and(|details| !details.name.is_empty()) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Lists page by page, and returns the resourceVersion of the list.
    pub(crate) async fn list(
        &self,
        namespace: Option<&str>,
        selector: &str,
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
        let (request, names) = (self.request(namespace), &self.connection.names);
        loop {
            let page = if self.kind.metadata_only { request.list_metadata(&params) } else { request.list(&params) };
            let reply = self.connection.send(page?).await?;
            let page: Page<'_> = serde_json::from_str(reply.text()?)?;
            // The texts first, side by side: as newer versions replace them, they leave one hole and not many small ones.
            let texts = page.items.iter().flatten().map(|item| Ok(Scanned::new(item.get())?.compact(self.kind, names)));
            for text in texts.collect::<Result<Vec<_>, ApiError>>()? {
                each(Arc::new(text.into_object()));
            }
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
        let (request, params, patch) = (self.request(key.namespace()), self.patch_params(dry_run), Patch::Merge(patch));
        self.send(match endpoint {
            Endpoint::Main => request.patch(key.name(), &params, &patch)?,
            Endpoint::Status => request.patch_subresource("status", key.name(), &params, &patch)?,
        })
        .await
    }

    pub(crate) async fn apply(&self, key: &Key, body: &Value) -> Result<Written, ApiError> {
        let params = self.patch_params(false).force();
        self.send(self.request(key.namespace()).patch(key.name(), &params, &Patch::Apply(body))?).await
    }

    /// Whether the server would take `body` as a new object, if its name were free.
    pub(crate) async fn is_valid(&self, key: &Key, body: &Value) -> bool {
        let params = PostParams { dry_run: true, field_manager: None };
        let Ok(request) = self.request(key.namespace()).create(&params, body.to_string().into()) else { return false };
        self.send(request).await.err().is_none_or(|error| error.is(409))
    }

    /// Deletes this very version, and fails with 409 for any other. Returns the object if it lingers.
    pub(crate) async fn delete(&self, object: &Object) -> Result<Option<Arc<Object>>, ApiError> {
        let resource_version = (object.version != 0).then(|| object.version.to_string());
        let only_this = Preconditions { uid: Some(object.uid.to_string()), resource_version };
        let params = DeleteParams::background().preconditions(only_this);
        match self.connection.send(self.request(object.key.namespace()).delete(object.key.name(), &params)?).await {
            Ok(reply) => Ok(self.parse(reply.text()?).ok().filter(|object| object.terminating)),
            Err(error) if error.is(404) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Reads warnings of the form `299 - "unknown field \"status.size\""`.
fn pruned_fields(reply: &Reply) -> Vec<String> {
    let field = |warning: &String| Some(warning.split_once("unknown field ")?.1.trim_matches(['\\', '"']).to_owned());
    reply.warnings.iter().filter_map(field).collect()
}
