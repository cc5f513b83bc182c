//! Every fault is survived, and its message names the cause.

use std::fmt::Write;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use opdock_dynlib::{
    Cause, Content, Error, LoadFlags, LoadOptions, Platform, Trial, TrialError, Warning,
};
use opdock_fixtures::broken::{FAULTS, Fault};

use crate::harness::{Shop, open, open_with};

/// The message without what depends on the machine: paths, sizes and the loader's wording.
fn portable(error: &Error, dir: &Path) -> String {
    let host = Platform::host();
    let text = error
        .to_string()
        .replace(dir.to_str().unwrap(), "DIR")
        .replace(&host.to_string(), "HOST")
        .replace(&format!("for Linux on {}", host.architecture), "for HOST")
        .replace(
            &format!("FreeBSD on {}", host.architecture),
            "FreeBSD on HOST",
        );
    let line = |line: &str| match line.split_once(": ") {
        Some((label @ "  the system loader said", _)) => format!("{label}: ..."),
        Some((label @ "  searched", places)) => {
            let places: Vec<_> = places
                .split(", ")
                .filter(|place| !place.starts_with('/') && *place != ".")
                .collect();
            format!("{label}: {}, ...", places.join(", "))
        }
        _ => line
            .split(' ')
            .map(|word| {
                if word.parse::<u64>().is_ok_and(|n| n > 9999) {
                    "N"
                } else {
                    word
                }
            })
            .collect::<Vec<_>>()
            .join(" "),
    };
    let lines = text.lines().filter(|line| !line.starts_with("  | qemu: "));
    let text = lines.map(line).collect::<Vec<_>>().join("\n");
    text.replace("  its output ended with:\nhelp", "help")
}

fn trial_for(fault: &Fault) -> Trial {
    let trial = Trial::this_program();
    if fault.name.ends_with("hang") {
        trial.timeout(Duration::from_millis(300))
    } else {
        trial
    }
}

/// musl ignores symbol versions, and has no AddressSanitizer that must come first.
const HARMLESS_ON_MUSL: [&str; 3] = ["musl", "symbol_version", "address_sanitizer"];

fn messages(runs_code: bool) -> String {
    let mut messages = String::new();
    for fault in FAULTS
        .iter()
        .filter(|fault| fault.needs_trial() == runs_code)
        .filter(|fault| cfg!(target_env = "gnu") || !HARMLESS_ON_MUSL.contains(&fault.name))
    {
        let shop = Shop::new();
        let path = fault.build(shop.dir());
        // SAFETY: the faults do nothing worse than end their own process.
        let in_child =
            unsafe { trial_for(fault).load(&path, LoadFlags::empty()) }.expect_err(fault.name);
        let options = if runs_code {
            LoadOptions::new().trial(trial_for(fault))
        } else {
            LoadOptions::new()
        };
        let error = open_with(&path, &options).expect_err(fault.name);
        assert_eq!(error.to_string(), in_child.to_string());
        assert_eq!(error.path(), path);
        assert!(!error.summary().contains('\n'));
        writeln!(
            messages,
            "# {}\n{}\n",
            fault.name,
            portable(&error, shop.dir())
        )
        .unwrap();
    }
    messages
}

#[test]
fn faults_in_files_are_explained_without_a_trial() {
    let name = if cfg!(target_env = "musl") {
        "files_on_musl"
    } else {
        "files"
    };
    insta::assert_snapshot!(name, messages(false));
}

#[test]
fn faults_in_start_up_code_are_caught_by_a_trial() {
    insta::assert_snapshot!("start_up_code", messages(true));
}

fn error_of(name: &str) -> (Shop, Error) {
    let shop = Shop::new();
    let error = open(Fault::named(name).build(shop.dir())).unwrap_err();
    (shop, error)
}

#[test]
fn a_broken_dependency_has_the_same_cause_as_a_broken_library_and_a_chain() {
    let (shop, error) = error_of("truncated_dependency_of_dependency");
    assert_eq!(
        error.chain(),
        [shop.path("libhelper.so.1"), shop.path("libinner.so.1")]
    );
    assert_eq!(error.cause(), open(error.culprit()).unwrap_err().cause());
    assert!(matches!(error.cause(), Cause::Truncated { size, needed, .. } if size < needed));
}

#[test]
fn the_loaders_own_text_is_kept() {
    let (_shop, error) = error_of("missing_dependency");
    let message = error.loader_message().unwrap();
    assert!(message.contains("libhelper.so.1: "), "{message}");
    assert!(error.to_string().contains(message));
}

#[test]
fn a_missing_dependency_is_not_mistaken_for_a_missing_library() {
    let (_shop, error) = error_of("missing_dependency");
    assert_eq!(error.io_kind(), None);
    assert!(!error.is_not_installed());
}

#[test]
fn checking_finds_missing_dependencies_and_versions_and_runs_no_code() {
    let check = |name| opdock_dynlib::check(Fault::named(name).build(Shop::new().dir()));
    assert!(matches!(
        check("missing_dependency").unwrap_err().cause(),
        Cause::MissingDependency { .. }
    ));
    #[cfg(target_env = "gnu")]
    assert!(matches!(
        check("symbol_version").unwrap_err().cause(),
        Cause::MissingVersion { .. }
    ));
    assert_eq!(check("constructor_abort").unwrap(), []);
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl ignores symbol versions")]
fn a_glibc_that_is_too_old_is_named_with_its_newest_version() {
    let shop = Shop::new();
    shop.write("new.map", "GLIBC_2.998 { future; };");
    shop.library(
        "libm.so.6",
        "function.c -DNAME=future -Wl,--version-script=new.map",
    );
    let path = shop.plugin("function.c -DNAME=run -DCALLS=future libm.so.6");
    shop.remove("libm.so.6");
    let error = open(path).unwrap_err();
    let Cause::MissingVersion {
        needed,
        newest: Some(newest),
        ..
    } = error.cause()
    else {
        panic!("{error}")
    };
    assert_eq!(needed, "GLIBC_2.998");
    assert!(newest.starts_with("GLIBC_2."), "{error}");
}

#[test]
fn a_socket_is_named() {
    let shop = Shop::new();
    let _listener = std::os::unix::net::UnixListener::bind(shop.path("s.so")).unwrap();
    assert_eq!(
        *open(shop.path("s.so")).unwrap_err().cause(),
        Cause::NotALibrary(Content::Socket)
    );
}

#[test]
fn denied_permission_names_the_file_or_the_folder_above_it() {
    let shop = Shop::new();
    let chmod =
        |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    let (file, inside) = (
        shop.link("closed.so", "ballast.c"),
        shop.link("closed/inside.so", "ballast.c"),
    );
    chmod(shop.dir(), 0o755);
    for (path, closed) in [(&file, &*file), (&inside, inside.parent().unwrap())] {
        chmod(closed, 0);
        let result =
            Trial::this_program().run("open as nobody", path.as_os_str().as_encoded_bytes());
        chmod(closed, 0o755);
        let Err(TrialError::TaskFailed { message, .. }) = result else {
            panic!("{result:?}")
        };
        assert!(message.starts_with("Some(PermissionDenied)"), "{message}");
        assert!(
            message.contains(&format!("permission denied on {}\n", closed.display())),
            "{message}"
        );
    }
}

#[test]
fn an_executable_stack_is_a_warning_or_the_cause_of_a_refusal() {
    let shop = Shop::new();
    // SAFETY: the library has no code that runs.
    match unsafe { Trial::this_program().load(shop.plugin("-Wl,-z,execstack"), LoadFlags::empty()) }
    {
        Ok(warnings) => assert!(matches!(warnings[..], [Warning::ExecutableStack { .. }])),
        // glibc 2.41 and later.
        Err(error) => assert_eq!(*error.cause(), Cause::ExecutableStack),
    }
}

#[test]
fn control_characters_in_names_are_escaped() {
    let shop = Shop::new();
    shop.link(
        "libevil.so",
        "ballast.c -Wl,-soname,lib\u{1b}[2J\u{202e}.so",
    );
    let path = shop.link("a\u{7}\n.so", "ballast.c libevil.so");
    let error = open(path).unwrap_err();
    for text in [
        error.to_string(),
        error.summary(),
        error.help(),
        error.cause().to_string(),
    ] {
        assert!(!text.contains(['\u{1b}', '\u{7}', '\u{202e}']), "{text:?}");
        assert!(text.contains(r"lib\u{1b}[2J"), "{text:?}");
    }
}

#[test]
fn a_dependency_that_has_lost_its_versions_never_trips_the_loader() {
    let shop = Shop::new();
    shop.write("v.map", "LOST_1 { lost; };");
    shop.library(
        "liblost.so",
        "function.c -DNAME=lost -Wl,--version-script=v.map",
    );
    let path = shop.plugin("function.c -DNAME=run -DCALLS=lost liblost.so");
    shop.library("liblost.so", "function.c -DNAME=lost -nostdlib");
    let plain = Trial::this_program().run("plain dlopen", path.as_os_str().as_encoded_bytes());
    // SAFETY: the libraries have no start-up code.
    match unsafe { Trial::this_program().load(&path, LoadFlags::empty()) } {
        Ok(_) => assert!(plain.is_ok()),
        Err(error) => {
            assert!(plain.is_err());
            let is_explained =
                matches!(error.cause(), Cause::MissingVersion { needed, .. } if needed == "LOST_1");
            assert!(is_explained, "{error}");
        }
    }
    // With any version of its own, here from libc, the loader lets it pass.
    shop.library(
        "liblost.so",
        "function.c -DNAME=lost constructor.c -DBEHAVIOUR=getpid",
    );
    open(&path).unwrap();
}

#[test]
fn the_troubleshooting_page_has_a_row_for_each_cause() {
    let page = fs::read_to_string(opdock_fixtures::source("../docs/troubleshooting.md")).unwrap();
    let codes: Vec<_> = include_str!("../../src/diagnose/code.rs")
        .split('"')
        .skip(1)
        .step_by(2)
        .collect();
    assert!(codes.len() > 30);
    for code in codes {
        assert!(page.contains(&format!("| `{code}` |")), "{code}");
    }
}
