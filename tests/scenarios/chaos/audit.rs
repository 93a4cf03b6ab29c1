//! Holds the chaos operator's journal and the cluster against the promises.

use super::Tally;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Journal {
    /// By UID.
    lives: BTreeMap<String, Life>,
    /// What no later work can put right.
    pub(super) breaches: Vec<String>,
    counts: BTreeMap<&'static str, usize>,
}

#[derive(Default)]
struct Life {
    /// The result of each step's last run.
    ran: BTreeMap<String, String>,
    returned: BTreeMap<String, String>,
    /// The size when the state was first known to be stored.
    first_size: Option<String>,
    /// Every value that the field handler was given, and the newest that it got back as `old`.
    sizes: BTreeSet<String>,
    old: Option<u64>,
    is_cleaning: bool,
    is_cleaned: bool,
}

impl Journal {
    /// With `is_atomic`, a result and its handler's progress are one write, so each proves the other.
    pub(super) fn read(text: &str, is_atomic: bool) -> Self {
        let mut journal = Self::default();
        for line in text.lines() {
            if let Some(breach) = journal.take_in(line, is_atomic) {
                journal.breaches.push(format!("{breach}: {line}"));
            }
        }
        journal
    }

    fn take_in(&mut self, line: &str, is_atomic: bool) -> Option<&'static str> {
        let words: Vec<_> = line.split(' ').collect();
        let life = self.lives.entry(words[0].into()).or_default();
        let mut count = |what, happened: bool| *self.counts.entry(what).or_default() += usize::from(happened);
        match words[1..] {
            ["ran", id, value] => {
                count("steps: run", true);
                count("steps: run again, as never stored", life.ran.insert(id.into(), value.into()).is_some());
                life.returned.contains_key(id).then_some("a stored step ran again")
            }
            ["returned", id, value] => {
                count("steps: replayed", life.returned.insert(id.into(), value.into()).is_some());
                life.ran.get(id).is_none_or(|ran| ran != value).then_some("a step returned what it never made")
            }
            ["creating", _] if life.is_cleaning => Some("a creation ran after the cleanup began"),
            ["creating", serial] => (is_atomic && serial != "null").then_some("a stored creation ran again"),
            ["known", size] => {
                life.first_size.get_or_insert(size.into());
                None
            }
            ["resized", old, new, shown] => {
                count("field handler runs", true);
                let is_known = old == "null" || life.sizes.contains(old);
                let has_gone_back = std::mem::replace(&mut life.old, old.parse().ok()) > life.old;
                life.sizes.insert(new.into());
                (!is_known || has_gone_back || old == new || is_atomic && old != shown)
                    .then_some("`old` is not what the handler last completed")
            }
            ["cleaning"] => {
                life.is_cleaning = true;
                None
            }
            ["cleaned"] => {
                count("objects: cleaned up", !std::mem::replace(&mut life.is_cleaned, true));
                None
            }
            _ => Some("the line is not understood"),
        }
    }

    pub(super) fn count_into(&self, tally: &Tally) {
        tally.add("objects: handled", self.lives.len());
        self.counts.iter().for_each(|(what, count)| tally.add(*what, *count));
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// All that keeps the cluster from being at rest. The journal must be read after the objects.
///
/// `shared` is the data that each Machine's settings must have.
pub(super) fn owed(
    journal: &Journal,
    machines: &[Value],
    maps: &[Value],
    shared: &Value,
    collects_garbage: bool,
) -> Vec<String> {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    for map in maps {
        let parent = text(&map["metadata"]["labels"]["chaos.example.com/operator-core.parent-uid"]);
        children.entry(parent).or_default().push(map);
    }
    let (mut owed, mut gone) = (Vec::new(), BTreeSet::from_iter(journal.lives.keys().map(String::as_str)));
    for machine in machines {
        let (name, uid) = (text(&machine["metadata"]["name"]), text(&machine["metadata"]["uid"]));
        gone.remove(uid);
        let children = children.remove(uid).unwrap_or_default();
        let problem =
            journal.lives.get(uid).map_or(Some("was never handled"), |life| lacks(machine, life, &children, shared));
        owed.extend(
            problem.map(|problem| format!("{name} {uid} {problem}: {} {}", machine["spec"], machine["status"])),
        );
    }
    let uncleaned = gone.into_iter().filter(|uid| !journal.lives[*uid].is_cleaned);
    owed.extend(uncleaned.map(|uid| format!("{uid} went without its cleanup")));
    for (uid, orphans) in children {
        let left = orphans.into_iter().filter(|map| collects_garbage || map["metadata"]["namespace"] == "far");
        owed.extend(left.map(|map| format!("{} of {uid} is left over", place(map))));
    }
    owed
}

/// Each Machine has the one disk that its status names, and there are no others.
pub(super) fn owed_outside(machines: &[Value], disks: Vec<(String, String)>) -> Vec<String> {
    let disk = |machine: &Value| {
        let content = format!("{} {}", text(&machine["metadata"]["uid"]), machine["spec"]["size"]);
        (text(&machine["status"]["disk"]).to_owned(), content)
    };
    let (wanted, disks) = (BTreeSet::from_iter(machines.iter().map(disk)), BTreeSet::from_iter(disks));
    let missing = wanted.difference(&disks).map(|disk| format!("the disk {disk:?} is missing"));
    missing.chain(disks.difference(&wanted).map(|disk| format!("the disk {disk:?} is left over"))).collect()
}

fn place(map: &Value) -> String {
    format!("{}/{}", text(&map["metadata"]["namespace"]), text(&map["metadata"]["name"]))
}

fn lacks(machine: &Value, life: &Life, children: &[&Value], shared: &Value) -> Option<&'static str> {
    let (metadata, size, status) = (&machine["metadata"], &machine["spec"]["size"], &machine["status"]);
    let (plates, parts): (Vec<&Value>, Vec<&Value>) = children.iter().partition(|map| map["data"]["plate"].is_string());
    let parts: BTreeMap<_, _> = parts.into_iter().map(|map| (place(map), map["data"].clone())).collect();
    let wanted = (0..machine["spec"]["parts"].as_u64().unwrap()).map(|number| {
        let namespace = if number == 0 { "far" } else { "near" };
        (format!("{namespace}/{}-{number}", text(&metadata["name"])), json!({"size": size.to_string()}))
    });
    let wanted = wanted.chain([(format!("near/{}-settings", text(&metadata["name"])), shared.clone())]);
    let is_unedited = status["updated"].is_null() && life.first_size == Some(size.to_string());
    let checks = [
        (metadata["deletionTimestamp"].is_null(), "is still being deleted"),
        (!life.is_cleaning, "was cleaned up, but is not going"),
        (metadata["finalizers"] == json!(["chaos.example.com/finalizer"]), "lacks its finalizer"),
        (life.returned.get("serial").is_some_and(|serial| status["serial"] == *serial), "lacks its serial"),
        (status["resized"] == *size, "was not resized"),
        (status["updated"] == *size || is_unedited, "was not updated"),
        (plates.len() == 1 && plates[0]["data"]["plate"] == metadata["uid"], "has not exactly its own plate"),
        (parts == wanted.collect::<BTreeMap<_, _>>(), "has the wrong parts"),
    ];
    checks.into_iter().find(|(holds, _)| !holds).map(|(_, problem)| problem)
}

#[test]
fn the_audit_sees_breaches() {
    for lines in [
        "u ran a 1\nu returned a 1\nu ran a 2",
        "u ran a 1\nu ran a 2\nu returned a 1",
        "u creating \"serial\"",
        "u resized null 1 null\nu resized null 2 1",
        "u resized 1 2 1",
    ] {
        assert_eq!(Journal::read(lines, true).breaches.len(), 1, "{lines}");
    }
    assert_eq!(
        owed(&Journal::read("u creating null", true), &[], &[], &json!({}), true),
        ["u went without its cleanup"]
    );
    let machine = [json!({"metadata": {"uid": "u"}, "spec": {"size": 1}, "status": {"disk": "a"}})];
    let disks = |ids: &[&str]| ids.iter().map(|id| (id.to_string(), "u 1".to_owned())).collect();
    assert_eq!([&[][..], &["a"], &["a", "b"]].map(|ids| owed_outside(&machine, disks(ids)).len()), [1, 0, 1]);
}
