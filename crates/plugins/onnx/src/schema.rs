//! The numbers of the fields of ONNX's messages that the backends use.
#![allow(missing_docs, reason = "the names are those of the ONNX specification")]

/// A message type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Model,
    Graph,
    Function,
    Node,
    Attribute,
    Tensor,
    SparseTensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    Dimension,
    Opset,
    Entry,
}

impl Kind {
    /// The type of a field that is a message, unless it can stay as bytes.
    pub(crate) fn of_field(self, number: u32) -> Option<Self> {
        Some(match (self, number) {
            (Self::Model, model::GRAPH) | (Self::Attribute, attribute::G | attribute::GRAPHS) => {
                Self::Graph
            }
            (Self::Model, model::FUNCTIONS) => Self::Function,
            (Self::Model, model::OPSET_IMPORT) | (Self::Function, function::OPSET_IMPORT) => {
                Self::Opset
            }
            (Self::Graph, graph::NODE) | (Self::Function, function::NODE) => Self::Node,
            (Self::Node, node::ATTRIBUTE) | (Self::Function, function::ATTRIBUTE_PROTO) => {
                Self::Attribute
            }
            (Self::Graph, graph::INITIALIZER)
            | (Self::Attribute, attribute::T | attribute::TENSORS)
            | (Self::SparseTensor, sparse_tensor::VALUES | sparse_tensor::INDICES) => Self::Tensor,
            (Self::Graph, graph::SPARSE_INITIALIZER)
            | (Self::Attribute, attribute::SPARSE_TENSOR | attribute::SPARSE_TENSORS) => {
                Self::SparseTensor
            }
            (Self::Graph, graph::INPUT | graph::OUTPUT | graph::VALUE_INFO) => Self::ValueInfo,
            (Self::ValueInfo, value_info::TYPE) => Self::Type,
            (Self::Type, value_info::TENSOR_TYPE) => Self::TensorType,
            (Self::TensorType, value_info::SHAPE) => Self::Shape,
            (Self::Shape, value_info::DIM) => Self::Dimension,
            (Self::Tensor, tensor::EXTERNAL_DATA) => Self::Entry,
            _ => return None,
        })
    }
}

macro_rules! numbers {
    ($($module:ident: $type:ty { $($name:ident = $number:literal),+ })+) => {$(
        pub mod $module {
            $(pub const $name: $type = $number;)+
        }
    )+};
}

numbers! {
    model: u32 { IR_VERSION = 1, PRODUCER_NAME = 2, MODEL_VERSION = 5, DOC_STRING = 6, GRAPH = 7, OPSET_IMPORT = 8, METADATA_PROPS = 14, FUNCTIONS = 25 }
    opset: u32 { DOMAIN = 1, VERSION = 2 }
    function: u32 { NAME = 1, INPUT = 4, OUTPUT = 5, NODE = 7, OPSET_IMPORT = 9, DOMAIN = 10, ATTRIBUTE_PROTO = 11 }
    graph: u32 { NODE = 1, NAME = 2, INITIALIZER = 5, INPUT = 11, OUTPUT = 12, VALUE_INFO = 13, SPARSE_INITIALIZER = 15 }
    node: u32 { INPUT = 1, OUTPUT = 2, NAME = 3, OP_TYPE = 4, ATTRIBUTE = 5, DOMAIN = 7 }
    attribute: u32 {
        NAME = 1, F = 2, I = 3, S = 4, T = 5, G = 6, FLOATS = 7, INTS = 8, STRINGS = 9, TENSORS = 10,
        GRAPHS = 11, TYPE = 20, REF_ATTR_NAME = 21, SPARSE_TENSOR = 22, SPARSE_TENSORS = 23
    }
    attribute_type: i64 { FLOAT = 1, INT = 2, STRING = 3, TENSOR = 4, FLOATS = 6, INTS = 7, STRINGS = 8 }
    tensor: u32 {
        DIMS = 1, DATA_TYPE = 2, FLOAT_DATA = 4, INT32_DATA = 5, STRING_DATA = 6, INT64_DATA = 7, NAME = 8,
        RAW_DATA = 9, DOUBLE_DATA = 10, UINT64_DATA = 11, EXTERNAL_DATA = 13, DATA_LOCATION = 14
    }
    sparse_tensor: u32 { VALUES = 1, INDICES = 2 }
    entry: u32 { KEY = 1, VALUE = 2 }
    // With the messages nested in it: type, tensor type, shape and dimension.
    value_info: u32 {
        NAME = 1, TYPE = 2, TENSOR_TYPE = 1, ELEM_TYPE = 1, SHAPE = 2, DIM = 1, DIM_VALUE = 1, DIM_PARAM = 2
    }
}
