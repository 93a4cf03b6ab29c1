//! The service's two sorts of things, and how to reach them.

use operator_core::prelude::*;
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use std::time::Duration;

pub(crate) struct Access {
    http: reqwest::Client,
    url: reqwest::Url,
}

impl Access {
    pub(crate) fn new(url: String) -> Result<Self> {
        // Without a timeout, a service that hangs would hold its workers for ever.
        let http = reqwest::Client::builder().timeout(Duration::from_secs(10)).no_proxy().build()?;
        Ok(Self { http, url: url.parse()? })
    }

    /// `None` for a 404.
    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: impl Serialize,
    ) -> Result<Option<T>> {
        // By segments, as an imported id is a user's text.
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| "the service's URL can have no path")?.extend(path);
        let response = self.http.request(method, url).json(&body).send().await?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            _ => Ok(Some(response.error_for_status()?.json().await?)),
        }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RemoteResource {
    pub(crate) description: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RemoteGrant {
    /// The resource's id.
    pub(crate) resource: String,
    pub(crate) user: String,
    pub(crate) role: String,
}

/// The service treats both alike.
macro_rules! collection {
    ($type:ty, $name:literal) => {
        impl External for $type {
            type Service = Access;
            type Id = String;

            async fn find(access: &Access, key: &str) -> Result<Option<String>> {
                access.send(Method::GET, &[$name, "by-key", key], ()).await
            }

            async fn read(access: &Access, id: &String) -> Result<Option<Self>> {
                access.send(Method::GET, &[$name, id], ()).await
            }

            async fn create(&self, access: &Access, key: &str) -> Result<String> {
                Ok(access.send(Method::POST, &[$name, "by-key", key], self).await?.ok_or("no such collection")?)
            }

            async fn update(&self, access: &Access, id: &String) -> Result<()> {
                Ok(access.send(Method::PUT, &[$name, id], self).await?.ok_or("it has just been deleted")?)
            }

            async fn delete(access: &Access, id: &String) -> Result<()> {
                access.send::<()>(Method::DELETE, &[$name, id], ()).await.map(drop)
            }
        }
    };
}

collection!(RemoteResource, "resources");
collection!(RemoteGrant, "grants");
