//! The host's ops as ONNX Runtime's custom ops.
//!
//! This uses the C API, because `ort`'s kernels take `&mut self`, and ours run on many threads.
#![allow(unsafe_code, reason = "implements a table of the C API")]

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use opdock_onnx::unsupported;
use opdock_plugin::schema::{Element, TensorParam};
use opdock_plugin::{DType, Error, Result, Status};
use ort::api;
use ort::environment::Environment;
use ort::operator::OperatorDomain;
use ort::session::Session;
use ort::sys::{
    ONNXTensorElementDataType, ORT_API_VERSION, OrtApi, OrtCustomOp, OrtCustomOpDomain,
    OrtCustomOpInputOutputCharacteristic as Characteristic, OrtErrorCode, OrtKernelContext,
    OrtKernelInfo, OrtMemType, OrtStatusPtr,
};

use crate::element_types;
use crate::kernel::Kernel;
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

impl<'a> Domain<'a> {
    pub(crate) fn new(ops: Vec<BoundOp<'a>>) -> Result<Self> {
        let mut variants = Vec::new();
        for bound in ops.into_iter().map(Arc::new) {
            variants.extend(variants_of(&bound).map_err(|error| {
                unsupported(format_args!(
                    "it has a node for {}: {error}",
                    bound.op.signature().name()
                ))
            })?);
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

fn variants_of<'a>(bound: &Arc<BoundOp<'a>>) -> Result<Vec<Variant<'a>>> {
    let signature = bound.op.signature();
    let (mut variants, mut seen) = (Vec::new(), HashSet::new());
    for choice in choices(bound)? {
        let code = |param: &TensorParam| match param.element() {
            Element::Fixed(fixed) => {
                let dtype = fixed.name().parse()?;
                value::probe(dtype).and(element_types::code(dtype))
            }
            Element::Var(index) => element_types::code(choice[index]),
            _ => Err(format!("ONNX Runtime cannot express {signature}").into()),
        };
        let inputs = signature
            .inputs()
            .iter()
            .map(|input| Ok((code(input)?, input.is_optional())));
        let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        let outputs = signature.outputs()[..bound.form.outputs].iter().map(code);
        let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
        // ONNX Runtime refuses two that are alike, as they are if no tensor has some variable.
        if seen.insert((inputs.clone(), outputs.clone())) {
            variants.push(Variant {
                table: table(),
                name: CString::new(&*bound.name)?,
                inputs,
                outputs,
                bound: Arc::clone(bound),
            });
        }
    }
    Ok(variants)
}

/// Every way to give each type variable a type that the nodes allow and the library has.
fn choices(bound: &BoundOp<'_>) -> Result<Vec<Vec<DType>>> {
    let mut variables = bound
        .op
        .signature()
        .type_vars()
        .iter()
        .zip(&bound.form.types);
    variables.try_fold(vec![Vec::new()], |earlier, (variable, &chosen)| {
        let declared = variable
            .choices()
            .iter()
            .map(|choice| choice.name().parse());
        let mut types = declared.collect::<Result<Vec<DType>, _>>()?;
        types.retain(|&dtype| chosen.is_none_or(|chosen| chosen == dtype));
        let mut refusal = Ok(());
        types.retain(|&dtype| {
            refusal = value::probe(dtype);
            refusal.is_ok()
        });
        if types.is_empty() {
            refusal?;
        }
        if earlier.len() * types.len() > MAX_VARIANTS {
            return Err(format!("it has over {MAX_VARIANTS} choices of types").into());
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
        let node = bound
            .nodes
            .get(usize::try_from(index)?)
            .ok_or("the model uses opdock's own domain")?;
        // SAFETY: `info` is lent for this call. ONNX Runtime passes a place for the kernel, which the
        // domain outlives.
        unsafe {
            kernel.write(Box::into_raw(Box::new(Kernel::new(&bound.op, node, info)?)).cast())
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
    // SAFETY: the kernel came from `create`, and the context is lent for this call.
    answer(|| unsafe { (*kernel.cast::<Kernel<'_>>()).run(context) })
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
