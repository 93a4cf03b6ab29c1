use super::*;
use crate::object::{cached::Scanned, names::Names};
use k8s_openapi::api::core::v1::Pod;

fn pod(uid: &str, version: u64) -> Arc<Object> {
    let json = format!(r#"{{"metadata":{{"namespace":"ns","name":"a","uid":"{uid}","resourceVersion":"{version}"}}}}"#);
    Arc::new(Scanned::new(&json).unwrap().into_object(&KindRef::of::<Pod>(), &Names::new("op").unwrap()))
}

fn store() -> (Arc<Store>, impl Fn() -> Option<u64>) {
    let store = Store::new(KindRef::of::<Pod>(), Selector::default(), &[]);
    (store.clone(), move || store.get(&Key::new(Some("ns"), "a")).map(|object| object.version))
}

#[test]
fn a_late_watch_does_not_undo_our_writes() {
    let (store, version) = store();
    store.written(&pod("new", 9));
    store.observed(0, pod("old", 3), WatchEvent::Added);
    store.observed(0, pod("old", 4), WatchEvent::Deleted);
    assert_eq!(version(), Some(9));
    store.deleted(&pod("new", 9));
    store.observed(0, pod("new", 9), WatchEvent::Added);
    assert_eq!(version(), None);
}

#[test]
fn a_late_reply_does_not_bring_back_what_the_watch_removed() {
    let (store, version) = store();
    store.observed(0, pod("u", 5), WatchEvent::Added);
    store.observed(0, pod("u", 6), WatchEvent::Deleted);
    store.written(&pod("u", 5));
    assert_eq!(version(), None);
}

#[test]
fn a_store_lags_if_it_lacks_a_creation_an_edit_or_a_deletion() {
    let (store, _) = store();
    let listing = |version| HashMap::from([(Key::new(Some("ns"), "a"), version)]);
    assert!(!store.has_reached(0, 9, &listing(5)));
    store.observed(0, pod("u", 5), WatchEvent::Added);
    let verdicts = [listing(5), listing(6), HashMap::new()].map(|listed| store.has_reached(0, 9, &listed));
    assert_eq!(verdicts, [true, false, false]);
}

#[test]
fn a_listing_removes_what_went_but_not_what_we_made_since() {
    let (store, version) = store();
    for (written, kept) in [(5, None), (11, Some(11))] {
        store.begin_listing(0);
        store.written(&pod("u", written));
        store.end_listing(0, 10, |_| false);
        assert_eq!(version(), kept);
    }
}

#[test]
fn a_listing_with_an_earlier_version_says_that_the_server_went_back() {
    #[derive(Default)]
    struct Log(Mutex<Vec<&'static str>>);
    impl Listener for Log {
        fn update(self: Arc<Self>, update: &Update<'_>) {
            self.0.lock().push(match update {
                Update::WentBack { .. } => "went back",
                Update::Removed { .. } => "removed",
                _ => "present",
            });
        }
    }
    for (listed, at, expected) in [
        (Some(12), 20, &["present"][..]),
        (Some(5), 20, &["went back", "present"]),
        (None, 20, &["removed"]),
        (None, 8, &["went back", "removed"]),
    ] {
        let ((store, _), log) = (store(), Arc::<Log>::default());
        store.observed(0, pod("u", 9), WatchEvent::Added);
        store.listen(&log, |_| {});
        store.begin_listing(0);
        listed.into_iter().for_each(|version| store.listed(0, pod("u", version)));
        store.end_listing(0, at, |_| listed.is_some());
        assert_eq!(*log.0.lock(), expected, "{listed:?} at {at}");
    }
}
