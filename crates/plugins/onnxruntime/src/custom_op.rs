//! The host's ops, and our own, as ONNX Runtime's custom ops.
#![allow(unsafe_code, reason = "implements a table of the C API")]

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use opdock_onnx::schema::{Kind, attribute, attribute_type, function, model, node, opset};
use opdock_onnx::{Message, Model, unsupported};
use opdock_plugin::schema::{Element, TensorParam};
use opdock_plugin::{DType, Error, Result, Status};

use crate::division::{self, Division, Divisions};
use crate::element_types::{self, Code};
use crate::engine::Engine;
use crate::kernel::Kernel;
use crate::plugin_ops::BoundOp;
use crate::sys::code::{self, memory::OrtMemTypeDefault};
use crate::sys::{
    Api, CustomOp, CustomOpDomain, Fault, KernelContext, KernelInfo, OLDEST, Owned,
    ShapeInferContext,
};
use crate::value;

/// The domain of every node that runs an [`Op`].
pub(crate) const DOMAIN: &str = "opdock.host";
/// Such a node's one attribute: its place among the op's nodes.
const NODE_INDEX: &CStr = c"node";

/// `ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED`, with which an input takes every type.
pub(crate) const ANY_TYPE: Code = 0;

/// The most choices of element types for one op.
const MAX_VARIANTS: usize = 4096;

/// The nodes that have one type in our domain.
pub(crate) enum Op<'a> {
    Plugin(BoundOp<'a>),
    Division(Divisions),
}

/// Makes `message` the node at `index` of the op with this name.
pub(crate) fn redirect(message: &mut Message<'_>, name: &str, index: usize) {
    let index = Message::new(Kind::Attribute)
        .with(attribute::NAME, &*NODE_INDEX.to_string_lossy())
        .with(attribute::TYPE, attribute_type::INT)
        .with(attribute::I, index as i64);
    message.set(node::ATTRIBUTE, index);
    message.set(node::DOMAIN, DOMAIN);
    message.set(node::OP_TYPE, name);
}

/// Lets the model and its functions use our domain.
pub(crate) fn import(model: &mut Model<'_>) {
    let add = |message: &mut Message<'_>, field| {
        if (message.children(field)).all(|import| import.text(opset::DOMAIN) != DOMAIN) {
            let import = Message::new(Kind::Opset).with(opset::DOMAIN, DOMAIN);
            message.push(field, import.with(opset::VERSION, 1));
        }
    };
    let root = model.root_mut();
    add(root, model::OPSET_IMPORT);
    root.children_mut(model::FUNCTIONS)
        .for_each(|own| add(own, function::OPSET_IMPORT));
}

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
    types: Types,
    op: Arc<Op<'a>>,
}

/// What ONNX Runtime keeps for one node.
#[expect(clippy::large_enum_variant, reason = "the whole is boxed")]
enum Work<'a> {
    Plugin(Kernel<'a>),
    Division(&'a Division),
}

impl<'a> Domain<'a> {
    pub(crate) fn new(engine: &Engine, ops: Vec<Op<'a>>) -> Result<Self> {
        let mut variants = Vec::new();
        for op in ops.into_iter().map(Arc::new) {
            let (name, choices) = match &*op {
                Op::Plugin(bound) => {
                    let name = bound.op.signature().name();
                    let types = types_of(engine, bound).map_err(|error| {
                        unsupported(format_args!("it has a node for {name}: {error}"))
                    });
                    (&bound.name, types?)
                }
                Op::Division(divisions) => {
                    let code = element_types::code(divisions.dtype)?;
                    let types = (vec![(code, false); 2], vec![code]);
                    (&divisions.name, BTreeSet::from([types]))
                }
            };
            for types in choices {
                variants.push(Variant {
                    table: table(&op),
                    api: engine.api,
                    name: CString::new(&**name)?,
                    types,
                    op: Arc::clone(&op),
                });
            }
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

/// Each input's type with whether it is optional, and each output's type.
pub(crate) type Types = (Vec<(Code, bool)>, Vec<Code>);

/// It is a set because ONNX Runtime refuses two that are alike, as they are if no tensor has some
/// variable.
fn types_of(engine: &Engine, bound: &BoundOp<'_>) -> Result<BTreeSet<Types>> {
    let (signature, mut types) = (bound.op.signature(), BTreeSet::new());
    for choice in choices(engine, bound)? {
        let code = |param: &TensorParam| match param.element() {
            Element::Fixed(fixed) => {
                let dtype = fixed.name().parse()?;
                value::probe(engine, dtype).and(element_types::code(dtype))
            }
            Element::Var(index) => element_types::code(choice[index]),
            Element::Any => Ok(ANY_TYPE),
            _ => Err(format!("ONNX Runtime cannot express {signature}").into()),
        };
        let inputs = signature
            .inputs()
            .iter()
            .map(|input| Ok((code(input)?, input.is_optional())));
        let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        let outputs = signature.outputs()[..bound.form.outputs].iter();
        let outputs = outputs.zip(&bound.form.declared).map(|(output, declared)| {
            match (output.element(), declared) {
                (Element::Dynamic, Some(declared)) => Ok(*declared),
                // Nothing reads it, and the kernel leaves it out.
                (Element::Dynamic, None) => element_types::code(DType::F32),
                _ => code(output),
            }
        });
        let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
        types.insert((inputs, outputs));
    }
    Ok(types)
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

fn table(op: &Op<'_>) -> CustomOp {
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
        GetInputTypeCount: getter!(|op| -> usize { op.types.0.len() }),
        GetInputType: getter!(|op, index| -> Code { op.types.0[index].0 }),
        GetInputMemoryType: getter!(|_, _| -> c_int { OrtMemTypeDefault }),
        GetInputCharacteristic: getter!(|op, index| -> c_int {
            if op.types.0[index].1 {
                code::INPUT_OUTPUT_OPTIONAL
            } else {
                code::INPUT_OUTPUT_REQUIRED
            }
        }),
        GetOutputTypeCount: getter!(|op| -> usize { op.types.1.len() }),
        GetOutputType: getter!(|op, index| -> Code { op.types.1[index] }),
        GetOutputCharacteristic: getter!(|_, _| -> c_int { code::INPUT_OUTPUT_REQUIRED }),
        GetVariadicInputMinArity: getter!(|_| -> c_int { 1 }),
        GetVariadicInputHomogeneity: getter!(|_| -> c_int { 0 }),
        GetVariadicOutputMinArity: getter!(|_| -> c_int { 1 }),
        GetVariadicOutputHomogeneity: getter!(|_| -> c_int { 0 }),
        CreateKernelV2: Some(create),
        KernelComputeV2: Some(compute),
        KernelDestroy: Some(destroy),
        InferOutputShapeFn: matches!(op, Op::Division(_)).then_some(infer_shape),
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
    let &Variant {
        api,
        ref op,
        ref types,
        ..
    } = unsafe { &*op.cast::<Variant<'_>>() };
    answer(api, || {
        let mut index = 0;
        // SAFETY: `info` is lent for this call.
        unsafe {
            api.KernelInfoGetAttribute_int64(info, NODE_INDEX.as_ptr(), &mut index)?;
        };
        let (index, stray) = (
            usize::try_from(index)?,
            "the model uses opdock's own domain",
        );
        let work = match &**op {
            Op::Plugin(bound) => {
                let node = bound.nodes.get(index).ok_or(stray)?;
                // SAFETY: `info` is lent for this call, and these are the variant's types.
                Work::Plugin(unsafe { Kernel::new(api, bound, node, types, info) }?)
            }
            Op::Division(divisions) => Work::Division(divisions.nodes.get(index).ok_or(stray)?),
        };
        // SAFETY: ONNX Runtime passes a place for the kernel, which the domain outlives.
        unsafe { kernel.write(Box::into_raw(Box::new((api, work))).cast()) };
        Ok(())
    })
}

unsafe extern "system" fn destroy(kernel: *mut c_void) {
    if !kernel.is_null() {
        // SAFETY: it came from `create`, and is destroyed once.
        drop(unsafe { Box::from_raw(kernel.cast::<(Api, Work<'_>)>()) });
    }
}

unsafe extern "system" fn compute(kernel: *mut c_void, context: *mut KernelContext) -> *mut Fault {
    // SAFETY: the kernel came from `create`, and the context is lent for this call.
    unsafe {
        let &(api, ref work) = &*kernel.cast::<(Api, Work<'_>)>();
        answer(api, || match work {
            Work::Plugin(kernel) => kernel.run(context),
            Work::Division(division) => division.run(api, context),
        })
    }
}

unsafe extern "system" fn infer_shape(
    op: *const CustomOp,
    context: *mut ShapeInferContext,
) -> *mut Fault {
    // SAFETY: `op` is the pointer from `Domain::new`, and the context is lent for this call.
    unsafe {
        let &Variant { api, ref op, .. } = &*op.cast::<Variant<'_>>();
        answer(api, || match &**op {
            Op::Division(divisions) => division::infer_shape(api, divisions, context),
            Op::Plugin(_) => Ok(()),
        })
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
