//! The descriptor that a plugin's entry symbol returns.

use core::ffi::c_char;

use crate::{OpdockHost, OpdockOption, OpdockSink, OpdockStatus, OpdockStr, OpdockTables};

/// The ABI's major version. A host loads only plugins with the same one.
pub const OPDOCK_ABI_MAJOR: u32 = 1;
/// The ABI's minor version. A host loads plugins whose manifest asks for this one or a lower one.
pub const OPDOCK_ABI_MINOR: u32 = 1;

/// A bit of `OpdockInit.flags`: the host lets the plugin read opdock's environment variables.
pub const OPDOCK_INIT_USE_ENVIRONMENT: u64 = 1;
/// A bit of `OpdockInit.flags`: the plugin is linked into the host, and shares its language runtime.
pub const OPDOCK_INIT_LINKED: u64 = 2;

/// The type of a plugin's one exported function.
///
/// Its name is `opdock_plugin_` and the plugin's name, with `_` for each `-`, so that several
/// plugins can be linked into one program. It only returns the address of a constant.
pub type OpdockEntry = Option<unsafe extern "C" fn() -> *const OpdockPlugin>;

/// Everything that a plugin provides. It and all that it points at last as long as the process.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockPlugin {
    /// `sizeof(OpdockPlugin)`.
    pub size: usize,
    /// `OPDOCK_ABI_MAJOR`.
    pub abi_major: u32,
    /// `OPDOCK_ABI_MINOR`.
    pub abi_minor: u32,
    /// The manifest: the text in the library's `.opdock` section.
    pub manifest: *const c_char,
    /// Optional. A host calls it before any other function, and may call it again after a failure.
    /// Each further host in the process calls it too, possibly at the same time.
    pub init:
        Option<unsafe extern "C" fn(init: *const OpdockInit, error: OpdockSink) -> OpdockStatus>,
    /// An `OpdockKernel` for each op and device in the manifest.
    pub kernels: OpdockTables,
    /// A table for each kind of device in the manifest.
    pub devices: OpdockTables,
    /// A table for each backend in the manifest.
    pub backends: OpdockTables,
    /// A table for each filesystem in the manifest.
    pub filesystems: OpdockTables,
}

/// The arguments of a plugin's `init`.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockInit {
    /// `sizeof(OpdockInit)`.
    pub size: usize,
    /// The host's functions. The plugin may keep this pointer.
    pub host: *const OpdockHost,
    /// The settings that the host's user gave for this plugin.
    pub options: *const OpdockOption,
    /// The length of `options`.
    pub option_count: usize,
    /// Bits such as `OPDOCK_INIT_USE_ENVIRONMENT`.
    pub flags: u64,
    /// How many threads the host's user allows for one pool, or 0 for the plugin's own choice.
    /// This and the fields after it are from ABI 1.1.
    pub threads: u64,
    /// The program in which the host tries a library before it loads it, or empty if it does not.
    /// A plugin that loads libraries with `opdock-dynlib` uses it for their trials too.
    pub trial_program: OpdockStr,
    /// The deadline of such a trial, in milliseconds.
    pub trial_timeout: u64,
}

growable!(OpdockPlugin, OpdockInit);

/// A plugin that is linked into this program. The SDK's `plugin!` defines one, as `PLUGIN`.
#[derive(Debug, Clone, Copy)]
pub struct LinkedPlugin(unsafe extern "C" fn() -> *const OpdockPlugin);

impl LinkedPlugin {
    /// Trusts an entry function, such as that of a C plugin in a static library.
    ///
    /// # Safety
    ///
    /// `entry`, and the plugin that it describes, follow this ABI.
    pub const unsafe fn new(entry: unsafe extern "C" fn() -> *const OpdockPlugin) -> Self {
        Self(entry)
    }

    /// The plugin's descriptor.
    pub fn descriptor(self) -> *const OpdockPlugin {
        // SAFETY: `new` vouched for the function.
        unsafe { (self.0)() }
    }
}
