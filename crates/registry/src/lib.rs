//! Op signatures and kernels by name and device, with checked calls.
