//! A stand-in for a real service, on loopback. Like many, it makes a second thing whenever it is asked twice.
//!
//! `GET /` shows all that it has.

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use serde::Serialize;
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc};
use tokio::{
    net::TcpListener,
    sync::{Mutex, OnceCell},
};

#[derive(Clone, Serialize)]
struct Thing {
    collection: String,
    key: String,
    value: Value,
}

#[derive(Default)]
struct Things {
    by_id: BTreeMap<String, Thing>,
    made: u64,
}

type Shared = State<Arc<Mutex<Things>>>;
/// A collection, and a key or an id.
type Place = Path<(String, String)>;
type Reply<T> = Result<Json<T>, StatusCode>;

/// Returns its URL. It runs once in a process and on a thread of its own, so that it outlives the crashes of `check`.
pub(crate) async fn start() -> std::io::Result<String> {
    static URL: OnceCell<String> = OnceCell::const_new();
    URL.get_or_try_init(async || spawn()).await.cloned()
}

fn spawn() -> std::io::Result<String> {
    let routes = Router::new()
        .route("/", get(async |things: Shared| Json(things.lock().await.by_id.clone())))
        .route("/{collection}/by-key/{key}", get(find).post(create))
        .route("/{collection}/{id}", get(read).put(update).delete(delete))
        .with_state(Arc::default());
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let url = format!("http://{}", listener.local_addr()?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || runtime.block_on(async { axum::serve(TcpListener::from_std(listener)?, routes).await }));
    Ok(url)
}

fn reply<T>(found: Option<T>) -> Reply<T> {
    found.map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn find(things: Shared, Path((collection, key)): Place) -> Reply<String> {
    let things = things.lock().await;
    let found = things.by_id.iter().find(|(_, thing)| thing.collection == collection && thing.key == key);
    reply(found.map(|(id, _)| id.clone()))
}

async fn create(things: Shared, Path((collection, key)): Place, Json(value): Json<Value>) -> Json<String> {
    let mut things = things.lock().await;
    things.made += 1;
    let id = format!("{collection}-{}", things.made);
    things.by_id.insert(id.clone(), Thing { collection, key, value });
    Json(id)
}

async fn read(things: Shared, Path((_, id)): Place) -> Reply<Value> {
    reply(things.lock().await.by_id.get(&id).map(|thing| thing.value.clone()))
}

async fn update(things: Shared, Path((_, id)): Place, Json(value): Json<Value>) -> Reply<()> {
    reply(things.lock().await.by_id.get_mut(&id).map(|thing| thing.value = value))
}

async fn delete(things: Shared, Path((_, id)): Place) -> Reply<()> {
    reply(things.lock().await.by_id.remove(&id).map(drop))
}
