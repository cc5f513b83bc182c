//! A session's arena, which keeps the memory of each run for the next.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ffi::CStr;
use std::ptr;

use opdock_plugin::once::Lock;
use opdock_plugin::{Error, Result, Status};

use crate::cells::from_once;
use crate::engine::{Engine, Environment, memory_info};
use crate::options::{self, ModelOptions};
use crate::sys::code::memory::OrtArenaAllocator;
use crate::sys::{Api, Owned, Session, SessionOptions, c_string};

const SHARED: &str = "session.use_env_allocators";

/// Calls `create`, and gives the session that it makes an arena as the options ask.
pub(crate) fn with(
    engine: &Engine,
    environment: &Environment,
    (asked, session): (&ModelOptions<'_>, &Owned<SessionOptions>),
    create: impl FnOnce() -> Result<Owned<Session>>,
) -> Result<Owned<Session>> {
    // Only an arena of the environment can have a limit, so one is put there for this session alone.
    static TURN: Lock = Lock::new();
    let (api, limit) = (engine.api, asked.memory_limit);
    let needs_turn = limit.is_some() || asked.is_set(SHARED, "1");
    let _turn = needs_turn
        .then(|| TURN.lock())
        .transpose()
        .map_err(from_once)?;
    let memory = memory_info(api, c"Cpu", OrtArenaAllocator, 0)?;
    // SAFETY: every object is live, and what is allocated is freed with the same allocator.
    unsafe {
        if let Some(limit) = limit {
            options::set(engine, session, SHARED, "1")?;
            let arena = Owned::make(api, |out| api.CreateArenaCfg(limit, -1, -1, -1, out))?;
            api.CreateAndRegisterAllocator(environment.raw, memory.raw(), arena.raw())?;
        }
        let created = create();
        if limit.is_some() {
            api.UnregisterAllocator(environment.raw, memory.raw())?;
        }
        let created = created?;
        // An arena never gives back its first region, so that is made now, and small.
        let arena = Owned::make(api, |out| {
            api.CreateAllocator(created.raw(), memory.raw(), out)
        });
        let has_room = |size| {
            let (arena, mut block) = (arena.as_ref().ok()?.raw(), ptr::null_mut());
            api.AllocatorAlloc(arena, size, &mut block).ok()?;
            api.AllocatorFree(arena, block).ok()
        };
        has_room(1);
        // Packed weights count, but are never refused. Once they pass the limit, nothing else is.
        if let Some(limit) = limit.filter(|&limit| has_room(limit + 1).is_some()) {
            let message = format!(
                "the weights that the engine packs need more than its memory_limit of {limit} bytes\n\
                 help: raise the limit, or set session.disable_prepacking=1"
            );
            return Err(Error::new(Status::OUT_OF_MEMORY, message));
        }
        Ok(created)
    }
}

/// Frees the unused regions of the session's arena on each device, such as `cpu:0` or `gpu:1`.
/// `output` is one of the session's.
pub(crate) fn shrink(
    api: Api,
    session: &Owned<Session>,
    output: &CStr,
    devices: &[String],
) -> Result<()> {
    for device in devices {
        let (key, device) = (c"memory.enable_memory_arena_shrinkage", c_string(device)?);
        let mut result = ptr::null_mut();
        // SAFETY: every object is live, and the run has no input and one place for its one output.
        unsafe {
            let options = Owned::make(api, |out| api.CreateRunOptions(out))?;
            api.AddRunConfigEntry(options.raw(), key.as_ptr(), device.as_ptr())?;
            // An arena shrinks only at the end of a run. This one fails before its first node.
            api.RunOptionsSetTerminate(options.raw())?;
            let (session, name) = (session.raw(), output.as_ptr());
            let _ = api.Run(
                session,
                options.raw(),
                ptr::null(),
                ptr::null(),
                0,
                &name,
                1,
                &mut result,
            );
            drop(Owned::new(api, result));
        }
    }
    // glibc keeps freed blocks of up to 32 MiB until it is asked.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no conditions.
    unsafe {
        libc::malloc_trim(0)
    };
    Ok(())
}

/// Names the cause if `error` is a failed allocation, for which the engine has no code.
pub(crate) fn explain(error: Error, limit: Option<usize>) -> Error {
    let says = |text| error.message().contains(text);
    match limit {
        Some(limit) if says("is smaller than requested bytes") => Error::new(
            Status::OUT_OF_MEMORY,
            format_args!(
                "it needs more than its memory_limit of {limit} bytes\n{error}\n\
                 help: use smaller inputs, drop the outputs of earlier runs, or raise the limit"
            ),
        ),
        _ if says("Failed to allocate memory") || says("bad_alloc") => {
            Error::new(Status::OUT_OF_MEMORY, error)
        }
        _ => error,
    }
}
