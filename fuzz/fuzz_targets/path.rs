#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| operator_core::fuzzing::path(text));
