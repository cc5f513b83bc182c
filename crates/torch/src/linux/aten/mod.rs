//! The ATen ops that libraries call back, by the names and with the arguments of PyTorch's schemas.
//!
//! Views cost nothing on any device. For a tensor on a GPU, every op that computes takes its
//! elements through the CPU.
#![allow(unsafe_code, reason = "takes the arguments from a library's stack")]

mod compute;
mod copies;
mod creation;
mod numbers;
mod views;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

pub(super) use creation::Placement;
pub(super) use numbers::Number;

use self::creation::from_file;
use super::Result;
use super::codes::{self, Device};
use super::tensor::Tensor;
use super::value::{Take, Value};

type Ints = Vec<i64>;
/// An element type, a layout or a memory format.
type Code = Option<i32>;

/// Runs the op, which takes its arguments from `stack` and leaves its results there. Returns `None`,
/// and takes nothing, if there is no such op.
///
/// # Safety
///
/// `stack` must hold the arguments of the op's schema, and have room for its results.
pub(super) unsafe fn call(name: &[u8], overload: &[u8], stack: *mut u64) -> Option<Result> {
    let mut next = stack;
    // Every argument is taken before anything can fail, so that a failure leaks none.
    macro_rules! op {
        (|$($argument:ident: $ty:ty),+| $body:expr) => {{
            // SAFETY: the types are those of the schema, in its order.
            $(let $argument: $ty = unsafe { take(&mut next) };)+
            Results::of(|| $body)
        }};
    }
    // The arguments of every op that makes a tensor, after those that say what is in it.
    macro_rules! making {
        (|$($argument:ident: $ty:ty),+; $placement:ident $(, $format:ident)?| $body:expr) => {
            op!(|$($argument: $ty,)+ dtype: Code, layout: Code, device: Option<Device>, _pin: Option<bool> $(, $format: Code)?| {
                let $placement = Placement::new(dtype, layout, device)?;
                $body
            })
        };
    }
    let results = match (name.strip_prefix(b"aten::")?, overload) {
        (b"select", b"int") => op!(|x: Tensor, dim: i64, index: i64| x.select(dim, index)),
        (b"narrow", b"") => {
            op!(|x: Tensor, dim: i64, start: i64, len: i64| x.narrow(dim, start, len))
        }
        (b"transpose", b"int") => op!(|x: Tensor, a: i64, b: i64| x.transpose(a, b)),
        (b"permute", b"") => op!(|x: Tensor, dims: Ints| x.permute(&dims)),
        (b"unsqueeze", b"") => op!(|x: Tensor, dim: i64| x.unsqueeze(dim)),
        (b"squeeze", b"dim") => op!(|x: Tensor, dim: i64| x.squeeze(dim)),
        (b"expand", b"") => op!(|x: Tensor, sizes: Ints, _implicit: bool| x.expand(&sizes)),
        (b"view", b"") => op!(|x: Tensor, sizes: Ints| x.view(&sizes)),
        (b"view", b"dtype") => op!(|x: Tensor, dtype: i32| x.view_as(codes::dtype(dtype)?)),
        (b"reshape", b"") => op!(|x: Tensor, sizes: Ints| x.reshape(&sizes)),
        (b"flatten", b"using_ints") => {
            op!(|x: Tensor, first: i64, last: i64| x.flatten(first, last))
        }

        (b"empty", b"memory_format") => making!(|sizes: Ints; at, format| at.empty(&sizes, format)),
        (b"zeros", b"") => making!(|sizes: Ints; at| at.full(&sizes, 0.0)),
        (b"ones", b"") => making!(|sizes: Ints; at| at.full(&sizes, 1.0)),
        (b"new_empty", b"") => making!(|x: Tensor, sizes: Ints; at| at.or(&x).empty(&sizes, None)),
        (b"new_zeros", b"") => making!(|x: Tensor, sizes: Ints; at| at.or(&x).full(&sizes, 0.0)),
        (b"empty_like", b"") => making!(|x: Tensor; at, format| at.like(&x, format)),
        (b"zeros_like", b"") => making!(|x: Tensor; at, format| at.like(&x, format)?.filled(0.0)),
        (b"ones_like", b"") => making!(|x: Tensor; at, format| at.like(&x, format)?.filled(1.0)),
        (b"from_file", b"") => {
            making!(|path: Box<[u8]>, shared: Option<bool>, len: Option<i64>; at| {
                from_file(OsStr::from_bytes(&path).as_ref(), shared, len, at)
            })
        }

        (b"zero_", b"") => op!(|x: Tensor| x.filled(0.0)),
        (b"copy_", b"") => {
            op!(|x: Tensor, from: Tensor, _later: bool| x.copy_from(&from).map(|()| x))
        }
        (b"clone", b"") => op!(|x: Tensor, format: Code| x.to(Placement::default(), format, true)),
        (b"contiguous", b"") => {
            op!(|x: Tensor, format: i32| x.to(Placement::default(), Some(format), false))
        }
        (b"to", b"dtype") => {
            op!(
                |x: Tensor, dtype: i32, _later: bool, copy: bool, format: Code| {
                    x.to(Placement::new(Some(dtype), None, None)?, format, copy)
                }
            )
        }
        (b"to", b"dtype_layout") => op!(|x: Tensor,
                                         dtype: Code,
                                         layout: Code,
                                         device: Option<Device>,
                                         _pin: Option<bool>,
                                         _later: bool,
                                         copy: bool,
                                         format: Code| {
            x.to(Placement::new(dtype, layout, device)?, format, copy)
        }),
        (b"is_pinned", b"") => op!(|_x: Tensor, _device: Option<Device>| Ok(false)),
        (b"flip", b"") => op!(|x: Tensor, dims: Ints| x.flip(&dims)),
        (b"index_select", b"") => {
            op!(|x: Tensor, dim: i64, index: Tensor| x.index_select(dim, &index))
        }
        (b"masked_select", b"") => op!(|x: Tensor, mask: Tensor| x.masked_select(&mask)),

        (b"sort", b"") => op!(|x: Tensor, dim: i64, descending: bool| x.sort(dim, descending)),
        (b"sort", b"stable") => op!(|x: Tensor,
                                     _stable: Option<bool>,
                                     dim: i64,
                                     descending: bool| x
            .sort(dim, descending)),
        (b"matmul", b"") => op!(|a: Tensor, b: Tensor| a.matmul(&b)),
        (b"mm", b"") => op!(|a: Tensor, b: Tensor| a.mm(&b)),
        (b"mm", b"out") => op!(|a: Tensor, b: Tensor, out: Tensor| out.assigned(&a.mm(&b)?)),
        (b"amax", b"") => op!(|x: Tensor, dims: Ints, keep: bool| x.amax(&dims, keep)),
        (b"sum", b"") => {
            op!(|x: Tensor, dtype: Code| x.sum(&[], false, dtype.map(codes::dtype).transpose()?))
        }
        (b"sum", b"dim_IntList") => {
            op!(|x: Tensor, dims: Option<Ints>, keep: bool, dtype: Code| {
                x.sum(
                    &dims.unwrap_or_default(),
                    keep,
                    dtype.map(codes::dtype).transpose()?,
                )
            })
        }
        (b"sum", b"IntList_out") => {
            op!(
                |x: Tensor, dims: Option<Ints>, keep: bool, dtype: Code, out: Tensor| {
                    let dtype = dtype.map_or(Ok(out.dtype), codes::dtype)?;
                    out.assigned(&x.sum(&dims.unwrap_or_default(), keep, Some(dtype))?)
                }
            )
        }
        _ => return None,
    };
    Some(results.map(|Results(first, second)| {
        for (index, value) in [Some(first), second].into_iter().flatten().enumerate() {
            // SAFETY: the stack has room for the op's results.
            unsafe { stack.add(index).write(value.give()) };
        }
    }))
}

struct Results(Value, Option<Value>);

impl Results {
    fn of<R: Into<Self>>(op: impl FnOnce() -> Result<R>) -> Result<Self> {
        op().map(R::into)
    }
}

impl From<Tensor> for Results {
    fn from(tensor: Tensor) -> Self {
        Self(Value::Tensor(tensor), None)
    }
}

impl From<[Tensor; 2]> for Results {
    fn from([first, second]: [Tensor; 2]) -> Self {
        Self(Value::Tensor(first), Some(Value::Tensor(second)))
    }
}

impl From<bool> for Results {
    fn from(value: bool) -> Self {
        Self(Value::Plain(value.into()), None)
    }
}

/// # Safety
///
/// `next` must point at a value of this type, which the caller owns.
unsafe fn take<T: Take>(next: &mut *mut u64) -> T {
    let place = std::mem::replace(next, next.wrapping_add(1));
    // SAFETY: the caller's promise.
    unsafe { T::take(place.read()) }
}
