//! A mistake in a plugin is a compile error that points at it. `TRYBUILD=overwrite` records new
//! messages beside the sources.

#[test]
fn each_mistake_is_reported_where_it_is() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/mistakes/*.rs");
    #[cfg(not(feature = "half"))]
    cases.compile_fail("tests/mistakes/without_half/*.rs");
}
