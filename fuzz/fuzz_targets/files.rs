#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| operator_core::fuzzing::files(bytes));
