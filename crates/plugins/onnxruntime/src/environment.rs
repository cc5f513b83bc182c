//! Sets a variable while other threads may be reading the environment.
#![allow(unsafe_code, reason = "replaces the process's environment")]

/// `setenv` may free the list that `getenv` is walking on another thread. This puts a new list in
/// its place, as POSIX allows, and frees nothing.
#[cfg(unix)]
pub(crate) fn set(name: &str, value: &str) {
    use std::ffi::{CStr, c_char};
    use std::sync::atomic::{AtomicPtr, Ordering};

    unsafe extern "C" {
        #[cfg(not(target_vendor = "apple"))]
        static mut environ: *mut *const c_char;
        #[cfg(target_vendor = "apple")]
        safe fn _NSGetEnviron() -> *mut *mut *const c_char;
    }
    #[cfg(not(target_vendor = "apple"))]
    let place = &raw mut environ;
    #[cfg(target_vendor = "apple")]
    let place = _NSGetEnviron();
    // SAFETY: it is an aligned pointer that lasts as long as the process. Readers load it whole, and
    // any other writer has promised that no thread uses the environment meanwhile.
    let list = unsafe { AtomicPtr::from_ptr(place) };

    let prefix = format!("{name}=");
    let mut entries = vec![format!("{prefix}{value}\0").leak().as_ptr().cast()];
    let mut next = list.load(Ordering::Acquire);
    // SAFETY: the list is null, or is C strings up to a null, and by that promise none changes.
    unsafe {
        while let Some(&entry) = next.as_ref().filter(|entry| !entry.is_null()) {
            if !CStr::from_ptr(entry)
                .to_bytes()
                .starts_with(prefix.as_bytes())
            {
                entries.push(entry);
            }
            next = next.add(1);
        }
    }
    entries.push(std::ptr::null());
    list.store(entries.leak().as_mut_ptr(), Ordering::Release);
}

#[cfg(windows)]
pub(crate) fn set(name: &str, value: &str) {
    // SAFETY: Windows locks its environment.
    unsafe { std::env::set_var(name, value) };
}

#[cfg(test)]
mod tests {
    use std::env;

    #[test]
    fn it_replaces_one_variable_and_keeps_the_others() {
        const NAME: &str = "OPDOCK_TEST_REPLACED";
        let mut expected: Vec<_> = env::vars_os().collect();
        expected.push((NAME.into(), "new".into()));
        super::set(NAME, "old");
        super::set(NAME, "new");
        let mut found: Vec<_> = env::vars_os().collect();
        found.sort();
        expected.sort();
        assert_eq!(found, expected);
    }
}
