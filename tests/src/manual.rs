//! The manual's pages, so that `cargo test` compiles their Rust snippets.

macro_rules! pages {
    ($($name:ident $path:literal)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme "README.md"
    contributing "CONTRIBUTING.md"
    architecture "docs/architecture.md"
    background "docs/background.md"
    backups "docs/backups.md"
    check "docs/check.md"
    children "docs/children.md"
    deploying "docs/deploying.md"
    external "docs/external.md"
    extractors "docs/extractors.md"
    failures "docs/failures.md"
    handlers "docs/handlers.md"
    keys "docs/keys.md"
    monitoring "docs/monitoring.md"
    operator "docs/operator.md"
    recipes "docs/recipes.md"
    reconcile "docs/reconcile.md"
    steps "docs/steps.md"
    testing "docs/testing.md"
    tutorial "docs/tutorial.md"
    upgrades "docs/upgrades.md"
    webhooks "docs/webhooks.md"
}
