//! Mistakes on a linker's command line, and paths that the loader reads in its own way.

use opdock_dynlib::{Cause, check};

use crate::harness::{Shop, open};

#[test]
fn a_dependency_named_by_a_path_gets_no_advice_about_search_paths() {
    let shop = Shop::new();
    let absolute = shop.link("build/libbypath.so", "ballast.c");
    let relative_user = shop.link("a.so", "ballast.c build/libbypath.so");
    let absolute_user = shop.link("b.so", &format!("ballast.c {}", absolute.display()));
    shop.remove("build/libbypath.so");
    for (user, is_relative) in [(relative_user, true), (absolute_user, false)] {
        let text = open(user).unwrap_err().to_string();
        assert_eq!(
            text.contains("from the working directory"),
            is_relative,
            "{text}"
        );
        assert!(text.contains("-Wl,-soname,libbypath.so"), "{text}");
        assert!(!text.contains("LD_LIBRARY_PATH"), "{text}");
    }
}

#[test]
fn an_origin_that_make_or_a_shell_damaged_is_pointed_out() {
    let shop = Shop::new();
    shop.library("lib/libquoted.so", "");
    let help = |run_path: &str| {
        let recipe = format!("ballast.c lib/libquoted.so -Wl,-rpath,/none:{run_path}");
        open(shop.link("user.so", &recipe)).unwrap_err().help()
    };
    for damaged in [
        "RIGIN/lib",
        "RIGIN",
        "ORIGIN/lib",
        "/../none",
        r"\$ORIGIN/lib",
        "$$ORIGIN/lib",
        "'$ORIGIN/lib'",
        "4711ORIGIN/lib",
    ] {
        let help = help(damaged);
        assert!(
            help.contains(&format!("has {damaged},")) && help.contains("'$$ORIGIN/...'"),
            "{help}"
        );
    }
    for sound in ["$ORIGIN/none", "${ORIGIN}", "/opt/ORIGINAL"] {
        assert!(!help(sound).contains("damaged"), "{sound}");
    }
}

#[test]
fn a_sanitized_build_is_named_by_its_runtime_or_by_its_symbols() {
    let shop = Shop::new();
    for (runtime, option) in [
        ("libtsan.so.2", "thread"),
        ("liblsan.so.0", "leak"),
        ("libclang_rt.tsan-x86_64.so", "thread"),
    ] {
        // Like the real ones, this has too much static TLS for a running process.
        let source = shop.write(
            "tls.h",
            "__thread char state[1 << 20]; char *state_of_thread(void) { return state; }",
        );
        let runtime_path = shop.library(
            runtime,
            &format!("-ftls-model=initial-exec -include {}", source.display()),
        );
        let error = open(shop.plugin(runtime)).unwrap_err();
        assert!(
            matches!(error.cause(), Cause::NeedsSanitizer { sanitizer, runtime: Some(path), .. } if *sanitizer == option && *path == runtime_path),
            "{error}"
        );
        assert!(
            error
                .help()
                .starts_with(&format!("build plugin.so without -fsanitize={option}"))
        );
    }
    for (symbol, option) in [("__asan_init", "address"), ("__msan_init", "memory")] {
        let error =
            open(shop.plugin(&format!("function.c -DNAME=run -DCALLS={symbol}"))).unwrap_err();
        assert!(
            matches!(error.cause(), Cause::NeedsSanitizer { sanitizer, runtime: None, .. } if *sanitizer == option),
            "{error}"
        );
    }
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl ignores filters")]
fn a_filter_is_checked_as_a_dependency_and_an_auxiliary_only_for_what_is_fatal() {
    let shop = Shop::new();
    shop.library("libcut.so", "");
    shop.halve("libcut.so");
    shop.pipe("libpipe.so");
    shop.write("libtext.so", "not a library\n".repeat(20));
    for (kind, name, expected) in [
        ("filter", "libcut.so", Some("truncated")),
        ("filter", "libpipe.so", Some("not_a_library")),
        ("filter", "libnone.so", Some("missing_dependency")),
        ("auxiliary", "libcut.so", Some("truncated")),
        ("auxiliary", "libpipe.so", Some("not_a_library")),
        ("auxiliary", "libnone.so", None),
        ("auxiliary", "libtext.so", None),
    ] {
        let path = shop.library(&format!("{kind}-{name}"), &format!("-Wl,--{kind}={name}"));
        for error in [check(&path).err(), open(&path).err()] {
            assert_eq!(
                error.map(|error| error.cause().code()),
                expected,
                "{kind} {name}"
            );
        }
    }
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl replaces no word in a path")]
fn a_path_with_a_word_that_the_loader_replaces_is_refused_with_a_remedy_that_works() {
    let shop = Shop::new();
    for (index, name) in ["$LIB/a.so", "$ORIGIN.so", "x${PLATFORM}y.so", "$$LIB"]
        .iter()
        .enumerate()
    {
        let path = shop.link(name, "ballast.c");
        let error = open(&path).unwrap_err();
        assert_eq!(error.cause().code(), "token_in_path", "{error}");
        open(shop.symlink(&format!("link{index}.so"), name)).unwrap();
    }
    for name in ["$LIBS/a.so", "$ORIGIN_2.so", "${LIB.so", "$HOME.so", "a$"] {
        open(shop.link(name, "ballast.c")).unwrap();
    }
    let unexpanded = open(shop.dir().join("$ORIGIN/none.so")).unwrap_err();
    assert!(unexpanded.help().contains("$ORIGIN is not replaced"));
}
