//! A list of tensors as one argument: a tensor of the addresses of its items, as the ABI has it.
#![allow(unsafe_code, reason = "follows the addresses in a list")]

use std::ptr;

use opdock_schema::TensorParam;
use opdock_tensor::{Tensor, TensorRef};

use crate::plan::{Placed, Places};

/// The tensor that stands for a list. It must not be used beyond the life of the items.
pub(crate) fn describe<'a>(items: impl Iterator<Item = Option<&'a TensorRef>>) -> Tensor {
    let address = |item: &TensorRef| ptr::from_ref(item).expose_provenance() as u64;
    let addresses: Vec<_> = items.map(|item| item.map_or(0, address)).collect();
    let len = addresses.len();
    Tensor::new(addresses, &[len]).expect("the shape is the length")
}

/// The items of a list from [`describe`], leaving out those that are not made yet.
///
/// # Safety
///
/// The items must live for `'a`.
pub(crate) unsafe fn follow(list: &TensorRef) -> impl Iterator<Item = &TensorRef> + Clone {
    let addresses = list.as_slice::<u64>().unwrap_or_default().iter();
    // SAFETY: `describe` exposed each address that is not 0, and the caller vouches for its life.
    addresses.filter_map(|&address| unsafe {
        ptr::with_exposed_provenance::<TensorRef>(address as usize).as_ref()
    })
}

/// The items at `place`, which are none unless that is a list. `tensors` are those of a call that
/// was arranged for `places`.
pub(crate) fn items<'a>(
    places: &Places,
    tensors: Placed<'a>,
    place: usize,
) -> impl Iterator<Item = &'a TensorRef> + Clone + use<'a> {
    let list = tensors[place].filter(|_| places.lists >> place & 1 != 0);
    // SAFETY: a call puts only what `describe` made at the place of a list, and holds the items.
    list.into_iter().flat_map(|list| unsafe { follow(list) })
}

/// Every tensor of a call with its place, and its position if it is in a list.
pub(crate) fn each<'a>(
    places: &'a Places,
    tensors: Placed<'a>,
) -> impl Iterator<Item = (usize, Option<usize>, &'a TensorRef)> + Clone {
    tensors.iter().enumerate().flat_map(move |(place, tensor)| {
        let single = tensor.filter(|_| places.lists >> place & 1 == 0);
        let items = items(places, tensors, place)
            .enumerate()
            .map(move |(item, tensor)| (place, Some(item), tensor));
        single
            .map(|tensor| (place, None, tensor))
            .into_iter()
            .chain(items)
    })
}

/// How a message names a tensor: `x`, or `xs[2]`.
pub(crate) fn label(param: &TensorParam, item: Option<usize>) -> String {
    item.map_or_else(
        || param.name().to_owned(),
        |item| format!("{}[{item}]", param.name()),
    )
}
