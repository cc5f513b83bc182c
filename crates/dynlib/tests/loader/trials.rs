//! Trials in a child process.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use opdock_dynlib::{Error, LoadFlags, LoadOptions, Stage, Trial, TrialError, Warning};
use opdock_fixtures::broken::Workshop;

use crate::harness::{
    Shop, call, child_dir, in_own_process, is_under_qemu, open, open_flags, open_with,
    this_test_again,
};

fn try_load(trial: Trial, path: &Path) -> Result<Vec<Warning>, Error> {
    // SAFETY: these libraries affect only their own process.
    unsafe { trial.load(path, LoadFlags::empty()) }
}

fn impatient() -> Trial {
    Trial::this_program().timeout(Duration::from_millis(300))
}

#[test]
fn a_task_gets_its_payload_and_returns_its_reply_or_error() {
    let trial = Trial::program(std::env::current_exe().unwrap()).timeout(Duration::MAX);
    let payload: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    assert!(trial.run("echo", &payload).unwrap() == payload);
    assert!(
        matches!(trial.run("refuse", b""), Err(TrialError::TaskFailed { message, .. }) if message == "the driver is busy")
    );
    assert!(matches!(
        trial.run("dance", b""),
        Err(TrialError::UnknownTask { .. })
    ));
    assert!(
        trial
            .run("echo", &vec![0; 17 << 20])
            .unwrap_err()
            .to_string()
            .contains("above the limit")
    );
}

#[test]
fn a_task_that_exits_with_success_or_panics_has_failed() {
    let error = Trial::this_program().run("exit", b"").unwrap_err();
    assert!(
        matches!(&error, TrialError::Exited { status: 0, stage: Stage::Task(task), .. } if task == "exit")
    );
    assert_eq!(format!("{error:?}"), error.to_string());
    let error = Trial::this_program().run("panic", b"").unwrap_err();
    assert!(
        error.is_fatal() && error.output().contains("the handler gave up"),
        "{error}"
    );
}

#[test]
fn a_task_runs_with_the_library_before_it_is_loaded_here() {
    let shop = Shop::new();
    let path = shop.plugin("function.c -DNAME=init -DVALUE=9 constructor.c -DBEHAVIOUR=getpid");
    let options = |function| {
        LoadOptions::new()
            .trial(Trial::this_program())
            .trial_task("call", function)
    };
    let error = open_with(&path, &options("follow_null")).unwrap_err();
    assert!(
        matches!(
            error.trial(),
            Some(TrialError::Crashed {
                signal: libc::SIGSEGV,
                stage: Stage::Task(_),
                ..
            })
        ),
        "{error}"
    );
    assert!(
        !fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains(path.to_str().unwrap())
    );
    for _ in 0..2 {
        assert_eq!(
            open_with(&path, &options("init")).unwrap().trial_reply(),
            Some(&[9][..])
        );
    }
}

#[test]
fn a_load_within_a_task_needs_no_trial_of_its_own() {
    let shop = Shop::new();
    Trial::this_program()
        .run(
            "open with a trial",
            shop.plugin("").as_os_str().as_encoded_bytes(),
        )
        .unwrap();
}

#[test]
fn a_library_that_floods_its_output_reads_its_input_or_forks_passes() {
    for behaviour in ["flood", "read_stdin", "fork_and_return"] {
        try_load(
            Trial::this_program(),
            &Shop::new().plugin_that_will(behaviour),
        )
        .expect(behaviour);
    }
}

#[test]
fn a_library_that_tidies_up_descriptors_passes_or_is_told_why_not() {
    let shop = Shop::new();
    for behaviour in [
        "close_descriptors",
        "reuse_descriptors",
        "replace_standard_streams",
    ] {
        let path = shop.plugin(&format!(
            "function.c -DNAME=init constructor.c -DBEHAVIOUR={behaviour}"
        ));
        // SAFETY: the library affects only its own process.
        let reply = unsafe {
            Trial::this_program().load_and_run(path, LoadFlags::empty(), "call", b"init")
        };
        assert_eq!(reply.expect(behaviour), [1]);
    }
    let path = shop.plugin_that_will("close_all_descriptors");
    let error = try_load(Trial::this_program(), &path).unwrap_err();
    assert_eq!(error.cause().code(), "trial_unavailable");
    // Only the command line has flags.
    assert!(!error.help().contains("--"), "{error}");
    assert!(
        error.summary().contains("closes every descriptor"),
        "{error}"
    );
}

#[test]
fn destructors_run_only_when_asked_for() {
    let shop = Shop::new();
    let strict = || Trial::this_program().destructors(true);
    try_load(strict(), &shop.plugin_that_will("flood -DAT_EXIT")).unwrap();
    for (behaviour, trial, code) in [
        ("follow_null", strict(), "crashed"),
        ("exit_at_once_with_failure", strict(), "exited"),
        (
            "hang",
            strict().timeout(Duration::from_secs(2)),
            "timed_out",
        ),
    ] {
        let path = shop.plugin_that_will(&format!("{behaviour} -DAT_EXIT"));
        try_load(Trial::this_program(), &path).expect(behaviour);
        let error = try_load(trial, &path).unwrap_err();
        assert_eq!(error.cause().code(), code);
        assert!(error.summary().contains("in its destructors"), "{error}");
    }
}

#[test]
fn only_the_end_of_the_output_is_kept() {
    let error = try_load(
        Trial::this_program(),
        &Shop::new().plugin_that_will("flood_and_abort"),
    )
    .unwrap_err();
    let output = error.trial().unwrap().output();
    let (own, _) = output.split_once("qemu: ").unwrap_or((output, ""));
    assert!(output.len() == 4096 && own.ends_with("kernel 299999\n"));
    assert!(error.to_string().lines().count() < 20);
}

#[test]
fn the_deadline_holds_whatever_the_child_does() {
    for behaviour in ["flood_for_ever", "hang_with_signals_blocked", "stop_itself"] {
        let error = try_load(impatient(), &Shop::new().plugin_that_will(behaviour)).unwrap_err();
        assert!(
            matches!(error.trial(), Some(TrialError::TimedOut { .. })),
            "{behaviour}: {error}"
        );
    }
}

/// A plugin whose daemon writes its process id to `pid`.
fn daemon_plugin(shop: &Workshop, behaviour: &str) -> PathBuf {
    shop.plugin_that_will(&format!(
        "{behaviour} -DPID_FILE=\"{}\"",
        shop.path("pid").display()
    ))
}

#[test]
fn a_library_that_starts_a_daemon_passes_and_the_daemon_is_ended() {
    let shop = Shop::new();
    try_load(Trial::this_program(), &daemon_plugin(&shop, "start_daemon")).unwrap();
    let daemon = fs::read_to_string(shop.path("pid")).unwrap();
    assert!(!Path::new("/proc").join(daemon.trim()).exists());
}

#[test]
fn nothing_outlives_a_supervisor_that_is_ended_and_the_error_says_so() {
    for signal in ["SIGTERM", "SIGKILL", "SIGUSR1"] {
        let shop = Shop::new();
        let path = daemon_plugin(
            &shop,
            &format!("start_daemon_and_signal_parent -DSIGNAL={signal}"),
        );
        let error = try_load(Trial::this_program(), &path).unwrap_err();
        let name = signal.replace("SIGUSR1", &format!("signal {}", libc::SIGUSR1));
        assert!(
            error
                .summary()
                .contains(&format!("supervised it was ended by {name}")),
            "{error}"
        );
        // A process that is dead, even if not yet reaped, has no environment.
        let daemon = fs::read_to_string(shop.path("pid")).unwrap();
        let environment = fs::read(format!("/proc/{}/environ", daemon.trim()));
        assert_eq!(environment.unwrap_or_default(), [], "{signal}");
    }
}

#[test]
fn nothing_outlives_a_caller_that_is_killed() {
    if let Some(dir) = child_dir() {
        try_load(
            Trial::this_program().timeout(Duration::MAX),
            &dir.join("plugin.so"),
        )
        .unwrap();
    }
    let shop = Shop::new();
    daemon_plugin(&shop, "start_daemon_and_hang");
    shop.pipe("pid");
    // Every process of the trial inherits the writing end, so it closes when all have gone.
    let (mut all_gone, inherited) = std::io::pipe().unwrap();
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(&inherited);
    let mut command = this_test_again(shop.dir());
    // SAFETY: `fcntl` is safe to call between fork and exec.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, move || {
            libc::fcntl(descriptor, libc::F_SETFD, 0);
            Ok(())
        })
    };
    let mut caller = command.stdout(std::process::Stdio::null()).spawn().unwrap();
    drop(inherited);
    assert!(!fs::read_to_string(shop.path("pid")).unwrap().is_empty());
    caller.kill().unwrap();
    caller.wait().unwrap();
    assert_eq!(std::io::Read::read(&mut all_gone, &mut [0]).unwrap(), 0);
}

#[test]
fn a_caller_that_ignores_sigchld_still_learns_the_signal() {
    in_own_process(
        &[],
        |shop| drop(shop.plugin_that_will("follow_null")),
        |shop| {
            // SAFETY: this installs no handler, and the process runs only this test.
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
            let error = try_load(Trial::this_program(), &shop.path("plugin.so")).unwrap_err();
            assert!(
                matches!(
                    error.trial(),
                    Some(TrialError::Crashed {
                        signal: libc::SIGSEGV,
                        ..
                    })
                ),
                "{error}"
            );
        },
    );
}

#[test]
fn a_failure_is_not_remembered() {
    let shop = Shop::new();
    let options = LoadOptions::new().trial(Trial::this_program());
    assert!(open_with(shop.plugin_that_will("fail_a_check"), &options).is_err());
    assert_eq!(open_with(shop.plugin(""), &options).unwrap().warnings(), []);
    assert_eq!(fs::read_dir(shop.dir()).unwrap().count(), 1);
}

#[test]
fn a_missing_or_hookless_trial_program_is_an_error() {
    let shop = Shop::new();
    let path = shop.plugin("");
    let with =
        |program| open_with(&path, &LoadOptions::new().trial(Trial::program(program))).unwrap_err();
    match with(shop.path("absent")).trial() {
        Some(TrialError::NoProgram { .. }) => {}
        // Its `vfork` shares no memory, so `posix_spawn` never learns that `exec` failed.
        Some(TrialError::NoHook { .. }) if is_under_qemu() => {}
        other => panic!("{other:?}"),
    }
    let hookless = shop.compile("hookless", "function.c -DNAME=main -DVALUE=0");
    assert!(matches!(
        with(hookless).trial(),
        Some(TrialError::NoHook { .. })
    ));
}

#[test]
fn a_hookless_trial_program_cannot_start_trials_of_its_own() {
    if let Some(dir) = child_dir() {
        return fs::write(
            dir.join("inner"),
            format!("{:?}", Trial::program(dir.join("program")).run("echo", b"")),
        )
        .unwrap();
    }
    // The script drops the argument that the hook looks for, and runs the branch above.
    let shop = Shop::new();
    let test = this_test_again(shop.dir());
    let arguments: Vec<_> = test
        .get_args()
        .map(|argument| argument.display().to_string())
        .collect();
    let (dir, binary) = (shop.dir().display(), test.get_program().display());
    let script = shop.write(
        "script",
        format!(
            "#!/bin/sh\nOPDOCK_TEST_CHILD_DIR='{dir}' exec '{binary}' {}\n",
            arguments.join(" ")
        ),
    );
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    // A file that this process has written may still be open in a child that another test forked.
    assert!(
        std::process::Command::new("cp")
            .arg(script)
            .arg(shop.path("program"))
            .status()
            .unwrap()
            .success()
    );

    assert!(matches!(
        Trial::program(shop.path("program")).run("echo", b""),
        Err(TrialError::NoHook { .. })
    ));
    assert!(
        fs::read_to_string(shop.path("inner"))
            .unwrap()
            .contains("is itself part of a trial")
    );
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl ignores sonames")]
fn the_child_has_the_libraries_that_this_process_provides() {
    let shop = Shop::new();
    open_flags(
        shop.link("runtime.so", "function.c -DNAME=from_runtime"),
        LoadFlags::GLOBAL,
    )
    .unwrap();
    open(shop.library("elsewhere/libpreloaded.so", "")).unwrap();
    let needs = "function.c -DNAME=run -DCALLS=from_runtime elsewhere/libpreloaded.so";
    let options = LoadOptions::new().trial(Trial::this_program());
    let error = open_with(
        shop.link(
            "bad.so",
            &format!("{needs} constructor.c -DBEHAVIOUR=abort"),
        ),
        &options,
    )
    .unwrap_err();
    assert!(error.trial().is_some_and(TrialError::is_fatal), "{error}");
    let library = open_with(shop.link("good.so", needs), &options).unwrap();
    assert_eq!((call(&library, "run"), library.warnings()), (1, &[][..]));
}

#[test]
fn a_library_that_loads_only_here_is_loaded_with_a_warning() {
    let shop = Shop::new();
    let provider = shop.link("provider.so", "function.c -DNAME=only_here");
    // SAFETY: the library has no start-up code. It is loaded behind the crate's back.
    let _provider = unsafe {
        libloading::os::unix::Library::open(Some(&provider), libc::RTLD_NOW | libc::RTLD_GLOBAL)
    }
    .unwrap();
    let options = LoadOptions::new().trial(Trial::this_program());
    let library = open_with(
        shop.link("user.so", "function.c -DNAME=run -DCALLS=only_here"),
        &options,
    )
    .unwrap();
    assert!(matches!(library.warnings(), [Warning::NotTried { .. }]));
}
