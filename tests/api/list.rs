//! Lists a crate's public items from rustdoc's JSON, for `.ci/check-api`.

/// Unstable auto traits, which no program can name.
const UNSTABLE: [&str; 2] = ["core::marker::Freeze for", "core::marker::UnsafeUnpin for"];

fn main() -> Result<(), String> {
    let path = std::env::args_os().nth(1).ok_or("usage: list-api RUSTDOC_JSON")?;
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build().map_err(|error| {
        format!("cannot read rustdoc's JSON: {error}. Its format changes with Rust, so use the `rust-version`")
    })?;
    for item in api.items().map(ToString::to_string) {
        if !UNSTABLE.iter().any(|name| item.contains(name)) {
            println!("{item}");
        }
    }
    Ok(())
}
