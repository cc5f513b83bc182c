//! Turning arguments into a kernel's parameters, and comparing the two.

use std::ffi::c_void;
use std::{fmt, ptr};

use opdock_plugin::{DType, Result};
use smallvec::SmallVec;

use super::api::{self, Api, Object, ask, ask_text, call};
use crate::argument::{Argument, Value, mismatch};

const TYPES: [(&str, DType); 11] = [
    ("char", DType::I8),
    ("short", DType::I16),
    ("int", DType::I32),
    ("long", DType::I64),
    ("uchar", DType::U8),
    ("ushort", DType::U16),
    ("uint", DType::U32),
    ("ulong", DType::U64),
    ("half", DType::F16),
    ("float", DType::F32),
    ("double", DType::F64),
];

/// What is known of a parameter or an argument. A part that is `None` fits anything.
#[derive(Clone, Copy)]
pub struct Parameter {
    space: Option<Space>,
    ty: Option<DType>,
    /// Of a value that is no pointer. PoCL does not check it.
    size: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Space {
    Global,
    Local,
    Private,
}

/// The kernel's parameters. A driver need not say more than how many there are.
///
/// # Safety
///
/// The kernel must be live.
pub unsafe fn describe(api: &Api, kernel: Object) -> Result<Vec<Parameter>> {
    // SAFETY: the caller's promise, and each question has an answer of the type that is asked for.
    unsafe {
        let count = ask!(api, clGetKernelInfo(kernel, api::KERNEL_NUM_ARGS) as u32)?;
        let parameter = |index| {
            let (space, name) = (api::KERNEL_ARG_ADDRESS_QUALIFIER, api::KERNEL_ARG_TYPE_NAME);
            let space = ask!(api, clGetKernelArgInfo(kernel, index, space) as u32);
            let name = ask_text(|a, b, c| (api.clGetKernelArgInfo)(kernel, index, name, a, b, c));
            let name = name.unwrap_or_default();
            let mut types = TYPES.iter();
            let ty = types.find(|(known, _)| *known == name.trim_end_matches('*'));
            let ty = ty.map(|&(_, dtype)| dtype);
            Parameter {
                space: space.ok().map(|space| match space {
                    api::KERNEL_ARG_ADDRESS_LOCAL => Space::Local,
                    api::KERNEL_ARG_ADDRESS_PRIVATE => Space::Private,
                    _ => Space::Global,
                }),
                ty,
                size: ty.filter(|_| !name.ends_with('*')).map(DType::size),
            }
        };
        Ok((0..count).map(parameter).collect())
    }
}

enum Bytes<'a> {
    Word(u64),
    Borrowed(&'a [u8]),
    /// The size of a block's `local` memory.
    Local(usize),
}

/// Gives the kernel its arguments, if they fit its `parameters`.
///
/// # Safety
///
/// The kernel must be live, no other thread may use it, and the tensors must be of its context.
pub unsafe fn set(
    api: &Api,
    kernel: Object,
    parameters: &[Parameter],
    arguments: &[&dyn Argument],
    shared_bytes: Option<usize>,
) -> Result<()> {
    let mut given = SmallVec::<[(Parameter, Bytes<'_>); 16]>::new();
    let mut give = |space, ty: Option<DType>, bytes| {
        let size = match bytes {
            Bytes::Borrowed(bytes) => Some(bytes.len()),
            _ => None,
        };
        let (space, ty) = (Some(space), ty.filter(|&ty| name_of(ty).is_some()));
        given.push((Parameter { space, ty, size }, bytes));
    };
    for argument in arguments {
        match argument.value()? {
            Value::Tensor(dtype, buffer, offset) => {
                give(
                    Space::Global,
                    Some(dtype),
                    Bytes::Word(buffer.expose_provenance() as u64),
                );
                let first = offset / dtype.size();
                give(Space::Private, Some(DType::U64), Bytes::Word(first as u64));
            }
            Value::Plain(dtype, bytes) => give(Space::Private, dtype, Bytes::Borrowed(bytes)),
        }
    }
    if let Some(bytes) = shared_bytes {
        // OpenCL refuses a size of 0.
        give(Space::Local, None, Bytes::Local(bytes.max(1)));
    }

    let kinds = given.iter().map(|(kind, _)| kind);
    if given.len() != parameters.len() || !kinds.clone().zip(parameters).all(|(a, b)| a.fits(b)) {
        let parameters: Vec<_> = parameters.iter().map(Parameter::to_string).collect();
        let given: Vec<_> = kinds.map(Parameter::to_string).collect();
        return Err(mismatch(&parameters.join(", "), &given.join(", ")));
    }
    for (index, (_, bytes)) in (0..).zip(&given) {
        let (size, value): (_, *const c_void) = match bytes {
            Bytes::Word(word) => (size_of::<u64>(), ptr::from_ref(word).cast()),
            Bytes::Borrowed(bytes) => (bytes.len(), bytes.as_ptr().cast()),
            Bytes::Local(size) => (*size, ptr::null()),
        };
        // SAFETY: the caller's promise, and `value` is null or has `size` bytes.
        unsafe { call!(api, clSetKernelArg(kernel, index, size, value)) }?;
    }
    Ok(())
}

impl Parameter {
    fn fits(&self, other: &Self) -> bool {
        self.space.zip(other.space).is_none_or(|(a, b)| a == b)
            && self.ty.zip(other.ty).is_none_or(|(a, b)| a == b)
            && self.size.zip(other.size).is_none_or(|(a, b)| a == b)
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.ty.and_then(name_of).unwrap_or("_");
        match (self.space, self.ty, self.size) {
            (Some(Space::Global), ..) => write!(f, "global {name} *"),
            (Some(Space::Local), ..) => write!(f, "local {name} *"),
            (_, None, Some(size)) => write!(f, "{size} bytes"),
            _ => f.write_str(name),
        }
    }
}

fn name_of(dtype: DType) -> Option<&'static str> {
    let found = TYPES.iter().find(|(_, known)| *known == dtype);
    found.map(|&(name, _)| name)
}
