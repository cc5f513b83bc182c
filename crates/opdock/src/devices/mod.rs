//! Choosing a device, and calling an op that the chosen one lacks.
//!
//! ```
//! use opdock::{DeviceId, Runtime, View};
//!
//! let runtime = Runtime::new()?;
//! let softmax = runtime.op("base::softmax")?;
//! let x = View::new(&[0.0f32, 0.0], &[2])?;
//!
//! // CUDA, then HIP, then the CPU. The report says why each was passed over.
//! let chosen = runtime.select_device().for_op(&softmax, &[Some(x.dtype())]).select()?;
//! println!("{}", chosen.report());
//!
//! let x = runtime.devices().copy(&x, chosen.id())?;
//! let y = softmax.call().input(&x).run_one()?;
//! let y = runtime.devices().copy(&y, DeviceId::CPU)?;
//! assert_eq!(y.as_slice::<f32>()?, [0.5, 0.5]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cpu_fallback;

pub use cpu_fallback::{CpuFallbackCall, CpuFallbackError, CpuFallbackOutputs};

pub use crate::policy::{DevicePolicy, DeviceSelection, DeviceSelector, DriverStatus};
