//! Converts between the model's declared types and the four that rten has.

use half::f16;
use opdock_plugin::backend::TensorInfo;
use opdock_plugin::{DType, Element, Error, Result, Status, Tensor, TensorRef};
use rten::{Value, ValueOrView, ValueView};
use rten_tensor::Layout;

/// The types that a model's inputs and outputs may have.
pub(crate) const TYPES: [DType; 7] = [
    DType::F32,
    DType::F16,
    DType::I64,
    DType::I32,
    DType::I8,
    DType::U8,
    DType::Bool,
];

pub(crate) fn narrow<'a>(name: &str, tensor: &'a TensorRef) -> Result<ValueOrView<'a>> {
    let shape = tensor.shape();
    if shape.iter().any(|&size| i32::try_from(size).is_err()) {
        let message = format!(
            "the input {name:?} has the shape {shape:?}, which does not fit the 32 bits that rten has for i64\n\
             help: use the onnxruntime backend"
        );
        return Err(Error::new(Status::UNSUPPORTED, message));
    }
    Ok(match tensor.dtype() {
        DType::F32 => ValueView::from_shape(shape, tensor.as_slice::<f32>()?)?.into(),
        DType::I32 => ValueView::from_shape(shape, tensor.as_slice::<i32>()?)?.into(),
        DType::I8 => ValueView::from_shape(shape, tensor.as_slice::<i8>()?)?.into(),
        DType::U8 => ValueView::from_shape(shape, tensor.as_slice::<u8>()?)?.into(),
        DType::F16 => Value::from_shape(shape, map(tensor.as_slice()?, f16::to_f32))?.into(),
        DType::Bool => Value::from_shape(shape, map(tensor.as_slice::<bool>()?, i32::from))?.into(),
        _ => {
            let wide = tensor.as_slice::<i64>()?;
            if let Some(index) = wide.iter().position(|&value| i32::try_from(value).is_err()) {
                let message = format!(
                    "element {index} of the input {name:?} is {}, which does not fit the 32 bits that rten has for i64\n\
                     help: use the onnxruntime backend",
                    wide[index]
                );
                return Err(Error::new(Status::UNSUPPORTED, message));
            }
            Value::from_shape(shape, map(wide, |value| value as i32))?.into()
        }
    })
}

pub(crate) fn widen(declared: &TensorInfo, value: Value) -> Result<Tensor> {
    match (declared.dtype(), value) {
        (DType::F32, Value::FloatTensor(tensor)) => adopt(tensor, |data| data),
        (DType::I32, Value::Int32Tensor(tensor)) => adopt(tensor, |data| data),
        (DType::I8, Value::Int8Tensor(tensor)) => adopt(tensor, |data| data),
        (DType::U8, Value::UInt8Tensor(tensor)) => adopt(tensor, |data| data),
        (DType::F16, Value::FloatTensor(tensor)) => adopt(tensor, |data| map(&data, f16::from_f32)),
        (DType::I64, Value::Int32Tensor(tensor)) => adopt(tensor, |data| map(&data, i64::from)),
        (DType::Bool, Value::Int32Tensor(tensor)) => {
            adopt(tensor, |data| map(&data, |value| value != 0))
        }
        (dtype, value) => Err(format!(
            "it computed a {} for the output {:?}, which is declared as {dtype}",
            value.dtype(),
            declared.name()
        )
        .into()),
    }
}

fn adopt<T: Clone, U: Element>(
    tensor: rten_tensor::Tensor<T>,
    convert: impl FnOnce(Vec<T>) -> Vec<U>,
) -> Result<Tensor> {
    let shape = tensor.shape().to_vec();
    Ok(Tensor::new(convert(tensor.into_data()), &shape)?)
}

fn map<T: Copy, U>(values: &[T], convert: impl Fn(T) -> U) -> Vec<U> {
    values.iter().copied().map(convert).collect()
}
