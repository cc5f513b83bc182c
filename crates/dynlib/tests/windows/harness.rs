//! Makes the test binary a trial program, and builds DLLs whose names no other test uses.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use opdock_dynlib::{Error, Library, LoadOptions, Task, Trial};
use opdock_fixtures::Folder;
use opdock_fixtures::broken::Workshop;

// The test harness owns `main`, so the hook runs just before it.
#[used]
#[unsafe(link_section = ".CRT$XCU")]
static HOOK: extern "C" fn() = {
    extern "C" fn hook() {
        opdock_dynlib::trial_main_with(answer);
    }
    hook
};

fn answer(task: &Task) -> Option<Result<Vec<u8>, String>> {
    let text = || str::from_utf8(task.payload()).ok();
    Some(Ok(match task.name() {
        "echo" => task.payload().to_vec(),
        "call" => vec![call(task.library()?, text()?) as u8],
        _ => return None,
    }))
}

/// A workshop in a folder of its own.
///
/// A process holds only one DLL of each name, so the names of its three DLLs have a number.
pub struct Shop {
    workshop: Workshop,
    _folder: Folder,
    pub plugin: String,
    pub helper: String,
    pub inner: String,
}

impl Shop {
    pub fn new() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let (folder, number) = (Folder::new(), MADE.fetch_add(1, Ordering::Relaxed));
        Self {
            workshop: Workshop::new(&std::path::absolute(folder.path()).unwrap()),
            _folder: folder,
            plugin: format!("plugin{number}.dll"),
            helper: format!("helper{number}.dll"),
            inner: format!("inner{number}.dll"),
        }
    }

    /// Builds a DLL whose function `name` returns 1.
    pub fn defines(&self, file: &str, name: &str, recipe: &str) -> PathBuf {
        self.link(
            file,
            &format!("ballast.c function.c -DNAME={name} {recipe}"),
        )
    }

    /// Builds the plugin, whose `run` calls the function `helper`.
    pub fn calls_helper(&self, recipe: &str) -> PathBuf {
        self.defines(&self.plugin, "run", &format!("-DCALLS=helper {recipe}"))
    }

    /// Builds the plugin, which needs the helper.
    pub fn with_helper(&self) -> PathBuf {
        self.defines(&self.helper, "helper", "");
        self.calls_helper(&self.helper)
    }

    /// Builds the plugin, which needs the helper, which needs the inner DLL.
    pub fn with_inner(&self) -> PathBuf {
        self.defines(&self.inner, "inner", "");
        self.defines(
            &self.helper,
            "helper",
            &format!("-DCALLS=inner {}", self.inner),
        );
        self.calls_helper(&self.helper)
    }

    /// Builds `file` with the exports of a module definition, and the import library `import.a`,
    /// which asks for the DLL as `known_as`.
    pub fn exports(&self, file: &str, known_as: &str, exports: &str) {
        self.write(
            "exports.def",
            format!("LIBRARY \"{known_as}\"\nEXPORTS\n{exports}\n"),
        );
        self.defines(file, "helper", "exports.def -Wl,--out-implib,import.a");
    }

    /// Builds the plugin, which imports `function` from a DLL that is not beside it.
    pub fn imports(&self, dll: &str, function: &str) -> PathBuf {
        self.exports("away/stand-in.dll", dll, &format!("{function} = helper"));
        self.defines(&self.plugin, "run", &format!("-DCALLS={function} import.a"))
    }

    /// Builds the plugin, whose helper forwards `helper` to a function of the inner DLL.
    pub fn with_forwarder(&self, function: &str) -> PathBuf {
        self.with_helper();
        self.defines(&self.inner, "inner", "");
        let inner = self.inner.trim_end_matches(".dll");
        self.exports(
            &self.helper,
            &self.helper,
            &format!("helper = {inner}.{function}"),
        );
        self.path(&self.plugin)
    }

    /// Builds the plugin, which loads the helper at its first call. GNU ld cannot link that.
    pub fn with_delayed_helper(&self) -> PathBuf {
        self.exports(&self.helper, &self.helper, "helper");
        let helper = &self.helper;
        self.calls_helper(&format!("{helper} -fuse-ld=lld -Wl,--delayload={helper}"))
    }

    /// Builds the plugin, which runs a function of `dll_main.c` as it loads.
    pub fn plugin_that_will(&self, behaviour: &str) -> PathBuf {
        self.defines(
            &self.plugin,
            "run",
            &format!("dll_main.c -DBEHAVIOUR={behaviour}"),
        )
    }
}

impl Deref for Shop {
    type Target = Workshop;

    fn deref(&self) -> &Workshop {
        &self.workshop
    }
}

pub fn open(path: impl AsRef<Path>) -> Result<Library, Error> {
    open_with(path, &LoadOptions::new())
}

pub fn open_after(trial: Trial, path: impl AsRef<Path>) -> Result<Library, Error> {
    open_with(path, &LoadOptions::new().trial(trial))
}

pub fn open_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Library, Error> {
    // SAFETY: the tests build these libraries, and load those that misbehave only with a trial.
    unsafe { Library::open_with(path, options) }
}

/// Calls a function of `function.c`.
pub fn call(library: &Library, name: &str) -> i32 {
    // SAFETY: every function in that file has this type.
    unsafe { library.get::<extern "C" fn() -> i32>(name) }.unwrap()()
}

/// Checks that a message has all these words, and no advice for another system.
#[track_caller]
pub fn assert_says(message: &impl ToString, words: &[&str]) {
    let text = message.to_string();
    println!("{text}");
    for word in words {
        assert!(text.contains(word), "no {word:?} in: {text}");
    }
    // The folders of the checkout may have any name.
    let advice = text.split_whitespace().filter(|word| !word.contains('\\'));
    for word in advice.map(|word| word.trim_matches(|c: char| ",;:()`".contains(c))) {
        let is_foreign = ["ldd", "apt", "ldconfig", "patchelf"].contains(&word)
            || (["LD_", "rpath", "$ORIGIN", ".so", "-march"].iter()).any(|it| word.contains(it));
        assert!(!is_foreign, "{word:?} in: {text}");
    }
}

/// Runs `test` in a process of its own, which is a copy of this program in an empty folder `app`.
/// Its working directory is the workshop's, and `bin` there is on the `PATH`.
pub fn as_an_application(test: impl FnOnce(&Shop)) {
    const FOLDER: &str = "OPDOCK_TEST_CHILD_DIR";
    let mut shop = Shop::new();
    if let Some(folder) = env::var_os(FOLDER) {
        shop.workshop = Workshop::new(Path::new(&folder));
        return test(&shop);
    }
    let (program, bin) = (shop.path("app/app.exe"), shop.path("bin"));
    std::fs::copy(env::current_exe().unwrap(), &program).unwrap();
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&path).chain([bin.clone()])).unwrap();
    let folder = bin.parent().unwrap();
    let output = Command::new(program)
        .args([
            "--exact",
            thread::current().name().unwrap(),
            "--show-output",
        ])
        .envs([(FOLDER, folder.as_os_str()), ("PATH", &path)])
        .current_dir(folder)
        .output()
        .unwrap();
    // The child's result must not look like one of this process.
    let text = String::from_utf8_lossy(&output.stdout).replace("\ntest result", "\nits result");
    assert!(text.contains("ok. 1 passed"), "{}\n{text}", output.status);
    print!("{text}");
}
