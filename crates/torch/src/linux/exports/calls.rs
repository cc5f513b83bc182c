//! Registering ops, calling them by name, and `parallel_for`.

use std::sync::OnceLock;

use opdock_tensor::DeviceKind;

use super::{Handle, Name, Out};
use crate::platform::dispatcher::{self, Registered};
use crate::platform::schema::{Argument, Base};
use crate::platform::{Result, aten, context, cxx};

/// What a `TorchLibraryHandle` points at.
struct Scope {
    namespace: String,
    /// The dispatch key of its kernels.
    key: String,
}

fn open(namespace: &Name, key: &str, out: Out<'_, Box<Scope>>) -> Result {
    // This is the key of a kernel that names none.
    let key = if key.is_empty() {
        "CompositeImplicitAutograd"
    } else {
        key
    };
    out.set(Box::new(Scope {
        namespace: namespace.text().into_owned(),
        key: key.to_owned(),
    }))
}

/// It never fails in a load, since the library would then throw from a constructor. What is wrong with a
/// registration is reported afterwards.
fn register(scope: Option<&Scope>, change: impl FnOnce(&mut Registered, &Scope)) -> Result {
    let is_loading = dispatcher::during_load(|load| match scope {
        Some(scope) => change(load, scope),
        None => load.fault = Some("it registers an op with a null handle".into()),
    });
    Ok(is_loading
        .then_some(())
        .ok_or("the shim registers ops only while their library loads")?)
}

fn define(scope: Option<&Scope>, schema: &Name) -> Result {
    register(scope, |load, scope| {
        load.define(&scope.namespace, &schema.text())
    })
}

fn implement(scope: Option<&Scope>, name: &Name, kernel: usize) -> Result {
    register(scope, |load, scope| match kernel {
        0 => load.fault = Some(format!("it registers a null kernel for {}", name.text())),
        _ => load.implement(&scope.namespace, &name.text(), &scope.key, kernel),
    })
}

/// # Safety
///
/// `stack` must hold the arguments of the op's schema, and have room for its results.
unsafe fn dispatch(name: &Name, overload: &Name, stack: *mut u64) -> Result {
    // SAFETY: the caller's promise.
    if let Some(result) = unsafe { aten::call(name.bytes(), overload.bytes(), stack) } {
        return result;
    }
    let name = match overload.text() {
        overload if overload.is_empty() => name.text().into_owned(),
        overload => format!("{}.{overload}", name.text()),
    };
    let (schema, _) = dispatcher::find(&name, DeviceKind::CPU).ok_or_else(|| {
        match name.starts_with("aten::") {
            true => format!("it calls {name}, which opdock's PyTorch shim lacks"),
            false => format!("it calls {name}, which no loaded library defines"),
        }
    })?;
    let is_tensor = |it: &Argument| it.base == Base::Tensor && it.list.is_none() && !it.is_optional;
    let mut device = None;
    for (index, _) in schema
        .arguments
        .iter()
        .enumerate()
        .filter(|(_, it)| is_tensor(it))
    {
        // SAFETY: by the schema, this value is a tensor's handle.
        let kind = unsafe { &*stack.add(index).cast::<Handle>() }
            .peek()?
            .device()
            .kind();
        device = device
            .filter(|&found| found != DeviceKind::CPU)
            .or(Some(kind));
    }
    let own = || context::with(|call| call.map_or(DeviceKind::CPU, |it| it.stream.device().kind()));
    let device = device.unwrap_or_else(own);
    let kernel = dispatcher::find(&name, device).and_then(|(_, kernel)| kernel);
    let kernel =
        kernel.ok_or_else(|| format!("it calls {name}, which has no kernel for {device}"))?;
    let [arguments, returns] = [&schema.arguments, &schema.returns].map(|it| it.len() as u64);
    // SAFETY: a trusted library registered the kernel for this schema.
    Ok(unsafe {
        cxx::call(
            kernel,
            [stack.expose_provenance() as u64, arguments, returns],
        )
    }?)
}

/// As in PyTorch, each thread's index has at most one range, so a task may keep its result under that.
///
/// # Safety
///
/// `task` must be sound to call from any thread, with a part of the range and `data`.
unsafe fn parallel_for(begin: i64, end: i64, grain: i64, task: usize, data: u64) -> Result {
    if grain < 0 || task == 0 {
        return Err("parallel_for needs a function, and a grain size of at least 0".into());
    }
    let len = if begin < end {
        end.abs_diff(begin)
    } else {
        return Ok(());
    };
    // SAFETY: the caller's promise.
    let run = |from: u64, to: u64| unsafe {
        cxx::call(
            task,
            [
                from.wrapping_add_signed(begin),
                to.wrapping_add_signed(begin),
                data,
            ],
        )
    };
    context::with(|call| {
        let Some(call) = call.filter(|_| context::part().is_none()) else {
            return Ok(run(0, len)?);
        };
        let step = len
            .div_ceil(call.registry.threads() as u64)
            .max(grain as u64);
        let thrown = OnceLock::new();
        call.registry
            .parallel_for(len.div_ceil(step) as usize, 1, |parts| {
                for part in parts {
                    let from = part as u64 * step;
                    let result = call.enter(Some(part as u32), || {
                        run(from, len.min(from.saturating_add(step)))
                    });
                    _ = result.map_err(|message| thrown.set(message));
                }
            });
        thrown
            .into_inner()
            .map_or(Ok(()), |message| Err(message.into()))
    })
}

exports! {
    fn aoti_torch_library_init_def(namespace: Name, _file: Name, _line: u32, out: Out<'_, Box<Scope>>) {
        open(&namespace, "", out)
    }
    fn aoti_torch_library_init_fragment(namespace: Name, _file: Name, _line: u32, out: Out<'_, Box<Scope>>) {
        open(&namespace, "", out)
    }
    fn aoti_torch_library_init_impl(namespace: Name, key: Name, _file: Name, _line: u32, out: Out<'_, Box<Scope>>) {
        open(&namespace, &key.text(), out)
    }
    fn aoti_torch_delete_library_object(scope: Option<Box<Scope>>) {
        drop(scope);
        Ok(())
    }
    fn aoti_torch_library_def(scope: Option<&Scope>, schema: Name) {
        define(scope, &schema)
    }
    // Tags and a Python module matter only to PyTorch's compiler.
    fn torch_library_def_with_tags(scope: Option<&Scope>, schema: Name, _tags: usize, _count: i32) {
        define(scope, &schema)
    }
    fn torch_library_set_python_module(_scope: usize, _module: Name, _context: Name) {
        Ok(())
    }
    fn aoti_torch_library_impl(scope: Option<&Scope>, name: Name, kernel: usize) {
        implement(scope, &name, kernel)
    }
    fn torch_library_impl(scope: Option<&Scope>, name: Name, kernel: usize, _version: u64) {
        implement(scope, &name, kernel)
    }

    fn aoti_torch_call_dispatcher(name: Name, overload: Name, stack: *mut u64) {
        // SAFETY: the library passes the op's stack.
        unsafe { dispatch(&name, &overload, stack) }
    }
    fn torch_call_dispatcher(name: Name, overload: Name, stack: *mut u64, _version: u64) {
        // SAFETY: the library passes the op's stack.
        unsafe { dispatch(&name, &overload, stack) }
    }

    fn torch_parallel_for(begin: i64, end: i64, grain: i64, task: usize, data: u64) {
        // SAFETY: the library passes the task for this use.
        unsafe { parallel_for(begin, end, grain, task, data) }
    }
    fn torch_get_thread_idx(out: Out<'_, u32>) {
        out.set(context::part().unwrap_or(0))
    }
    fn torch_get_num_threads(out: Out<'_, u32>) {
        out.set(context::with(|call| call.map_or(1, |call| call.registry.threads() as u32)))
    }
}
