//! The C table of any [`Backend`].
#![allow(unsafe_code, reason = "implements the ABI's functions")]

use std::ffi::c_void;
use std::marker::PhantomData;

use opdock_abi::{
    OPDOCK_BACKEND_SERIAL_BUILDS, OPDOCK_BACKEND_SERIAL_RUNS, OpdockBackend, OpdockGraphReport,
    OpdockProgram, OpdockRequirements, OpdockRun, OpdockSink, OpdockStr, OpdockTarget,
    borrow_slice, read_sized,
};
use opdock_schema::MAX_NAME_BYTES;
use opdock_tensor::{DeviceId, DeviceKind, RawParts, TensorRef, View};

use super::{Backend, Graph, Program};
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
        flags: if B::SERIAL_BUILDS {
            OPDOCK_BACKEND_SERIAL_BUILDS
        } else {
            0
        } | if B::SERIAL_RUNS {
            OPDOCK_BACKEND_SERIAL_RUNS
        } else {
            0
        },
        probe: Some(probe::<B>),
        requirements: Some(requirements::<B>),
        open: Some(open::<B>),
        compile: Some(compile::<B>),
        run: Some(run),
        release: Some(release),
        close: Some(close::<B>),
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
        let (kind, ordinal, ops) = unsafe {
            let target = read_sized(target);
            (
                target.device.as_bytes(),
                target.ordinal,
                HostOps::from_raw(target.host, target.context),
            )
        };
        let kind: DeviceKind = str::from_utf8(kind)?.parse()?;
        let backend = B::open(&DeviceId::new(kind, ordinal).into())?;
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
    let body = || {
        // SAFETY: `engine` came from `open::<B>` and is not closed; the rest is lent for this call.
        let (engine, program, report) = unsafe {
            (
                &*engine.cast::<Opened<B>>(),
                Program::read(program)?,
                read_sized(report),
            )
        };
        let graph = engine.backend.compile(&program, engine.ops)?;
        for (infos, receive) in [
            (graph.inputs(), offered(report.input, "input")?),
            (graph.outputs(), offered(report.output, "output")?),
            (graph.weights(), offered(report.weight, "weight")?),
        ] {
            for info in infos {
                // SAFETY: the context is the report's, and the description outlives the call.
                info.lend(|info| unsafe { receive(report.context, info) })?;
            }
        }
        if let (Some(bytes), Some(receive)) = (graph.memory(), report.memory) {
            // SAFETY: the context is the report's.
            unsafe { receive(report.context, bytes) };
        }
        // SAFETY: the host passes a place for the result.
        unsafe {
            result.write(
                Box::into_raw(Box::new(Compiled {
                    graph,
                    kind: engine.kind,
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
    let body = || {
        // SAFETY: `graph` came from `compile` and is not released; `run` is lent for this call.
        let (compiled, run) = unsafe { (&*graph.cast::<Compiled<'_>>(), read_sized(run)) };
        // SAFETY: the host lends this many inputs, unchanged during the call.
        let views: Vec<View<'_>> = unsafe {
            let inputs = borrow_slice(run.inputs, run.input_count).iter();
            inputs
                .map(|&input| View::from_raw(RawParts::from_dlpack(&*input, Some(compiled.kind))?))
                .collect::<Result<_, _>>()?
        };
        let outputs = compiled.graph.run(
            &views
                .iter()
                .map(|view| &**view)
                .collect::<Vec<&TensorRef>>(),
        )?;
        if outputs.len() != run.output_count {
            return Err(format!(
                "it returned {} outputs, but declared {}",
                outputs.len(),
                run.output_count
            )
            .into());
        }
        // DLPack cannot tell kinds apart that it has no code for, so the host would not notice.
        let mut devices = outputs.iter().map(|output| output.device());
        if let Some(stray) =
            devices.find(|device| ![DeviceKind::CPU, compiled.kind].contains(&device.kind()))
        {
            return Err(format!("it returned an output on {stray}").into());
        }
        for (index, output) in outputs.into_iter().enumerate() {
            // SAFETY: `index` is below `output_count`, the number of places that the host passed.
            unsafe { run.outputs.add(index).write(output.into_dlpack().as_ptr()) };
        }
        Ok(())
    };
    // SAFETY: the sink is this call's.
    unsafe { guard(error, body) }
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
