//! The trait through which a user says how to reach one sort of outside resource.

use crate::error::Result;
use serde::{Serialize, de::DeserializeOwned};

/// Something outside the cluster, as it should be. An [`#[external]`](macro@crate::external) function returns it.
///
/// The value holds only what you want to set, so that one from [`read`](Self::read) equals it when there is nothing to
/// do. The methods need nothing but the service, so a unit test calls them with no cluster.
///
/// ```
/// use operator_core::prelude::*;
/// use std::{collections::BTreeMap, sync::Mutex};
///
/// /// Stands for a client of the real service. It keeps the buckets by the key that made them.
/// #[derive(Default)]
/// struct Cloud(Mutex<BTreeMap<String, Bucket>>);
///
/// #[derive(Clone, Debug, PartialEq, Serialize)]
/// struct Bucket {
///     quota: u32,
/// }
///
/// impl External for Bucket {
///     type Service = Cloud;
///     type Id = String;
///
///     async fn find(cloud: &Cloud, key: &str) -> Result<Option<String>> {
///         Ok(cloud.0.lock().unwrap().contains_key(key).then(|| key.to_owned()))
///     }
///     async fn read(cloud: &Cloud, id: &String) -> Result<Option<Self>> {
///         Ok(cloud.0.lock().unwrap().get(id).cloned())
///     }
///     async fn create(&self, cloud: &Cloud, key: &str) -> Result<String> {
///         cloud.0.lock().unwrap().insert(key.to_owned(), self.clone());
///         Ok(key.to_owned())
///     }
///     async fn update(&self, cloud: &Cloud, id: &String) -> Result<()> {
///         cloud.0.lock().unwrap().insert(id.clone(), self.clone());
///         Ok(())
///     }
///     async fn delete(cloud: &Cloud, id: &String) -> Result<()> {
///         cloud.0.lock().unwrap().remove(id);
///         Ok(())
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<()> {
/// let (cloud, bucket) = (Cloud::default(), Bucket { quota: 5 });
/// let id = bucket.create(&cloud, "key").await?;
/// assert_eq!(Bucket::find(&cloud, "key").await?, Some(id.clone()));
/// assert_eq!(Bucket::read(&cloud, &id).await?, Some(bucket));
/// # Ok(())
/// # }
/// ```
pub trait External: PartialEq + Serialize + Sized + Send + Sync + 'static {
    /// The client of the service. The operator needs a [`State`](crate::State) of this type.
    type Service: Send + Sync + 'static;

    /// What the service calls the resource. It is stored on the object and shown in Events, so it must be no secret.
    type Id: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// What [`create`](Self::create) made with this key, if that exists. It settles a creation whose answer was lost,
    /// and proves that an id in a backup is the operator's own.
    fn find(service: &Self::Service, key: &str) -> impl Future<Output = Result<Option<Self::Id>>> + Send;

    /// The resource as it is. `None` means that it does not exist, and never that the service did not answer.
    fn read(service: &Self::Service, id: &Self::Id) -> impl Future<Output = Result<Option<Self>>> + Send;

    /// Makes the resource, and leaves `key` where [`find`](Self::find) will see it: in a tag, or in its name. The key
    /// is 32 hex digits.
    fn create(&self, service: &Self::Service, key: &str) -> impl Future<Output = Result<Self::Id>> + Send;

    /// Makes the resource equal to this value.
    fn update(&self, service: &Self::Service, id: &Self::Id) -> impl Future<Output = Result<()>> + Send;

    /// Deletes the resource. An error is passed over if [`read`](Self::read) then finds it gone.
    fn delete(service: &Self::Service, id: &Self::Id) -> impl Future<Output = Result<()>> + Send;
}
