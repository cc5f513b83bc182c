//! The CPU's context: zeroed heap memory, and no queue.
#![allow(unsafe_code, reason = "allocates and copies raw memory")]

use std::alloc::{self, Layout};
use std::ptr;

use opdock_tensor::DeviceId;

use crate::{Context, DriverError, Handle, Place};

/// A cache line, and the widest vector register.
const ALIGNMENT: usize = 64;

pub(crate) struct HostMemory;

fn layout(size: usize) -> Result<Layout, DriverError> {
    Layout::from_size_align(size.max(1), ALIGNMENT).map_err(|_| DriverError::OutOfMemory)
}

fn address(place: Place) -> *mut u8 {
    place.memory.cast::<u8>().wrapping_add(place.offset)
}

// SAFETY: memory is zeroed, so it is always initialised, and all work ends before its call does.
// The trait forbids other contexts to claim the CPU, so this is the only one with its id.
unsafe impl Context for HostMemory {
    fn id(&self) -> DeviceId {
        DeviceId::CPU
    }

    fn allocate(&self, size: usize) -> Result<Handle, DriverError> {
        // SAFETY: the layout's size is at least 1.
        let memory = unsafe { alloc::alloc_zeroed(layout(size)?) };
        if memory.is_null() {
            return Err(DriverError::OutOfMemory);
        }
        Ok(memory.cast())
    }

    unsafe fn free(&self, memory: Handle, size: usize) -> Result<(), DriverError> {
        // SAFETY: `allocate` returned `memory` for the same size, and so the same layout.
        unsafe { alloc::dealloc(memory.cast(), layout(size)?) };
        Ok(())
    }

    unsafe fn upload(&self, _: Handle, to: Place, from: &[u8]) -> Result<(), DriverError> {
        // SAFETY: the caller ensures that `to` has room for `from`.
        unsafe { ptr::copy(from.as_ptr(), address(to), from.len()) };
        Ok(())
    }

    unsafe fn download(&self, _: Handle, to: &mut [u8], from: Place) -> Result<(), DriverError> {
        // SAFETY: the caller ensures that `from` can fill `to`.
        unsafe { ptr::copy(address(from), to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    unsafe fn copy(
        &self,
        _: Handle,
        to: Place,
        from: Place,
        size: usize,
    ) -> Result<(), DriverError> {
        // SAFETY: the caller ensures that both have `size` bytes.
        unsafe { ptr::copy(address(from), address(to), size) };
        Ok(())
    }
}
