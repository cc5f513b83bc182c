//! The candle application in `fixtures/apps/candle`, whose own test shows that nothing is copied.

use std::process::Command;

#[test]
#[ignore = "needs candle; run by cargo xtask test-interop"]
fn a_candle_program_calls_a_plugins_op() {
    let program = opdock_fixtures::installed("CANDLE_APP");
    let printed = opdock_fixtures::printed_by(
        Command::new(program)
            .arg(opdock_fixtures::rust_sample())
            .env("RUST_BACKTRACE", "0"),
    );
    print!("{printed}");
    assert_eq!(
        printed,
        "y = [[3.0, 4.0, 5.0], [60.0, 70.0, 80.0]]\n\
         sum of y = 222\n\
         with a scale of the wrong length: cannot call demo::scale_rows: \
         scale has 3 elements, but n = 2 (from x, dimension 0)\n"
    );
}
