//! When timers, daemons and retries run, to the millisecond.

use crate::{
    bench::{Bench, run},
    cluster::Endpoint,
    widget::Widget,
};
use operator_core::prelude::*;
use serde_json::json;
use std::{sync::atomic::Ordering::SeqCst, time::Duration};

async fn work(seconds: u64) {
    crate::server::pause(Duration::from_secs(seconds)).await;
}

/// Each gap is the given number of seconds, less a jitter of up to a fifth.
#[track_caller]
fn assert_backoff(times: &[u64], seconds: &[u64]) {
    let gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).take(seconds.len()).collect();
    assert_eq!(gaps.len(), seconds.len(), "{gaps:?}");
    assert!(gaps.iter().zip(seconds).all(|(gap, full)| (full * 800..=full * 1000).contains(gap)), "{gaps:?}");
    assert!(gaps.iter().zip(seconds).any(|(gap, full)| *gap < full * 1000), "no jitter in {gaps:?}");
}

#[test]
fn an_interval_counts_from_the_end_of_a_run() {
    #[timer(interval = "10s")]
    async fn tick(_: &Widget, bench: State<Bench>) {
        bench.mark("tick");
        work(3).await;
    }
    run(handlers![tick], async |bench| {
        bench.until(40).await;
        assert_eq!(bench.seconds("tick"), [0, 13, 26, 39]);
    });
}

#[test]
fn sharp_keeps_its_grid_and_skips_missed_ticks() {
    #[timer(interval = "10s", sharp)]
    async fn tick(_: &Widget, bench: State<Bench>) {
        work(if bench.mark("tick") == 2 { 25 } else { 3 }).await;
    }
    run(handlers![tick], async |bench| {
        bench.until(65).await;
        assert_eq!(bench.seconds("tick"), [0, 10, 40, 50, 60]);
    });
}

#[test]
fn idle_alone_runs_once_after_each_burst_of_edits() {
    #[timer(idle = "10s")]
    async fn tick(_: &Widget, bench: State<Bench>) {
        bench.mark("tick");
    }
    run(handlers![tick], async |bench| {
        bench.resize_at(30, 1).await;
        bench.resize_at(35, 2).await;
        bench.patch_at(40, Endpoint::Status, json!({"status": {"create": "no edit"}})).await;
        bench.until(1000).await;
        assert_eq!(bench.seconds("tick"), [10, 45]);
    });
}

#[test]
fn idle_alone_notices_an_edit_in_the_millisecond_of_its_run() {
    #[timer(idle = "10s")]
    async fn tick(_: &Widget, bench: State<Bench>) {
        if bench.mark("tick") == 1 {
            bench.resize_at(10, 1).await;
        }
    }
    run(handlers![tick], async |bench| {
        bench.until(100).await;
        assert_eq!(bench.seconds("tick"), [10, 20]);
    });
}

#[test]
fn idle_holds_an_interval_back() {
    #[timer(interval = "4s", idle = "10s")]
    async fn tick(_: &Widget, bench: State<Bench>) {
        bench.mark("tick");
    }
    run(handlers![tick], async |bench| {
        bench.resize_at(19, 1).await;
        bench.until(35).await;
        assert_eq!(bench.seconds("tick"), [10, 14, 18, 29, 33]);
    });
}

#[test]
fn a_timers_own_edit_does_not_count_against_idle() {
    #[timer(interval = "4s", idle = "10s")]
    async fn tick(_: &Widget, edit: Edit<Widget>, bench: State<Bench>) {
        edit.set_label("ticks", &bench.mark("tick").to_string());
    }
    run(handlers![tick], async |bench| {
        bench.until(23).await;
        assert_eq!(bench.seconds("tick"), [10, 14, 18, 22]);
        assert_eq!(bench.widget().unwrap()["metadata"]["labels"]["ticks"], "4");
    });
}

#[test]
fn an_initial_delay_puts_off_only_the_first_run() {
    #[timer(interval = "10s", initial_delay = "25s")]
    async fn tick(_: &Widget, bench: State<Bench>) {
        bench.mark("tick");
    }
    #[daemon(initial_delay = "7s")]
    async fn attend(_: &Widget, bench: State<Bench>) {
        bench.mark("attend");
    }
    run(handlers![tick, attend], async |bench| {
        bench.resize_at(5, 1).await;
        bench.until(50).await;
        assert_eq!((bench.seconds("tick"), bench.seconds("attend")), (vec![25, 35, 45], vec![7]));
    });
}

#[test]
fn cron_follows_its_time_zone() {
    #[timer(cron = "30 9 * * *", time_zone = "Europe/Berlin")]
    async fn tick(_: &Widget, bench: State<Bench>) {
        bench.mark("tick");
    }
    const HOUR: u64 = 3600;
    run(handlers![tick], async |bench| {
        bench.until(36 * HOUR).await;
        assert_eq!(bench.seconds("tick"), [8 * HOUR + 1800, 32 * HOUR + 1800]);
    });
}

#[test]
fn missed_cron_runs_are_skipped() {
    #[timer(cron = "* * * * *")]
    async fn tick(_: &Widget, bench: State<Bench>) {
        work(if bench.mark("tick") == 1 { 150 } else { 0 }).await;
    }
    run(handlers![tick], async |bench| {
        bench.until(310).await;
        assert_eq!(bench.seconds("tick"), [60, 240, 300]);
    });
}

#[test]
fn runs_of_one_function_never_overlap() {
    #[timer(interval = "2s", sharp)]
    #[on_update(spec.size)]
    async fn both(_: &Widget, cx: Context, bench: State<Bench>) {
        bench.mark(if cx.cause() == Cause::Timer { "tick" } else { "update" });
        work(5).await;
    }
    run(handlers![both], async |bench| {
        bench.resize_at(7, 1).await;
        bench.until(23).await;
        assert_eq!((bench.seconds("tick"), bench.seconds("update")), (vec![0, 6, 16, 22], vec![11]));
    });
}

#[test]
fn an_edit_reschedules() {
    #[timer(interval = |widget| Duration::from_secs(widget.spec.size.unwrap() as u64))]
    async fn tick(_: &Widget, bench: State<Bench>) {
        bench.mark("tick");
    }
    run(handlers![tick], async |bench| {
        bench.resize_at(12, 100).await;
        bench.resize_at(50, 45).await;
        bench.resize_at(70, 5).await;
        bench.until(78).await;
        assert_eq!(bench.seconds("tick"), [0, 10, 55, 70, 75]);
    });
}

#[test]
fn retries_replace_the_interval_and_a_final_failure_ends_only_that_run() {
    #[timer(interval = "10s", retries = 3, backoff = "25s")]
    async fn tick(_: &Widget, cx: Context, bench: State<Bench>) -> Result<()> {
        if cx.attempt() == 1 {
            bench.mark("first");
        }
        if bench.mark("tick") <= 4 { Err(Error::retry("no")) } else { Ok(()) }
    }
    run(handlers![tick], async |bench| {
        bench.until(100).await;
        assert_eq!(bench.seconds("tick"), [0, 25, 50, 60, 85, 95]);
        assert_eq!(bench.seconds("first"), [0, 60, 95]);
    });
}

#[test]
fn a_daemon_restarts_with_a_backoff_that_a_long_run_resets() {
    #[daemon]
    async fn attend(_: &Widget, bench: State<Bench>) -> Result<()> {
        if bench.mark("attend") == 6 {
            work(100).await;
        }
        bench.mark("failure");
        Err(Error::retry("no"))
    }
    run(handlers![attend], async |bench| {
        bench.until(200).await;
        assert_backoff(&bench.times("attend"), &[1, 2, 4, 8, 16]);
        assert_backoff(&bench.times("failure")[5..], &[1, 2, 4]);
    });
}

#[on_delete]
async fn cleanup(_: &Widget, bench: State<Bench>) {
    bench.mark("cleanup");
}

async fn ignore_stop(stop: &Stop, bench: &Bench) {
    let _cancelled = bench.mark_on_drop("cancelled");
    stop.requested().await;
    bench.mark("stop");
    work(1000).await;
}

#[test]
fn a_daemon_gets_its_grace_after_stop_and_is_then_cancelled() {
    #[daemon(grace = "4s")]
    async fn attend(_: &Widget, stop: Stop, bench: State<Bench>) {
        ignore_stop(&stop, &bench).await;
    }
    run(handlers![attend, cleanup], async |bench| {
        bench.delete_at(20).await;
        bench.until(100).await;
        assert_eq!(["stop", "cancelled", "cleanup"].map(|what| bench.seconds(what)), [[20], [24], [24]]);
    });
}

#[test]
fn deletion_gives_a_running_attempt_ten_seconds() {
    #[on_create]
    async fn create(_: &Widget, stop: Stop, bench: State<Bench>) {
        ignore_stop(&stop, &bench).await;
    }
    run(handlers![create, cleanup], async |bench| {
        bench.delete_at(20).await;
        bench.until(31).await;
        assert_eq!(["stop", "cancelled", "cleanup"].map(|what| bench.seconds(what)), [[20], [30], [30]]);
        assert_eq!(bench.widget(), None);
    });
}

#[test]
fn deletion_ends_a_wait_at_once() {
    #[on_create]
    async fn create(_: &Widget, bench: State<Bench>) -> Result<()> {
        bench.mark("create");
        Err(Error::wait(Duration::from_secs(15), "not yet"))
    }
    run(handlers![create, cleanup], async |bench| {
        bench.delete_at(20).await;
        bench.until(100).await;
        assert_eq!((bench.seconds("create"), bench.seconds("cleanup")), (vec![0, 15], vec![20]));
    });
}

#[test]
fn a_handlers_backoff_doubles_from_a_second_to_five_minutes_and_an_edit_cuts_it_short() {
    #[on_create]
    async fn create(_: &Widget, bench: State<Bench>) -> Result<()> {
        bench.mark("create");
        Err(Error::retry("no"))
    }
    run(handlers![create], async |bench| {
        bench.resize_at(1500, 1).await;
        bench.until(1501).await;
        assert_backoff(&bench.times("create"), &[1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300, 300]);
        assert_eq!(bench.times("create").last(), Some(&1_500_000));
    });
}

#[test]
fn staged_writes_go_out_after_100_ms_or_at_the_end() {
    #[on_create]
    async fn create(_: &Widget, status: Status<Widget>) {
        for phase in ["first", "second"] {
            status.set(|status| status.create = Some(phase.into()));
            work(2).await;
        }
    }
    run(handlers![create], async |bench| {
        bench.until(1).await;
        assert_eq!(bench.widget().unwrap()["status"]["create"], "first");
        bench.until(100).await;
        assert_eq!(bench.times("write"), [100, 2100, 4000]);
    });
}

#[on_create]
async fn greet(_: &Widget, bench: State<Bench>) {
    bench.mark("greet");
}

#[test]
fn a_silent_watch_is_replaced_and_a_missed_object_handled_within_90_s() {
    run(handlers![greet], async |bench| {
        // Bookmarks keep a quiet watch alive. The last one comes at 300 s.
        bench.until(301).await;
        bench.silent_watches.store(1, SeqCst);
        bench.create("missed");
        bench.until(301 + 90).await;
        assert_eq!((bench.seconds("watch"), bench.seconds("greet")), (vec![0, 370], vec![0, 370]));
    });
}

#[test]
fn a_hanging_write_times_out_after_30_s_and_repeats_no_work() {
    run(handlers![greet], async |bench| {
        bench.hanging_writes.store(1, SeqCst);
        bench.until(100).await;
        assert!(matches!(bench.times("write")[..], [0, 30_200..=30_250]), "{:?}", bench.times("write"));
        assert_eq!(bench.seconds("greet"), [0]);
        assert_eq!(bench.widget().unwrap()["status"]["conditions"][0]["status"], "True");
    });
}
