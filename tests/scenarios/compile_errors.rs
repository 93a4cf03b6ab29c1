//! Mistakes that the compiler reports, with the message and the token. `TRYBUILD=overwrite` records new ones.

#[test]
fn mistakes_get_a_short_message_at_the_right_token() {
    trybuild::TestCases::new().compile_fail("compile/*.rs");
}
