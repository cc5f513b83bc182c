//! Graph backends: engines that compile a model and run it.

use core::ffi::{c_char, c_void};

use crate::{
    DLDataType, DLManagedTensorVersioned, DLTensor, OpdockContext, OpdockHost, OpdockOption,
    OpdockSink, OpdockStatus, OpdockStr,
};

/// A bit of `OpdockBackend.flags`: `requirements`, `open`, `compile`, `release` and `close` must
/// not overlap each other.
pub const OPDOCK_BACKEND_SERIAL_BUILDS: u64 = 1;
/// A bit of `OpdockBackend.flags`: no two calls of `run` may overlap, even on different graphs.
/// With both bits, no two calls of the functions that they name overlap.
pub const OPDOCK_BACKEND_SERIAL_RUNS: u64 = 2;
/// A bit of `OpdockBackend.flags`: the host may give files in `OpdockProgram.paths`. Since ABI 1.1.
pub const OPDOCK_BACKEND_OPENS_FILES: u64 = 4;

/// A value of `OpdockOutputUse.mode`: the output is returned. A backend takes an unknown mode for this.
pub const OPDOCK_OUTPUT_RETURN: u64 = 0;
/// A value of `OpdockOutputUse.mode`: the output is not wanted, and may be left null.
pub const OPDOCK_OUTPUT_SKIP: u64 = 1;
/// A value of `OpdockOutputUse.mode`: the output is best returned on the graph's device.
pub const OPDOCK_OUTPUT_KEEP: u64 = 2;
/// A value of `OpdockOutputUse.mode`: the backend may write the output into `tensor` and leave it null.
pub const OPDOCK_OUTPUT_WRITE: u64 = 3;

/// A graph backend. The manifest gives the formats that it reads.
///
/// The host opens an engine for each graph, and in the end calls `release` and then `close`, once
/// for each success of `compile` and of `open`. Any thread may make any call, and calls overlap
/// unless `flags` says otherwise. A forked child neither runs nor releases its parent's graphs.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockBackend {
    /// `sizeof(OpdockBackend)`.
    pub size: usize,
    /// The backend's name, as in the manifest.
    pub name: *const c_char,
    /// Bits such as `OPDOCK_BACKEND_SERIAL_RUNS`.
    pub flags: u64,
    /// Passed to `probe`, `requirements` and `open`.
    pub data: *const c_void,
    /// Optional. Loads what the backend needs, and writes the version of that to `version`. Each
    /// host calls it before the other functions, and again after a failure.
    pub probe: Option<
        unsafe extern "C" fn(
            data: *const c_void,
            version: OpdockSink,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Optional. Reports what `program`, which has no files yet, refers to beyond itself.
    pub requirements: Option<
        unsafe extern "C" fn(
            data: *const c_void,
            program: *const OpdockProgram,
            report: *const OpdockRequirements,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Prepares for exactly the target's device, or returns `UNSUPPORTED`. What it stores in
    /// `*engine`, which may be null, is passed to `compile` and `close`.
    pub open: Option<
        unsafe extern "C" fn(
            data: *const c_void,
            target: *const OpdockTarget,
            engine: *mut *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Compiles `program`, copying what it needs, and describes the result to `report`. What it
    /// stores in `*graph` is passed to `run` and `release`. Returns `INVALID_DATA` for a damaged
    /// program, and `UNSUPPORTED` for a valid one that this backend cannot run exactly.
    pub compile: Option<
        unsafe extern "C" fn(
            engine: *mut c_void,
            program: *const OpdockProgram,
            report: *const OpdockGraphReport,
            graph: *mut *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Runs a graph, and returns when its outputs are complete.
    pub run: Option<
        unsafe extern "C" fn(
            graph: *mut c_void,
            run: *const OpdockRun,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Optional. Frees a graph. The host logs a failure and does not try again.
    pub release:
        Option<unsafe extern "C" fn(graph: *mut c_void, error: OpdockSink) -> OpdockStatus>,
    /// Optional. Frees an engine. The host logs a failure and does not try again.
    pub close: Option<unsafe extern "C" fn(engine: *mut c_void, error: OpdockSink) -> OpdockStatus>,
    /// Optional, since ABI 1.1. Refuses a file of `file_size` bytes from its first few, which are all
    /// that `start` has. It takes turns as `requirements` does.
    pub check_start: Option<
        unsafe extern "C" fn(
            data: *const c_void,
            start: *const OpdockProgram,
            file_size: u64,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Optional, since ABI 1.1. Reports the engine's execution providers, and the one that the
    /// target's device needs even if that is absent. The target lasts only for this call. It takes
    /// turns as `requirements` does.
    pub providers: Option<
        unsafe extern "C" fn(
            data: *const c_void,
            target: *const OpdockTarget,
            report: *const OpdockProviderReport,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Optional, since ABI 1.1. Loads a library that extends the engine, which the host's user
    /// trusts. After a success, its absolute path is in that host's `OpdockTarget.libraries`. It may
    /// overlap any other call.
    pub load_library: Option<
        unsafe extern "C" fn(
            data: *const c_void,
            path: OpdockStr,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Optional, since ABI 1.1. Gives back the memory that a graph keeps for later runs. It takes
    /// turns as `run` does.
    pub release_memory:
        Option<unsafe extern "C" fn(graph: *mut c_void, error: OpdockSink) -> OpdockStatus>,
    /// Optional, since ABI 1.1. Writes to `facts` all that a saved graph depends on besides its program
    /// and the processor, as lines of `name: value`. `settings` is the program without its bytes and
    /// its files. A failure says that no graph is saved with these settings. A host uses this and the
    /// next two only if all are set, and they take turns as `compile` does.
    pub identity: Option<
        unsafe extern "C" fn(
            engine: *mut c_void,
            settings: *const OpdockProgram,
            facts: OpdockSink,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Optional, since ABI 1.1. As `compile`, and also saves the graph as plain files in the empty
    /// `folder`, which may be moved or removed afterwards. If only the saving fails, it succeeds and
    /// writes the reason to `unsaved`.
    pub compile_and_save: Option<
        unsafe extern "C" fn(
            engine: *mut c_void,
            program: *const OpdockProgram,
            folder: OpdockStr,
            report: *const OpdockGraphReport,
            graph: *mut *mut c_void,
            unsaved: OpdockSink,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Optional, since ABI 1.1. As `compile`, from the files that an engine with the same `identity`
    /// saved in `folder`. The host has checked them. They may be removed at any time, but do not change.
    pub restore: Option<
        unsafe extern "C" fn(
            engine: *mut c_void,
            settings: *const OpdockProgram,
            folder: OpdockStr,
            report: *const OpdockGraphReport,
            graph: *mut *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
}

/// Receives a backend's execution providers. One thread at a time may call its function.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockProviderReport {
    /// `sizeof(OpdockProviderReport)`.
    pub size: usize,
    /// Passed to the function.
    pub context: *mut c_void,
    /// Names a provider. A status other than `OK`, with a message, says why it cannot be used.
    pub provider: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            name: OpdockStr,
            status: OpdockStatus,
            message: OpdockStr,
        ),
    >,
}

/// Where an engine's graph will run, and how it reaches the host's ops.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockTarget {
    /// `sizeof(OpdockTarget)`.
    pub size: usize,
    /// The kind of device, such as `cuda`.
    pub device: OpdockStr,
    /// Which device of that kind.
    pub ordinal: u32,
    /// The host that opens the engine. The plugin may keep this pointer.
    pub host: *const OpdockHost,
    /// For `host->find_op` and `host->call_op`, from any thread, until `close` returns.
    pub context: *const OpdockContext,
    /// The paths that `load_library` has accepted from this host, in order. Since ABI 1.1.
    pub libraries: *const OpdockStr,
    /// The length of `libraries`.
    pub library_count: usize,
}

/// Everything that is compiled into a graph.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockProgram {
    /// `sizeof(OpdockProgram)`.
    pub size: usize,
    /// One of the formats in the backend's manifest.
    pub format: OpdockStr,
    /// The program, with no particular alignment.
    pub bytes: *const u8,
    /// The length of `bytes`.
    pub byte_count: usize,
    /// The caller's weights.
    pub weights: *const OpdockWeight,
    /// The length of `weights`.
    pub weight_count: usize,
    /// The files that `requirements` asked for. A backend opens no file by a program's name for it.
    pub files: *const OpdockProgramFile,
    /// The length of `files`.
    pub file_count: usize,
    /// The caller's settings. A backend refuses one that it does not know.
    pub options: *const OpdockOption,
    /// The length of `options`.
    pub option_count: usize,
    /// With `OPDOCK_BACKEND_OPENS_FILES`, the files that are not in `files`. Each key is a name that
    /// `requirements` asked for, and its value the absolute path to open. Since ABI 1.1.
    pub paths: *const OpdockOption,
    /// The length of `paths`.
    pub path_count: usize,
    /// The only outputs that runs will want, if there are any. The backend may leave out the others,
    /// and ignores a name that it lacks. Since ABI 1.1.
    pub outputs: *const OpdockStr,
    /// The length of `outputs`.
    pub output_count: usize,
}

/// A tensor that the caller supplies for a name in the program.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockWeight {
    /// Its name.
    pub name: OpdockStr,
    /// On the CPU, in row-major order without gaps, and perhaps not aligned.
    pub tensor: *const DLTensor,
}

/// The content of a file that a program names.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockProgramFile {
    /// Its name, as the program gives it.
    pub name: OpdockStr,
    /// All of it, with no particular alignment.
    pub bytes: *const u8,
    /// The length of `bytes`.
    pub byte_count: usize,
}

/// Receives what a program refers to. Every function of the host's ABI version is set, and copies
/// its arguments. One thread at a time may call them.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockRequirements {
    /// `sizeof(OpdockRequirements)`.
    pub size: usize,
    /// Passed to each function.
    pub context: *mut c_void,
    /// Asks for a file, by its path relative to the program's folder.
    pub file: Option<unsafe extern "C" fn(context: *mut c_void, name: OpdockStr)>,
    /// Names an op that the backend may ask the host for.
    pub op: Option<unsafe extern "C" fn(context: *mut c_void, name: OpdockStr)>,
    /// Names the kind of device that the program's options call for. Since ABI 1.1.
    pub device: Option<unsafe extern "C" fn(context: *mut c_void, kind: OpdockStr)>,
}

/// Receives the description of a compiled graph. Every function of the host's ABI version is set,
/// and copies its arguments. One thread at a time may call them.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockGraphReport {
    /// `sizeof(OpdockGraphReport)`.
    pub size: usize,
    /// Passed to each function.
    pub context: *mut c_void,
    /// Declares the next input.
    pub input: Option<unsafe extern "C" fn(context: *mut c_void, info: *const OpdockTensorInfo)>,
    /// Declares the next output.
    pub output: Option<unsafe extern "C" fn(context: *mut c_void, info: *const OpdockTensorInfo)>,
    /// Describes a weight that came with the program's bytes or files.
    pub weight: Option<unsafe extern "C" fn(context: *mut c_void, info: *const OpdockTensorInfo)>,
    /// Says about how many bytes the graph keeps. Otherwise the host uses the program's size.
    pub memory: Option<unsafe extern "C" fn(context: *mut c_void, bytes: u64)>,
    /// Declares the next output, which is any number of such tensors. Since ABI 1.1.
    pub sequence: Option<unsafe extern "C" fn(context: *mut c_void, info: *const OpdockTensorInfo)>,
    /// Gives one thing that the program says about itself. Since ABI 1.1.
    pub metadata:
        Option<unsafe extern "C" fn(context: *mut c_void, key: OpdockStr, value: OpdockStr)>,
    /// Says how many nodes a provider runs. Without a call, that is unknown. Since ABI 1.1.
    pub placement:
        Option<unsafe extern "C" fn(context: *mut c_void, provider: OpdockStr, nodes: u64)>,
}

/// A graph's input, output or weight.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockTensorInfo {
    /// `sizeof(OpdockTensorInfo)`.
    pub size: usize,
    /// Its name.
    pub name: OpdockStr,
    /// Its element type.
    pub dtype: DLDataType,
    /// The number of dimensions, or -1 if that may vary.
    pub rank: i32,
    /// `rank` sizes, each -1 if it may vary.
    pub shape: *const i64,
    /// Null, or `rank` labels for the sizes that may vary, each empty if it has none.
    pub labels: *const OpdockStr,
}

/// What a run's caller wants done with one output. A backend may ignore it and return the output.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockOutputUse {
    /// A value such as `OPDOCK_OUTPUT_SKIP`.
    pub mode: u64,
    /// For `OPDOCK_OUTPUT_WRITE`, a tensor that is laid out as an input is, has the output's element
    /// type, and shares its memory with nothing else. The backend checks its shape.
    pub tensor: *const DLTensor,
}

/// The arguments of one run, which the host has checked against the graph's declared inputs.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockRun {
    /// `sizeof(OpdockRun)`.
    pub size: usize,
    /// The inputs in order, to be read only. Each is in row-major order without gaps, and is on
    /// the CPU (aligned, with a `byte_offset` of 0) or on the graph's device. The caller has
    /// waited for the work that writes them.
    pub inputs: *const *const DLTensor,
    /// The length of `inputs`.
    pub input_count: usize,
    /// Starts as nulls, and receives the outputs in order. The host owns whatever is stored here,
    /// even if the run fails. An output is valid until its deleter is called, perhaps after `close`,
    /// and shares its memory with nothing else. On a device, the deleter frees nothing before all
    /// work queued so far has finished with it.
    pub outputs: *mut *mut DLManagedTensorVersioned,
    /// The length of `outputs`.
    pub output_count: usize,
    /// Null, or the use of each output. This and the fields after it are from ABI 1.1.
    pub uses: *const OpdockOutputUse,
    /// Passed to the functions below, which one thread at a time may call during the run.
    pub context: *mut c_void,
    /// Gives the host the next item of the sequence at this position among the outputs, on the
    /// terms of an output. The sequence's place in `outputs` stays null.
    pub item: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            output: usize,
            item: *mut DLManagedTensorVersioned,
        ),
    >,
    /// Null if the run cannot be stopped. Otherwise the host calls `notify` exactly once for each
    /// call of this, from any thread and perhaps after the run: with 1 if the run is to stop, and
    /// with 0 if it has ended without that. A run that stops returns any failure.
    pub on_stop: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            notify: Option<unsafe extern "C" fn(data: *mut c_void, stop: u32)>,
            data: *mut c_void,
        ),
    >,
}

growable!(
    OpdockBackend,
    OpdockProviderReport,
    OpdockTarget,
    OpdockProgram,
    OpdockRequirements,
    OpdockGraphReport,
    OpdockTensorInfo,
    OpdockRun
);
