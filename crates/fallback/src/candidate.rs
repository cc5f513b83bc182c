//! One thing that may be chosen, and the probe that tries it.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicBool;
use std::{env, fmt};

use crate::Reason;

/// What a successful probe returns: anything the caller wants, and a count of devices.
#[derive(Debug, Clone)]
pub struct Ready<T> {
    pub(crate) value: T,
    pub(crate) devices: usize,
}

impl<T> Ready<T> {
    /// A candidate with no devices is passed over. For a CPU, give 1.
    pub fn new(value: T, devices: usize) -> Self {
        Self { value, devices }
    }
}

type Probe<'a, T> = Box<dyn Fn() -> Result<Ready<T>, Reason> + Send + Sync + 'a>;

/// A name, and a probe that either makes a `T` or says why not.
#[must_use]
pub struct Candidate<'a, T> {
    pub(crate) name: String,
    pub(crate) gpu: bool,
    /// Whether falling back to it has been warned of.
    pub(crate) warned: AtomicBool,
    hiding_variables: Vec<String>,
    probe: Probe<'a, T>,
}

impl<'a, T> Candidate<'a, T> {
    /// A candidate whose probe is a closure. It runs once in each selection that reaches it.
    pub fn new(
        name: impl Into<String>,
        probe: impl Fn() -> Result<Ready<T>, Reason> + Send + Sync + 'a,
    ) -> Self {
        let name = name.into();
        let gpu = matches!(name.as_str(), "cuda" | "hip");
        Self {
            name,
            gpu,
            warned: AtomicBool::new(false),
            hiding_variables: Vec::new(),
            probe: Box::new(probe),
        }
    }

    /// Says whether it is a GPU. By default, those named `cuda` and `hip` are.
    pub fn gpu(mut self, gpu: bool) -> Self {
        self.gpu = gpu;
        self
    }

    /// Names the environment variables that can hide its devices.
    ///
    /// They are read only when it has none, to tell [`Reason::Hidden`] from [`Reason::NoDevices`].
    pub fn hidden_by(mut self, variables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.hiding_variables = variables.into_iter().map(Into::into).collect();
        self
    }

    /// Runs the probe and then `accept`, turning a panic in either into a reason.
    pub(crate) fn attempt(
        &self,
        accept: impl FnOnce(&T) -> Result<(), String>,
    ) -> Result<Ready<T>, Reason> {
        let run = AssertUnwindSafe(|| match (self.probe)() {
            Ok(Ready { devices: 0, .. }) | Err(Reason::NoDevices) => Err(self.why_no_devices()),
            Ok(ready) => accept(&ready.value)
                .map(|()| ready)
                .map_err(Reason::unsuitable),
            Err(reason) => Err(reason),
        });
        panic::catch_unwind(run).unwrap_or_else(|payload| {
            let text = payload
                .downcast_ref::<String>()
                .map(String::as_str)
                .or_else(|| payload.downcast_ref::<&str>().copied());
            Err(Reason::Panicked {
                message: text.unwrap_or("(no message)").to_owned(),
            })
        })
    }

    fn why_no_devices(&self) -> Reason {
        let hiding = self.hiding_variables.iter().find_map(|variable| {
            let value = env::var_os(variable)?.to_string_lossy().into_owned();
            // A list that starts with device 0 would show it, if there were one.
            (value.split(',').next().map(str::trim) != Some("0"))
                .then(|| Reason::hidden(variable, value))
        });
        hiding.unwrap_or(Reason::NoDevices)
    }
}

impl<T> fmt::Debug for Candidate<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Candidate")
            .field("name", &self.name)
            .field("gpu", &self.gpu)
            .finish_non_exhaustive()
    }
}
