//! The host's ops as ONNX Runtime's custom ops.
#![allow(unsafe_code, reason = "implements a table of the C API")]

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use opdock_onnx::unsupported;
use opdock_plugin::schema::{Element, TensorParam};
use opdock_plugin::{DType, Error, Result, Status};

use crate::element_types::{self, Code};
use crate::engine::Engine;
use crate::kernel::Kernel;
use crate::plugin_ops::BoundOp;
use crate::sys::code::{self, memory::OrtMemTypeDefault};
use crate::sys::{Api, CustomOp, CustomOpDomain, Fault, KernelContext, KernelInfo, OLDEST, Owned};
use crate::value;

/// The domain of every node that runs one of the host's ops.
pub(crate) const DOMAIN: &str = "opdock.host";
/// Such a node's one attribute: its place in [`BoundOp::nodes`].
pub(crate) const NODE_INDEX: &CStr = c"node";

/// The most choices of element types for one op.
const MAX_VARIANTS: usize = 4096;

/// One session's custom ops.
pub(crate) struct Domain<'a> {
    raw: Owned<CustomOpDomain>,
    /// ONNX Runtime points into it, so it never changes.
    _variants: Vec<Variant<'a>>,
}

/// An op, with one choice for each type variable. ONNX Runtime picks among those of one name.
#[repr(C)]
struct Variant<'a> {
    /// First, so that a pointer to it is a pointer to the variant.
    table: CustomOp,
    api: Api,
    name: CString,
    inputs: Vec<(Code, bool)>,
    outputs: Vec<Code>,
    bound: Arc<BoundOp<'a>>,
}

impl<'a> Domain<'a> {
    pub(crate) fn new(engine: &Engine, ops: Vec<BoundOp<'a>>) -> Result<Self> {
        let mut variants = Vec::new();
        for bound in ops.into_iter().map(Arc::new) {
            variants.extend(variants_of(engine, &bound).map_err(|error| {
                unsupported(format_args!(
                    "it has a node for {}: {error}",
                    bound.op.signature().name()
                ))
            })?);
        }

        let (api, name) = (engine.api, CString::new(DOMAIN)?);
        // SAFETY: the name is copied, and the variants stay where they are for the domain's life.
        let raw = unsafe {
            let raw = Owned::make(api, |out| api.CreateCustomOpDomain(name.as_ptr(), out))?;
            for variant in &variants {
                api.CustomOpDomain_Add(raw.raw(), ptr::from_ref(variant).cast())?;
            }
            raw
        };
        Ok(Self {
            raw,
            _variants: variants,
        })
    }

    pub(crate) fn as_ptr(&self) -> *mut CustomOpDomain {
        self.raw.raw()
    }
}

fn variants_of<'a>(engine: &Engine, bound: &Arc<BoundOp<'a>>) -> Result<Vec<Variant<'a>>> {
    let signature = bound.op.signature();
    let (mut variants, mut seen) = (Vec::new(), HashSet::new());
    for choice in choices(engine, bound)? {
        let code = |param: &TensorParam| match param.element() {
            Element::Fixed(fixed) => {
                let dtype = fixed.name().parse()?;
                value::probe(engine, dtype).and(element_types::code(dtype))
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
                api: engine.api,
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
fn choices(engine: &Engine, bound: &BoundOp<'_>) -> Result<Vec<Vec<DType>>> {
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
            refusal = value::probe(engine, dtype);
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

fn table() -> CustomOp {
    /// Defines a function that answers from the variant.
    macro_rules! getter {
        (|$variant:pat_param $(, $index:pat_param)?| -> $type:ty $body:block) => {{
            unsafe extern "system" fn get(op: *const CustomOp $(, $index: usize)?) -> $type {
                // SAFETY: ONNX Runtime passes back the pointer from `Domain::new`.
                let $variant = unsafe { &*op.cast::<Variant<'_>>() };
                $body
            }
            Some(get)
        }};
    }
    CustomOp {
        version: OLDEST,
        GetName: getter!(|op| -> *const c_char { op.name.as_ptr() }),
        // The CPU's.
        GetExecutionProviderType: getter!(|_| -> *const c_char { ptr::null() }),
        GetInputTypeCount: getter!(|op| -> usize { op.inputs.len() }),
        GetInputType: getter!(|op, index| -> Code { op.inputs[index].0 }),
        GetInputMemoryType: getter!(|_, _| -> c_int { OrtMemTypeDefault }),
        GetInputCharacteristic: getter!(|op, index| -> c_int {
            if op.inputs[index].1 {
                code::INPUT_OUTPUT_OPTIONAL
            } else {
                code::INPUT_OUTPUT_REQUIRED
            }
        }),
        GetOutputTypeCount: getter!(|op| -> usize { op.outputs.len() }),
        GetOutputType: getter!(|op, index| -> Code { op.outputs[index] }),
        GetOutputCharacteristic: getter!(|_, _| -> c_int { code::INPUT_OUTPUT_REQUIRED }),
        GetVariadicInputMinArity: getter!(|_| -> c_int { 1 }),
        GetVariadicInputHomogeneity: getter!(|_| -> c_int { 0 }),
        GetVariadicOutputMinArity: getter!(|_| -> c_int { 1 }),
        GetVariadicOutputHomogeneity: getter!(|_| -> c_int { 0 }),
        CreateKernelV2: Some(create),
        KernelComputeV2: Some(compute),
        KernelDestroy: Some(destroy),
        ..CustomOp::default()
    }
}

unsafe extern "system" fn create(
    op: *const CustomOp,
    _: *const c_void,
    info: *const KernelInfo,
    kernel: *mut *mut c_void,
) -> *mut Fault {
    // SAFETY: `op` is the pointer from `Domain::new`.
    let &Variant { api, ref bound, .. } = unsafe { &*op.cast::<Variant<'_>>() };
    answer(api, || {
        let mut index = 0;
        // SAFETY: `info` is lent for this call.
        unsafe {
            api.KernelInfoGetAttribute_int64(info, NODE_INDEX.as_ptr(), &mut index)?;
        };
        let node = bound
            .nodes
            .get(usize::try_from(index)?)
            .ok_or("the model uses opdock's own domain")?;
        // SAFETY: `info` is lent for this call. ONNX Runtime passes a place for the kernel, which the
        // domain outlives.
        unsafe {
            kernel.write(Box::into_raw(Box::new(Kernel::new(api, &bound.op, node, info)?)).cast())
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

unsafe extern "system" fn compute(kernel: *mut c_void, context: *mut KernelContext) -> *mut Fault {
    // SAFETY: the kernel came from `create`, and the context is lent for this call.
    unsafe {
        let kernel = &*kernel.cast::<Kernel<'_>>();
        answer(kernel.api, || kernel.run(context))
    }
}

/// The body of a function that ONNX Runtime calls: nothing unwinds out of it.
fn answer(api: Api, body: impl FnOnce() -> Result<()>) -> *mut Fault {
    let result = opdock_plugin::once::catch_panic(body)
        .unwrap_or_else(|message| Err(Error::new(Status::PANICKED, message)));
    let Err(error) = result else {
        return ptr::null_mut();
    };
    let message = CString::new(error.message().replace('\0', " ")).unwrap_or_default();
    // SAFETY: the message is copied.
    unsafe { api.CreateStatus(code::ORT_FAIL, message.as_ptr()) }
}
