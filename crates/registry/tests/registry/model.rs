//! The registry against simple models.

use std::collections::{BTreeMap, HashMap};

use opdock_registry::{Batch, DType, DeviceId, DeviceKind, Registry, Signature, Tensor};
use proptest::prelude::*;
use proptest::sample::select;

use crate::devices::typed_on;
use crate::{only_op, seeded};

/// An op's number, a device's, and which of two incompatible signatures it has.
type Entry = (u8, usize, bool);
const DEVICES: [DeviceKind; 3] = [DeviceKind::CPU, DeviceKind::CUDA, DeviceKind::HIP];

#[derive(Debug, Clone)]
enum Step {
    Prepare(Vec<Entry>, bool),
    Commit(usize),
    Abandon(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let entry = (0u8..5, 0usize..3, prop::bool::weighted(0.2));
    prop_oneof![
        4 => (prop::collection::vec(entry, 0..4), prop::bool::weighted(0.3)).prop_map(|(entries, over)| Step::Prepare(entries, over)),
        3 => (0usize..4).prop_map(Step::Commit),
        1 => (0usize..4).prop_map(Step::Abandon),
    ]
}

#[derive(Debug, Clone)]
struct Param {
    element: &'static str,
    dims: Vec<&'static str>,
    optional: bool,
}

fn param() -> impl Strategy<Value = Param> {
    let dims = prop::collection::vec(select(vec!["n", "m", "2", "_", "..s"]), 0..3);
    (
        select(vec!["T", "T", "f32"]),
        dims,
        prop::bool::weighted(0.25),
    )
        .prop_map(|(element, dims, optional)| Param {
            element,
            dims,
            optional,
        })
}

/// Binds variables from left to right, with nothing compiled ahead.
fn fits(params: &[Param], tensors: &[Option<Tensor>]) -> bool {
    let mut sizes = HashMap::new();
    let mut element = None;
    params.iter().zip(tensors).all(|(param, tensor)| {
        let Some(tensor) = tensor else {
            return param.optional;
        };
        let wanted = if param.element == "T" {
            *element.get_or_insert(tensor.dtype())
        } else {
            DType::F32
        };
        let mut rest = tensor.shape();
        let spare = (rest.len() + 1).saturating_sub(param.dims.len());
        let dims_fit = param.dims.iter().all(|&dim| {
            rest.split_off(..if dim == "..s" { spare } else { 1 })
                .is_some_and(|taken| match dim {
                    "_" => true,
                    "2" => taken == [2],
                    _ => *sizes.entry(dim).or_insert(taken) == taken,
                })
        });
        tensor.dtype() == wanted && dims_fit && rest.is_empty()
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn registration_matches_a_map(steps in prop::collection::vec(step(), 0..30)) {
        let registry = Registry::new();
        let mut model: BTreeMap<(u8, usize), (bool, String)> = BTreeMap::new();
        let mut pending: Vec<(_, Vec<Entry>, String)> = Vec::new();
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Prepare(entries, overriding) => {
                    let mut batch = Batch::new(number.to_string());
                    for &(op, device, other) in &entries {
                        let signature = format!("t::op{op}({}) -> ()", if other { "x: f32[]" } else { "" });
                        batch.overriding(overriding).kernel(&signature, DEVICES[device], |_| Ok(())).unwrap();
                    }
                    let replaced = |op, device| overriding && entries.iter().any(|new| (new.0, new.1) == (op, device));
                    let staying = model.iter().filter(|&(&(op, device), _)| !replaced(op, device));
                    let mut taken: Vec<Entry> = staying.map(|(&(op, device), value)| (op, device, value.0)).collect();
                    taken.extend(pending.iter().flat_map(|(_, entries, _)| entries));
                    let allowed = entries.iter().all(|&new| {
                        let free = taken.iter().all(|old| old.0 != new.0 || old.1 != new.1 && old.2 == new.2);
                        taken.push(new);
                        free
                    });
                    let prepared = registry.prepare(batch);
                    prop_assert_eq!(prepared.is_ok(), allowed);
                    pending.extend(prepared.ok().map(|prepared| (prepared, entries, number.to_string())));
                }
                Step::Commit(index) if !pending.is_empty() => {
                    let (prepared, entries, owner) = pending.remove(index % pending.len());
                    prepared.commit();
                    model.extend(entries.into_iter().map(|(op, device, other)| ((op, device), (other, owner.clone()))));
                }
                Step::Abandon(index) if !pending.is_empty() => drop(pending.remove(index % pending.len())),
                _ => {}
            }
            let mut listed = Vec::new();
            for op in registry.ops() {
                prop_assert!(op.kernels().all(|kernel| kernel.signature().agrees_with(op.signature())));
                let by_name = registry.op(op.name()).unwrap();
                listed.extend(by_name.kernels().map(|kernel| (op.name().to_owned(), kernel.device(), kernel.owner().to_owned())));
            }
            let expected = model.iter().map(|(&(op, device), value)| (format!("t::op{op}"), DEVICES[device], value.1.clone()));
            prop_assert_eq!(listed, expected.collect::<Vec<_>>());
        }
    }
}

#[test]
fn the_compiled_check_accepts_exactly_what_a_plain_one_does() {
    let shape = prop::collection::vec(1usize..3, 0..4);
    let tensor = prop::option::weighted(0.85, (prop::bool::weighted(0.15), shape));
    let cases = (
        prop::collection::vec(param(), 2..4),
        prop::collection::vec(prop::collection::vec(tensor, 3), 60),
        select(vec![DeviceKind::CPU, DeviceKind::CUDA, DeviceKind::OPENCL]),
    );
    let accepted = std::cell::Cell::new(0);
    proptest!(seeded(500), |((mut params, calls, device) in cases)| {
        let last = params.len() - 1;
        params[last].optional = false;
        let list: Vec<_> = params.iter().enumerate().map(|(index, Param { element, dims, optional })| {
            format!("p{index}{}: {element}[{}]", if *optional { "?" } else { "" }, dims.join(", "))
        }).collect();
        let generic = if params.iter().any(|param| param.element == "T") { "<T: f32 | f64>" } else { "" };
        // The last tensor is an output where the language allows that.
        let as_output = format!("t::f{generic}({}) -> ({})", list[..last].join(", "), list[last]);
        let as_input = format!("t::f{generic}({}) -> ()", list.join(", "));
        let Some(text) = [as_output, as_input].into_iter().find(|text| Signature::parse(text).is_ok()) else { return Ok(()) };
        let mut batch = Batch::new("test");
        batch.kernel(&text, device, |_| Ok(())).unwrap();
        let op = only_op(Registry::new(), batch);
        for call in calls {
            let make = |(wide, shape): (bool, Vec<usize>)| typed_on(DeviceId::from(device), if wide { DType::F64 } else { DType::F32 }, &shape);
            let mut tensors: Vec<_> = call.into_iter().take(params.len()).map(|tensor| tensor.map(make)).collect();
            let expected = fits(&params, &tensors);
            let Some(mut end) = tensors.pop().flatten() else { continue };
            let mut call = op.call();
            tensors.iter().for_each(|tensor| _ = call.optional_input(tensor.as_deref()));
            if device == DeviceKind::CPU && !op.signature().outputs().is_empty() {
                prop_assert_eq!(call.run().is_ok(), fits(&params[..last], &tensors), "{} with {:?}", text, call);
            }
            if op.signature().outputs().is_empty() { call.input(&end) } else { call.output(&mut end) };
            prop_assert_eq!(call.run().is_ok(), expected, "{} with {:?}", text, call);
            accepted.set(accepted.get() + usize::from(expected));
        }
    });
    assert!(accepted.get() > 200, "only {} calls fitted", accepted.get());
}
