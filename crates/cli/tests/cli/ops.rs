use opdock_fixtures::{Folder, c_sample, c_variant, rust_probe};

use crate::driver::{Run, echo, opdock};

#[test]
fn a_filter_lists_signatures_with_their_devices() {
    let stdout = opdock().args(["ops", "SOFT"]).succeeds().stdout;
    assert!(stdout.starts_with("base::softmax<T: f32 | f64>(x: T[..s, n]) -> (y: T[..s, n])\n"));
    assert!(
        stdout.contains("    on cpu, from ") && !stdout.contains("base::add"),
        "{stdout}"
    );
}

#[test]
fn a_kernel_that_differs_in_more_than_its_types_shows_its_own_signature() {
    let mut command = opdock();
    command
        .args(["ops", "measure", "--plugin"])
        .arg(rust_probe());
    let stdout = command.succeeds().stdout;
    let last = stdout.lines().last().unwrap();
    assert!(last.starts_with("        as probe::measure("), "{stdout}");
    assert!(last.ends_with("where n % 2 == 0") && stdout.contains("    on npu, from "));
}

#[test]
fn no_match_is_an_empty_result_with_a_hint() {
    let printed = opdock().args(["ops", "sofmax"]).succeeds();
    assert_eq!(printed.stdout, "");
    assert!(printed.stderr.contains("did you mean `base::softmax`?"));
    let report = opdock()
        .args(["ops", "--device", "tpu", "--json"])
        .succeeds()
        .json();
    assert_eq!(report["ops"], serde_json::json!([]));
}

#[test]
fn listing_runs_no_plugin_code_and_a_broken_file_hides_nothing() {
    let folder = Folder::new();
    folder.write("libbroken.so", "<html>");
    folder.copy(c_variant(&["INIT_CRASHES"]), "libcrashes.so");
    let printed = opdock()
        .args(["ops", "--no-trial", "--plugin"])
        .arg(folder.path())
        .succeeds();
    assert!(printed.stdout.contains("variant::state"));
    assert!(printed.stderr.starts_with("warning: ") && printed.stderr.contains("libbroken.so"));
}

#[test]
fn plugins_come_from_both_sides_of_the_command_and_from_the_environment() {
    let mut command = opdock();
    command
        .arg("--plugin")
        .arg(c_sample())
        .args(["ops", "--plugin"])
        .arg(echo());
    let stdout = command
        .env("OPDOCK_PLUGIN_PATH", c_variant(&[]))
        .succeeds()
        .stdout;
    for op in ["cdemo::clamp", "echo::copy", "variant::state"] {
        assert!(stdout.contains(op), "{stdout}");
    }
}

#[test]
fn the_built_in_plugins_can_be_left_out() {
    let mut command = opdock();
    command
        .args(["ops", "--no-built-ins", "--plugin"])
        .arg(echo());
    let stdout = command.succeeds().stdout;
    assert!(
        stdout.contains("echo::copy") && !stdout.contains("base::"),
        "{stdout}"
    );
}

#[test]
fn control_characters_from_a_plugin_are_escaped_in_text_and_kept_in_json() {
    let mut command = opdock();
    command.args(["ops", "echo", "--plugin"]).arg(echo());
    assert!(
        command
            .succeeds()
            .stdout
            .contains(r"\u{1b}[2J \u{7f} \u{9b} \u{202e}")
    );
    let printed = command.arg("--json").succeeds();
    assert!(printed.stdout.is_ascii());
    assert_eq!(
        printed.json()["ops"][0]["doc"],
        "Control characters: \x1b[2J \x7f \u{9b} \u{202e}"
    );
}
