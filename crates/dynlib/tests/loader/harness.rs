//! Makes the test binary a trial program, and gives tests folders and processes of their own.

use std::ffi::OsStr;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use opdock_dynlib::{Error, Library, LoadFlags, LoadOptions, Task};
use opdock_fixtures::broken::Workshop;

// The test harness owns `main`, so the hook runs just before it.
#[cfg(not(target_env = "musl"))]
#[used]
#[unsafe(link_section = ".init_array")]
static HOOK: extern "C" fn() = {
    extern "C" fn hook() {
        opdock_dynlib::trial_main_with(answer);
    }
    hook
};

#[cfg(target_env = "musl")]
type Main = extern "C" fn(i32, usize) -> i32;

/// In musl, `exit` waits for the constructors to end, so the hook cannot be one. This takes the
/// place of the function that calls them and then `main`.
#[cfg(target_env = "musl")]
#[unsafe(no_mangle)]
unsafe extern "C" fn __libc_start_main(main: Main, count: i32, arguments: usize) -> i32 {
    static MAIN: std::sync::OnceLock<Main> = std::sync::OnceLock::new();
    extern "C" fn hooked(count: i32, arguments: usize) -> i32 {
        opdock_dynlib::trial_main_with(answer);
        MAIN.wait()(count, arguments)
    }
    MAIN.get_or_init(|| main);
    // SAFETY: musl's function has this type, and gets the arguments that were meant for it.
    unsafe {
        let start = libc::dlsym(libc::RTLD_NEXT, c"__libc_start_main".as_ptr());
        let start: extern "C" fn(Main, i32, usize) -> i32 = std::mem::transmute(start);
        start(hooked, count, arguments)
    }
}

fn answer(task: &Task) -> Option<Result<Vec<u8>, String>> {
    let path = Path::new(OsStr::from_bytes(task.payload()));
    Some(match task.name() {
        "echo" => Ok(task.payload().to_vec()),
        "refuse" => Err("the driver is busy".into()),
        "exit" => std::process::exit(0),
        "panic" => panic!("the handler gave up"),
        "call" => Ok(vec![
            call(task.library()?, str::from_utf8(task.payload()).ok()?) as u8,
        ]),
        "plain dlopen" => {
            // SAFETY: this is a child that exists to find out.
            let library =
                unsafe { libloading::os::unix::Library::open(Some(path), libc::RTLD_NOW) };
            library
                .map(|library| vec![library.into_raw().is_null().into()])
                .map_err(|error| format!("{error:?}"))
        }
        "open as nobody" => {
            // SAFETY: `setuid` touches no memory. It fails harmlessly for an ordinary user.
            unsafe { libc::setuid(65534) };
            open(path)
                .map(|_| Vec::new())
                .map_err(|error| format!("{:?}: {error}", error.io_kind()))
        }
        "open with a trial" => {
            let options = LoadOptions::new().trial(opdock_dynlib::Trial::this_program());
            open_with(path, &options)
                .map(|_| Vec::new())
                .map_err(|error| error.to_string())
        }
        _ => return None,
    })
}

/// A workshop in a temporary folder.
pub struct Shop {
    workshop: Workshop,
    dir: tempfile::TempDir,
}

impl Shop {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            workshop: Workshop::new(dir.path()),
            dir,
        }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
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

pub fn open_flags(path: impl AsRef<Path>, flags: LoadFlags) -> Result<Library, Error> {
    open_with(path, &LoadOptions::new().flags(flags))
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

/// Whether QEMU emulates this process. It adds a line to the output of each one that crashes.
pub fn is_under_qemu() -> bool {
    env::var_os("OPDOCK_TEST_QEMU").is_some()
}

/// The minor version of glibc, if that is the C library.
pub fn glibc_minor() -> Option<u32> {
    #[cfg(target_env = "gnu")]
    {
        // SAFETY: glibc returns a static C string.
        let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
        version.to_str().ok()?.split('.').nth(1)?.parse().ok()
    }
    #[cfg(not(target_env = "gnu"))]
    None
}

const CHILD_DIR: &str = "OPDOCK_TEST_CHILD_DIR";

/// The command that runs the current test again, in `dir`.
pub fn this_test_again(dir: &Path) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", thread::current().name().unwrap()])
        .env(CHILD_DIR, dir)
        .current_dir(dir);
    command
}

/// The folder, if this process was started by [`this_test_again`].
pub fn child_dir() -> Option<PathBuf> {
    env::var_os(CHILD_DIR).map(PathBuf::from)
}

/// Runs `test` in a process and a current directory of its own, with these variables set.
/// In their values, `@` stands for that directory.
pub fn in_own_process(
    variables: &[(&str, &str)],
    prepare: impl FnOnce(&Workshop),
    test: impl FnOnce(&Workshop),
) {
    if let Some(dir) = child_dir() {
        return test(&Workshop::new(&dir));
    }
    let shop = Shop::new();
    prepare(&shop);
    let variables = variables
        .iter()
        .map(|(name, value)| (name, value.replace('@', shop.dir().to_str().unwrap())));
    let output = this_test_again(shop.dir())
        .arg("--show-output")
        .envs(variables)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    // The child's result must not look like one of this process.
    let text = text.replace("\ntest result", "\nits result");
    assert!(text.contains("ok. 1 passed"), "{}\n{text}", output.status);
    print!("{text}");
}
