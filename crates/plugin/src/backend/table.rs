//! The C table of any [`Backend`].
#![allow(unsafe_code, reason = "implements the ABI's functions")]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::path::Path;

use opdock_abi::{
    OPDOCK_BACKEND_OPENS_FILES, OPDOCK_BACKEND_SERIAL_BUILDS, OPDOCK_BACKEND_SERIAL_RUNS,
    OpdockBackend, OpdockGraphReport, OpdockProgram, OpdockProviderReport, OpdockRequirements,
    OpdockRun, OpdockSink, OpdockStr, OpdockTarget, borrow_slice, read_sized,
};
use opdock_schema::MAX_NAME_BYTES;
use opdock_tensor::{DeviceId, DeviceKind};

use super::{Backend, Graph, Program, Target, TensorInfo, Trusted};
use crate::error::{guard, offered};
use crate::manifest::{Line, Provided};
use crate::{HostOps, Result, Settings, Status};

/// What `plugin!` puts in the descriptor for `B`.
#[derive(Debug)]
pub struct Table<B>(PhantomData<B>);

impl<B: Backend> Table<B> {
    /// The name, with room for the longest that a manifest allows and its NUL.
    const NAME: [u8; MAX_NAME_BYTES + 1] = {
        let mut name = [0; MAX_NAME_BYTES + 1];
        assert!(
            B::NAME.len() < name.len(),
            "a backend's name is at most 128 bytes"
        );
        name.split_at_mut(B::NAME.len())
            .0
            .copy_from_slice(B::NAME.as_bytes());
        name
    };
}

// SAFETY: the functions below follow `OpdockBackend` for any `B`, and the line has its name.
unsafe impl<B: Backend> Provided for Table<B> {
    type Table = OpdockBackend;

    const TABLE: OpdockBackend = OpdockBackend {
        name: (&Self::NAME as &[u8]).as_ptr().cast(),
        flags: (B::SERIAL_BUILDS as u64 * OPDOCK_BACKEND_SERIAL_BUILDS)
            | (B::SERIAL_RUNS as u64 * OPDOCK_BACKEND_SERIAL_RUNS)
            | (B::OPENS_FILES as u64 * OPDOCK_BACKEND_OPENS_FILES),
        probe: Some(probe::<B>),
        requirements: Some(requirements::<B>),
        open: Some(open::<B>),
        compile: Some(compile::<B>),
        run: Some(run),
        release: Some(release),
        close: Some(close::<B>),
        check_start: Some(check_start::<B>),
        providers: Some(providers::<B>),
        load_library: Some(load_library::<B>),
        release_memory: Some(release_memory),
        identity: Some(identity::<B>),
        compile_and_save: Some(compile_and_save::<B>),
        restore: Some(restore::<B>),
        ..OpdockBackend::EMPTY
    };

    const LINES: &'static [Line] = &[Line {
        more: B::FORMATS,
        ..Line::new("backend", B::NAME)
    }];
}

/// What an `engine` pointer points at. The ABI keeps it, and the host's context, until `close`.
struct Opened<B> {
    backend: B,
    kind: DeviceKind,
    ops: HostOps<'static>,
}

/// What a `graph` pointer points at. The ABI releases it before its engine is closed.
struct Compiled<'engine> {
    graph: Box<dyn Graph + 'engine>,
    kind: DeviceKind,
    /// For each output.
    is_sequence: Vec<bool>,
}

unsafe extern "C" fn probe<B: Backend>(
    _: *const c_void,
    version: OpdockSink,
    error: OpdockSink,
) -> Status {
    let probe = || Settings::start::<B, _, _>(B::probe);
    // SAFETY: both sinks are this call's.
    unsafe { guard(error, || probe().map(|info| version.append(&info.version))) }
}

unsafe extern "C" fn check_start<B: Backend>(
    _: *const c_void,
    start: *const OpdockProgram,
    size: u64,
    error: OpdockSink,
) -> Status {
    // SAFETY: the program and the sink are this call's.
    unsafe { guard(error, || B::check_start(&Program::read(start)?, size)) }
}

unsafe extern "C" fn providers<B: Backend>(
    _: *const c_void,
    target: *const OpdockTarget,
    report: *const OpdockProviderReport,
    error: OpdockSink,
) -> Status {
    let body = || {
        // SAFETY: the host lends both for this call.
        let (target, report) = unsafe { (read_target(&read_sized(target))?, read_sized(report)) };
        let receive = offered(report.provider, "provider")?;
        for (name, outcome) in B::providers(&target)? {
            let failure = outcome.as_ref().err();
            let (status, text) = failure.map_or((Status::OK, ""), |it| (it.status(), it.message()));
            // SAFETY: the context is the report's, and both texts outlive the call.
            unsafe {
                receive(
                    report.context,
                    OpdockStr::new(&name),
                    status,
                    OpdockStr::new(text),
                )
            };
        }
        Ok(())
    };
    // SAFETY: the sink is this call's.
    unsafe { guard(error, body) }
}

unsafe extern "C" fn load_library<B: Backend>(
    _: *const c_void,
    path: OpdockStr,
    error: OpdockSink,
) -> Status {
    // SAFETY: the path and the sink are this call's, and the host's user trusts the file.
    unsafe { guard(error, || B::load_library(&trusted(path)?)) }
}

/// # Safety
///
/// `raw` is a copy of what the host passed to the current call.
unsafe fn read_target(raw: &OpdockTarget) -> Result<Target> {
    // SAFETY: the host lends all of it, and its user trusts the libraries.
    unsafe {
        let libraries = borrow_slice(raw.libraries, raw.library_count).iter();
        Ok(Target {
            device: DeviceId::new(str::from_utf8(raw.device.as_bytes())?.parse()?, raw.ordinal),
            libraries: libraries
                .map(|&path| trusted(path))
                .collect::<Result<_>>()?,
        })
    }
}

/// # Safety
///
/// `path` is valid for this call, and names a library that the host's user trusts.
unsafe fn trusted(path: OpdockStr) -> Result<Trusted> {
    // SAFETY: the caller's promise.
    Ok(Trusted(str::from_utf8(unsafe { path.as_bytes() })?.into()))
}

unsafe extern "C" fn requirements<B: Backend>(
    _: *const c_void,
    program: *const OpdockProgram,
    report: *const OpdockRequirements,
    error: OpdockSink,
) -> Status {
    let body = || {
        // SAFETY: the host lends both for this call.
        let (program, report) = unsafe { (Program::read(program)?, read_sized(report)) };
        let found = B::requirements(&program)?;
        for (names, receive) in [
            (found.files, offered(report.file, "file")?),
            (found.ops, offered(report.op, "op")?),
        ] {
            for name in names {
                // SAFETY: the context is the report's, and the name outlives the call.
                unsafe { receive(report.context, OpdockStr::new(&name)) };
            }
        }
        if let (Some(kind), Some(receive)) = (found.device, report.device) {
            // SAFETY: the context is the report's, and the name outlives the call.
            unsafe { receive(report.context, OpdockStr::new(kind.name())) };
        }
        Ok(())
    };
    // SAFETY: the sink is this call's.
    unsafe { guard(error, body) }
}

unsafe extern "C" fn open<B: Backend>(
    _: *const c_void,
    target: *const OpdockTarget,
    engine: *mut *mut c_void,
    error: OpdockSink,
) -> Status {
    let body = || {
        // SAFETY: the host lends the target for this call, and its context until `close`. The
        // author sees `ops` only with the lifetime of a borrow of the engine.
        let (target, ops) = unsafe {
            let raw = read_sized(target);
            (read_target(&raw)?, HostOps::from_raw(raw.host, raw.context))
        };
        let (backend, kind) = (B::open(&target)?, target.device.kind());
        // SAFETY: the host passes a place for the result.
        unsafe { engine.write(Box::into_raw(Box::new(Opened { backend, kind, ops })).cast()) };
        Ok(())
    };
    // SAFETY: the sink is this call's.
    unsafe { guard(error, body) }
}

unsafe extern "C" fn compile<B: Backend>(
    engine: *mut c_void,
    program: *const OpdockProgram,
    report: *const OpdockGraphReport,
    result: *mut *mut c_void,
    error: OpdockSink,
) -> Status {
    // SAFETY: these are this call's arguments.
    unsafe { make(engine, program, report, result, error, B::compile) }
}

unsafe extern "C" fn identity<B: Backend>(
    engine: *mut c_void,
    settings: *const OpdockProgram,
    facts: OpdockSink,
    error: OpdockSink,
) -> Status {
    // SAFETY: `engine` came from `open::<B>` and is not closed; the rest is lent for this call.
    unsafe {
        guard(error, || {
            let backend = &(*engine.cast::<Opened<B>>()).backend;
            for (name, value) in backend.identity(&Program::read(settings)?)? {
                facts.append(&(format!("{name}: {value}").replace('\n', "\\n") + "\n"));
            }
            Ok(())
        })
    }
}

unsafe extern "C" fn compile_and_save<B: Backend>(
    engine: *mut c_void,
    program: *const OpdockProgram,
    folder: OpdockStr,
    report: *const OpdockGraphReport,
    result: *mut *mut c_void,
    unsaved: OpdockSink,
    error: OpdockSink,
) -> Status {
    // SAFETY: these are this call's arguments.
    unsafe {
        make::<B>(
            engine,
            program,
            report,
            result,
            error,
            |it, program, ops| {
                let folder = Path::new(str::from_utf8(folder.as_bytes())?);
                let (graph, saved) = it.compile_and_save(program, ops, folder)?;
                match saved.as_ref().map_err(|error| error.message()) {
                    Ok(()) => {}
                    // An empty reason would mean that it was saved.
                    Err("") => unsaved.append("the backend gives no reason"),
                    Err(reason) => unsaved.append(reason),
                }
                Ok(graph)
            },
        )
    }
}

unsafe extern "C" fn restore<B: Backend>(
    engine: *mut c_void,
    settings: *const OpdockProgram,
    folder: OpdockStr,
    report: *const OpdockGraphReport,
    result: *mut *mut c_void,
    error: OpdockSink,
) -> Status {
    // SAFETY: these are this call's arguments.
    unsafe {
        make::<B>(
            engine,
            settings,
            report,
            result,
            error,
            |it, settings, ops| {
                it.restore(settings, ops, Path::new(str::from_utf8(folder.as_bytes())?))
            },
        )
    }
}

/// Describes and stores the graph that `build` gives.
///
/// # Safety
///
/// The other arguments are as the host passes them to the current call of `compile`.
unsafe fn make<B: Backend>(
    engine: *mut c_void,
    program: *const OpdockProgram,
    report: *const OpdockGraphReport,
    result: *mut *mut c_void,
    error: OpdockSink,
    build: impl for<'a> FnOnce(&'a B, &Program<'_>, HostOps<'a>) -> Result<Box<dyn Graph + 'a>>,
) -> Status {
    let body = || {
        // SAFETY: `engine` came from `open::<B>` and is not closed; the rest is lent for this call.
        let (engine, program, report) = unsafe {
            (
                &*engine.cast::<Opened<B>>(),
                Program::read(program)?,
                read_sized(report),
            )
        };
        let graph = build(&engine.backend, &program, engine.ops)?;
        let outputs = graph.outputs();
        let is_sequence: Vec<_> = outputs.iter().map(TensorInfo::is_sequence).collect();
        for (infos, receive) in [
            (graph.inputs(), offered(report.input, "input")?),
            (outputs, offered(report.output, "output")?),
            (graph.weights(), offered(report.weight, "weight")?),
        ] {
            for info in infos {
                let receive = match info.is_sequence() {
                    true => offered(report.sequence, "sequence")?,
                    false => receive,
                };
                // SAFETY: the context is the report's, and the description outlives the call.
                info.lend(|info| unsafe { receive(report.context, info) })?;
            }
        }
        if let (Some(bytes), Some(receive)) = (graph.memory(), report.memory) {
            // SAFETY: the context is the report's.
            unsafe { receive(report.context, bytes) };
        }
        if let (Some(metadata), Some(placement)) = (report.metadata, report.placement) {
            for (key, value) in graph.metadata() {
                // SAFETY: the context is the report's, and both texts outlive the call.
                unsafe { metadata(report.context, OpdockStr::new(&key), OpdockStr::new(&value)) };
            }
            for (provider, nodes) in graph.placement() {
                // SAFETY: the context is the report's, and the name outlives the call.
                unsafe { placement(report.context, OpdockStr::new(&provider), nodes) };
            }
        }
        // SAFETY: the host passes a place for the result.
        unsafe {
            result.write(
                Box::into_raw(Box::new(Compiled {
                    graph,
                    kind: engine.kind,
                    is_sequence,
                }))
                .cast(),
            )
        };
        Ok(())
    };
    // SAFETY: the sink is this call's.
    unsafe { guard(error, body) }
}

unsafe extern "C" fn run(graph: *mut c_void, run: *const OpdockRun, error: OpdockSink) -> Status {
    // SAFETY: `graph` came from `compile` and is not released. The rest is this call's.
    unsafe {
        let Compiled {
            graph,
            kind,
            is_sequence,
        } = &*graph.cast::<Compiled<'_>>();
        guard(error, || {
            super::run::perform(&**graph, *kind, is_sequence, &read_sized(run))
        })
    }
}

unsafe extern "C" fn release_memory(graph: *mut c_void, error: OpdockSink) -> Status {
    // SAFETY: `graph` came from `compile` and is not released. The sink is this call's.
    unsafe {
        guard(error, || {
            (*graph.cast::<Compiled<'_>>()).graph.release_memory()
        })
    }
}

unsafe extern "C" fn release(graph: *mut c_void, error: OpdockSink) -> Status {
    // SAFETY: `graph` came from `compile`, and the host releases it once. The sink is this call's.
    unsafe {
        guard(error, || {
            Box::from_raw(graph.cast::<Compiled<'_>>()).graph.release()
        })
    }
}

unsafe extern "C" fn close<B: Backend>(engine: *mut c_void, error: OpdockSink) -> Status {
    // SAFETY: `engine` came from `open::<B>`, and the host closes it once. The sink is this call's.
    unsafe {
        guard(error, || {
            Box::from_raw(engine.cast::<Opened<B>>()).backend.close()
        })
    }
}
