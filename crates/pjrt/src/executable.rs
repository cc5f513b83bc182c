//! A program that a plugin has compiled.
#![allow(unsafe_code, reason = "calls the plugin")]

use opdock_graph::{Failure, FailureKind};

use crate::api::{Api, items, made};
use crate::buffer::{Buffer, Lent};
use crate::client::{Client, Device};
use crate::proto;
use crate::signature::Signature;
use crate::sys::{self, Handle};

pub(crate) struct Executable {
    api: Api,
    loaded: Handle,
    /// The same without its device, which is what answers questions.
    bare: Handle,
    pub(crate) outputs: usize,
}

// SAFETY: any thread may use an executable, at the same time as others.
unsafe impl Send for Executable {}
// SAFETY: as for `Send`.
unsafe impl Sync for Executable {}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: both are ours, and are not used again.
        unsafe {
            if let Ok(executable) = made(self.bare, "") {
                let _ = self.api.call(sys::Executable_Destroy { executable });
            }
            let executable = self.loaded;
            let _ = self.api.call(sys::LoadedExecutable_Destroy { executable });
        }
    }
}

impl Executable {
    pub(crate) fn compile(client: &Client, device: &Device, code: &[u8]) -> Result<Self, Failure> {
        const FORMAT: &str = "mlir";
        let (api, options) = (client.api, compile_options(device));
        let program = api.frame(sys::Program {
            code: code.as_ptr().cast_mut(),
            code_size: code.len(),
            format: FORMAT.as_ptr(),
            format_size: FORMAT.len(),
        });
        // SAFETY: the client is live, and the rest outlives the call, which only reads it.
        let compiled = unsafe {
            api.call(sys::Client_Compile {
                client: client.raw,
                program: &raw const program,
                compile_options: options.as_ptr(),
                compile_options_size: options.len(),
                ..Default::default()
            })
        };
        let compiled = compiled.map_err(|failure| match failure.kind() {
            FailureKind::InvalidArgument | FailureKind::Other => {
                Failure::new(FailureKind::InvalidProgram, failure.message())
            }
            _ => failure,
        })?;
        // SAFETY: the plugin has just made it for us.
        unsafe { Self::adopt(api, compiled.executable) }
    }

    /// # Safety
    ///
    /// `saved` is code. It must be what [`Self::serialize`] gave with this build of the plugin.
    pub(crate) unsafe fn deserialize(client: &Client, saved: &[u8]) -> Result<Self, Failure> {
        // SAFETY: the caller's promise, and the plugin makes the executable for us.
        unsafe {
            let loaded = client.api.call(sys::Executable_DeserializeAndLoad {
                client: client.raw,
                serialized_executable: saved.as_ptr(),
                serialized_executable_size: saved.len(),
                ..Default::default()
            })?;
            Self::adopt(client.api, loaded.loaded_executable)
        }
    }

    pub(crate) fn serialize(&self) -> Result<Vec<u8>, Failure> {
        // SAFETY: the executable is live, and the bytes are copied before their owner is deleted.
        unsafe {
            let saved = self.api.call(sys::Executable_Serialize {
                executable: self.bare,
                ..Default::default()
            })?;
            let bytes = items(saved.serialized_bytes, saved.serialized_bytes_size).to_vec();
            if let Some(delete) = saved.serialized_executable_deleter {
                delete(saved.serialized_executable);
            }
            Ok(bytes)
        }
    }

    /// # Safety
    ///
    /// `loaded` must be null, or a loaded executable of `api` that nothing else destroys.
    unsafe fn adopt(api: Api, loaded: Handle) -> Result<Self, Failure> {
        let mut this = Self {
            api,
            loaded: made(loaded, "executable")?,
            bare: Handle::default(),
            outputs: 0,
        };
        // SAFETY: both executables are live.
        unsafe {
            let found = api.call(sys::LoadedExecutable_GetExecutable {
                loaded_executable: loaded,
                ..Default::default()
            })?;
            this.bare = made(found.executable, "executable")?;
            let counted = api.call(sys::Executable_NumOutputs {
                executable: this.bare,
                num_outputs: 0,
            })?;
            this.outputs = counted.num_outputs;
        }
        Ok(this)
    }

    /// The signature in the compiler's own words. The outer error says why it gives none.
    pub(crate) fn signature(&self) -> Result<Result<Signature, Failure>, Failure> {
        let (mut program, mut code) = (self.api.frame(sys::Program::default()), Vec::new());
        let ask = |program| sys::Executable_OptimizedProgram {
            executable: self.bare,
            program,
        };
        // SAFETY: the first call gives the size, and the second writes that many bytes. The format
        // belongs to the plugin.
        let format = unsafe {
            self.api.call(ask(&raw mut program))?;
            code.resize(program.fields.code_size, 0);
            program.fields.code = code.as_mut_ptr();
            self.api.call(ask(&raw mut program))?;
            items(program.fields.format, program.fields.format_size)
        };
        let signature = match format {
            b"hlo_with_config" => proto::children(&code, 1).next().and_then(Signature::of_hlo),
            b"hlo" => Signature::of_hlo(&code),
            _ => Signature::of_text(&code),
        };
        signature.ok_or_else(|| crate::misbehaved("gives its program in an unknown form"))
    }

    /// Runs it to completion. No input is donated, so none is changed.
    ///
    /// # Safety
    ///
    /// `inputs` must fit its signature, and `context` must be null or an execute context of its plugin.
    pub(crate) unsafe fn execute(
        &self,
        inputs: &Lent<'_>,
        context: Handle,
    ) -> Result<Vec<Buffer>, Failure> {
        let (api, all) = (self.api, Vec::from_iter(0..inputs.handles.len() as i64));
        let mut options = api.frame(sys::ExecuteOptions {
            non_donatable_input_indices: all.as_ptr(),
            num_non_donatable_input_indices: all.len(),
            context,
            ..Default::default()
        });
        let (mut results, mut event) = (vec![Handle::default(); self.outputs], Handle::default());
        // SAFETY: the caller's promise. There is room for every output, and each is then ours.
        unsafe {
            api.call(sys::LoadedExecutable_Execute {
                executable: self.loaded,
                options: &raw mut options,
                argument_lists: &inputs.handles.as_ptr(),
                num_devices: 1,
                num_args: all.len(),
                output_lists: &results.as_mut_ptr(),
                device_complete_events: &raw mut event,
                ..Default::default()
            })?;
            let results = Vec::from_iter(results.into_iter().map(|raw| Buffer::adopt(api, raw)));
            api.wait(event)?;
            results.into_iter().collect()
        }
    }
}

/// A `CompileOptionsProto` for one replica and one partition on this device. XLA aborts without one.
fn compile_options(device: &Device) -> Vec<u8> {
    use proto::{int, message};
    let mut build = vec![int(4, 1), int(5, 1)];
    if let Some(id) = device.id {
        let assignment = [int(1, 1), int(2, 1), message(3, &[int(1, id.into())])];
        // An ordinal of -1 leaves the choice to the assignment.
        build.extend([int(1, u64::MAX), message(9, &assignment)]);
    }
    message(3, &build)
}
