//! A service of buckets, which notes what is done to it.

use crate::support::Journal;
use operator_core::prelude::*;
use parking_lot::{Mutex, MutexGuard};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Bucket {
    name: String,
    quota: i32,
}

impl Bucket {
    pub(crate) fn new(name: &str, quota: i32) -> Self {
        Self { name: name.into(), quota }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Cloud {
    /// While `answer` is closed it hangs, with `service` it fails, and with `quota` it throttles.
    pub(crate) gates: Journal,
    contents: Arc<Mutex<Contents>>,
}

#[derive(Default)]
struct Contents {
    /// By id, with the key that made it.
    buckets: BTreeMap<String, (String, Bucket)>,
    made: usize,
    calls: usize,
}

impl Contents {
    fn add(&mut self, key: &str, bucket: Bucket) -> String {
        self.made += 1;
        self.buckets.insert(self.made.to_string(), (key.into(), bucket));
        self.made.to_string()
    }
}

impl Cloud {
    /// Makes one as someone else would, and returns its id.
    pub(crate) fn add(&self, bucket: Bucket) -> String {
        self.contents.lock().add("", bucket)
    }

    /// Sets the quota, or deletes the bucket.
    pub(crate) fn tamper(&self, id: &str, quota: Option<i32>) {
        let buckets = &mut self.contents.lock().buckets;
        let (key, bucket) = buckets.remove(id).unwrap();
        buckets.extend(quota.map(|quota| (id.to_owned(), (key, Bucket { quota, ..bucket }))));
    }

    pub(crate) fn buckets(&self) -> Vec<Bucket> {
        self.contents.lock().buckets.values().map(|(_, bucket)| bucket.clone()).collect()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.buckets().into_iter().map(|bucket| bucket.name).collect()
    }

    pub(crate) fn calls(&self) -> usize {
        self.contents.lock().calls
    }

    /// The creations, updates and deletions since the last call.
    pub(crate) fn take_changes(&self) -> Vec<String> {
        self.gates.take()
    }

    async fn call(&self) -> Result<MutexGuard<'_, Contents>> {
        self.gates.pass("answer").await;
        self.gates.check("service")?;
        self.gates.check("quota").map_err(|_| Error::retry_after(Duration::from_secs(10), "too many requests"))?;
        let mut contents = self.contents.lock();
        contents.calls += 1;
        Ok(contents)
    }
}

impl External for Bucket {
    type Service = Cloud;
    type Id = String;

    async fn find(cloud: &Cloud, key: &str) -> Result<Option<String>> {
        Ok(cloud.call().await?.buckets.iter().find(|(_, (own, _))| own == key).map(|(id, _)| id.clone()))
    }

    async fn read(cloud: &Cloud, id: &String) -> Result<Option<Self>> {
        Ok(cloud.call().await?.buckets.get(id).map(|(_, bucket)| bucket.clone()))
    }

    async fn create(&self, cloud: &Cloud, key: &str) -> Result<String> {
        let id = cloud.call().await?.add(key, self.clone());
        cloud.gates.note(format!("create {}", self.name));
        Ok(id)
    }

    async fn update(&self, cloud: &Cloud, id: &String) -> Result<()> {
        cloud.call().await?.buckets.get_mut(id).ok_or("not found")?.1 = self.clone();
        cloud.gates.note(format!("update {}", self.name));
        Ok(())
    }

    async fn delete(cloud: &Cloud, id: &String) -> Result<()> {
        // The bucket holds the one named `inner`.
        if cloud.contents.lock().buckets.get(id).is_some_and(|(_, bucket)| bucket.name == "bucket")
            && cloud.names().contains(&"inner".into())
        {
            return Err("it is in use".into());
        }
        let (_, bucket) = cloud.call().await?.buckets.remove(id).ok_or("not found")?;
        cloud.gates.note(format!("delete {}", bucket.name));
        Ok(())
    }
}
