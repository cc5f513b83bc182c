//! The host's ops as ONNX Runtime's custom ops.
//!
//! This uses the C API, because `ort`'s kernels take `&mut self`, and ours run on many threads.
#![allow(unsafe_code, reason = "implements a table of the C API")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use opdock_onnx::unsupported;
use opdock_plugin::schema::{Element, Signature, TensorParam, Value};
use opdock_plugin::{DType, DeviceId, Error, HostOp, Result, Status, StreamRef, View};
use ort::api;
use ort::environment::Environment;
use ort::operator::OperatorDomain;
use ort::session::Session;
use ort::sys::{
    ONNXTensorElementDataType, ORT_API_VERSION, OrtApi, OrtCustomOp, OrtCustomOpDomain,
    OrtCustomOpInputOutputCharacteristic as Characteristic, OrtErrorCode, OrtKernelContext,
    OrtKernelInfo, OrtMemType, OrtStatusPtr,
};

use crate::plugin_ops::BoundOp;
use crate::value::{self, check};

/// The domain of every node that runs one of the host's ops.
pub(crate) const DOMAIN: &str = "opdock.host";
/// Such a node's one attribute: its place in [`BoundOp::nodes`].
pub(crate) const NODE_INDEX: &CStr = c"node";

/// The most choices of element types for one op.
const MAX_VARIANTS: usize = 4096;

/// Makes ONNX Runtime learn of [`DOMAIN`] now, on one thread. The first session with a domain adds it
/// to a table that other sessions read without a lock; that happens before it reads its model.
pub(crate) fn register_domain(environment: &Environment) -> ort::Result<()> {
    let builder = Session::builder(environment)?.with_intra_threads(1)?;
    let _no_model = builder
        .with_operators(OperatorDomain::new(DOMAIN)?)?
        .commit_from_memory(&[0]);
    Ok(())
}

/// One session's custom ops.
pub(crate) struct Domain<'a> {
    raw: *mut OrtCustomOpDomain,
    /// ONNX Runtime points into it, so it never changes.
    variants: Vec<Variant<'a>>,
}

// SAFETY: after `new`, the domain is only read, and may be released on any thread.
unsafe impl Send for Domain<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Domain<'_> {}

/// An op, with one choice for each type variable. ONNX Runtime picks among those of one name.
#[repr(C)]
struct Variant<'a> {
    /// First, so that a pointer to it is a pointer to the variant.
    table: OrtCustomOp,
    name: CString,
    inputs: Vec<(ONNXTensorElementDataType, bool)>,
    outputs: Vec<ONNXTensorElementDataType>,
    bound: Arc<BoundOp<'a>>,
}

/// One node.
struct Kernel<'a> {
    op: &'a HostOp<'a>,
    attrs: Vec<(&'a str, Value)>,
}

impl<'a> Domain<'a> {
    pub(crate) fn new(ops: Vec<BoundOp<'a>>) -> Result<Self> {
        let mut variants = Vec::new();
        for bound in ops.into_iter().map(Arc::new) {
            let signature = bound.op.signature();
            for choice in choices(signature)? {
                let element = |param: &TensorParam| match param.element() {
                    Element::Fixed(fixed) => value::element(fixed.name().parse()?),
                    Element::Var(index) => value::element(choice[index]),
                    _ => Err(unsupported(format_args!(
                        "ONNX Runtime cannot express {signature}"
                    ))),
                };
                let inputs = signature
                    .inputs()
                    .iter()
                    .map(|input| Ok((element(input)?, input.is_optional())));
                variants.push(Variant {
                    table: table(),
                    name: CString::new(signature.name())?,
                    inputs: inputs.collect::<Result<_>>()?,
                    outputs: signature
                        .outputs()
                        .iter()
                        .map(element)
                        .collect::<Result<_>>()?,
                    bound: Arc::clone(&bound),
                });
            }
        }

        let (name, mut this) = (
            CString::new(DOMAIN)?,
            Self {
                raw: ptr::null_mut(),
                variants,
            },
        );
        // SAFETY: the name is copied, and the variants stay where they are for the domain's life.
        unsafe {
            check((api().CreateCustomOpDomain)(name.as_ptr(), &mut this.raw))?;
            for variant in &this.variants {
                check((api().CustomOpDomain_Add)(
                    this.raw,
                    ptr::from_ref(variant).cast(),
                ))?;
            }
        }
        Ok(this)
    }

    pub(crate) fn as_ptr(&self) -> *mut OrtCustomOpDomain {
        self.raw
    }
}

impl Drop for Domain<'_> {
    fn drop(&mut self) {
        // SAFETY: it is null, which is allowed, or ours; and its session is gone.
        unsafe { (api().ReleaseCustomOpDomain)(self.raw) }
    }
}

/// Every way to give each type variable a type.
fn choices(signature: &Signature) -> Result<Vec<Vec<DType>>> {
    signature
        .type_vars()
        .iter()
        .try_fold(vec![Vec::new()], |earlier, variable| {
            let types = variable
                .choices()
                .iter()
                .map(|choice| choice.name().parse())
                .collect::<Result<Vec<DType>, _>>()?;
            if earlier.len() * types.len() > MAX_VARIANTS {
                return Err(unsupported(format_args!(
                    "{} has over {MAX_VARIANTS} choices of types",
                    signature.name()
                )));
            }
            Ok(earlier
                .iter()
                .flat_map(|start| types.iter().map(|&next| [start, &[next][..]].concat()))
                .collect())
        })
}

fn table() -> OrtCustomOp {
    /// Defines a function that answers from the variant.
    macro_rules! getter {
        (|$variant:pat_param $(, $index:pat_param)?| -> $type:ty $body:block) => {{
            unsafe extern "system" fn get(op: *const OrtCustomOp $(, $index: usize)?) -> $type {
                // SAFETY: ONNX Runtime passes back the pointer from `Domain::new`.
                let $variant = unsafe { &*op.cast::<Variant<'_>>() };
                $body
            }
            Some(get)
        }};
    }
    OrtCustomOp {
        version: ORT_API_VERSION,
        GetName: getter!(|op| -> *const c_char { op.name.as_ptr() }),
        // The CPU's.
        GetExecutionProviderType: getter!(|_| -> *const c_char { ptr::null() }),
        GetInputTypeCount: getter!(|op| -> usize { op.inputs.len() }),
        GetInputType: getter!(|op, index| -> ONNXTensorElementDataType { op.inputs[index].0 }),
        GetInputMemoryType: getter!(|_, _| -> OrtMemType { OrtMemType::OrtMemTypeDefault }),
        GetInputCharacteristic: getter!(|op, index| -> Characteristic {
            if op.inputs[index].1 {
                Characteristic::INPUT_OUTPUT_OPTIONAL
            } else {
                Characteristic::INPUT_OUTPUT_REQUIRED
            }
        }),
        GetOutputTypeCount: getter!(|op| -> usize { op.outputs.len() }),
        GetOutputType: getter!(|op, index| -> ONNXTensorElementDataType { op.outputs[index] }),
        GetOutputCharacteristic: getter!(|_, _| -> Characteristic {
            Characteristic::INPUT_OUTPUT_REQUIRED
        }),
        GetVariadicInputMinArity: getter!(|_| -> c_int { 1 }),
        GetVariadicInputHomogeneity: getter!(|_| -> c_int { 0 }),
        GetVariadicOutputMinArity: getter!(|_| -> c_int { 1 }),
        GetVariadicOutputHomogeneity: getter!(|_| -> c_int { 0 }),
        CreateKernelV2: Some(create),
        KernelComputeV2: Some(compute),
        KernelDestroy: Some(destroy),
        // SAFETY: the other fields, which vary with `ort`'s features, are optional functions.
        ..unsafe { std::mem::zeroed() }
    }
}

unsafe extern "system" fn create(
    op: *const OrtCustomOp,
    _: *const OrtApi,
    info: *const OrtKernelInfo,
    kernel: *mut *mut c_void,
) -> OrtStatusPtr {
    answer(|| {
        let mut index = 0;
        // SAFETY: `op` is the pointer from `Domain::new`, and `info` is lent for this call.
        let bound = unsafe {
            check((api().KernelInfoGetAttribute_int64)(
                info,
                NODE_INDEX.as_ptr(),
                &mut index,
            ))?;
            &(*op.cast::<Variant<'_>>()).bound
        };
        let attrs = bound
            .nodes
            .get(usize::try_from(index)?)
            .ok_or("the model uses opdock's own domain")?;
        let attrs = attrs
            .iter()
            .map(|(name, value)| (name.as_str(), value.clone()))
            .collect();
        // SAFETY: ONNX Runtime passes a place for the kernel, which the domain outlives.
        unsafe {
            kernel.write(
                Box::into_raw(Box::new(Kernel {
                    op: &bound.op,
                    attrs,
                }))
                .cast(),
            )
        };
        Ok(())
    })
}

unsafe extern "system" fn destroy(kernel: *mut c_void) {
    if !kernel.is_null() {
        // SAFETY: it came from `create`, and is destroyed once.
        drop(unsafe { Box::from_raw(kernel.cast::<Kernel<'_>>()) });
    }
}

unsafe extern "system" fn compute(
    kernel: *mut c_void,
    context: *mut OrtKernelContext,
) -> OrtStatusPtr {
    answer(|| {
        let (mut count, mut given) = (0, Vec::new());
        // SAFETY: the kernel came from `create`. The context is lent for this call, and its inputs,
        // which are null where absent, are in CPU memory and unchanged meanwhile.
        let kernel = unsafe {
            check((api().KernelContext_GetInputCount)(context, &mut count))?;
            for index in 0..count {
                let mut input = ptr::null();
                check((api().KernelContext_GetInput)(context, index, &mut input))?;
                given.push(
                    (!input.is_null())
                        .then(|| value::contents(input))
                        .transpose()?,
                );
            }
            &*kernel.cast::<Kernel<'_>>()
        };
        given.resize_with(kernel.op.signature().inputs().len(), || None);
        let views = given.iter().map(|input| {
            input
                .as_ref()
                .map(|input| View::from_bytes(input.bytes, input.dtype, &input.shape))
                .transpose()
        });
        let views = views.collect::<Result<Vec<_>, _>>()?;
        let inputs: Vec<_> = views.iter().map(Option::as_deref).collect();

        for (index, result) in kernel
            .op
            .call(StreamRef::null(DeviceId::CPU), &inputs, &kernel.attrs)?
            .iter()
            .enumerate()
        {
            let (bytes, mut output) = (result.as_bytes()?, ptr::null_mut());
            // SAFETY: the shape has that rank. The output is then this kernel's alone to write, and
            // is of the result's type and shape, so it has room for its bytes.
            unsafe {
                check((api().KernelContext_GetOutput)(
                    context,
                    index,
                    result.as_dlpack().shape,
                    result.shape().len(),
                    &mut output,
                ))?;
                if !output.is_null() && !bytes.is_empty() {
                    value::storage(output, result.dtype())?
                        .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                }
            }
        }
        Ok(())
    })
}

/// The body of a function that ONNX Runtime calls: nothing unwinds out of it.
fn answer(body: impl FnOnce() -> Result<()>) -> OrtStatusPtr {
    let result = opdock_plugin::once::catch_panic(body)
        .unwrap_or_else(|message| Err(Error::new(Status::PANICKED, message)));
    let Err(error) = result else {
        return OrtStatusPtr::default();
    };
    let message = CString::new(error.message().replace('\0', " ")).unwrap_or_default();
    // SAFETY: the message is copied.
    unsafe { (api().CreateStatus)(OrtErrorCode::ORT_FAIL, message.as_ptr()) }
}
