//! The manual's pages, so that `cargo test` compiles their Rust snippets.

macro_rules! pages {
    ($($name:ident $path:literal)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme "README.md"
    background "docs/background.md"
    children "docs/children.md"
    deploying "docs/deploying.md"
    extractors "docs/extractors.md"
    failures "docs/failures.md"
    handlers "docs/handlers.md"
    monitoring "docs/monitoring.md"
    operator "docs/operator.md"
    replicas "docs/replicas.md"
    steps "docs/steps.md"
    testing "docs/testing.md"
    webhooks "docs/webhooks.md"
    guide_job_watcher "docs/guides/job-watcher.md"
    guide_live_status "docs/guides/live-status.md"
    guide_one_result "docs/guides/one-result.md"
    guide_self_healing "docs/guides/self-healing.md"
    guide_steps "docs/guides/steps.md"
}
