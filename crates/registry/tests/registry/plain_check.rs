//! The compiled check against a plain model, on random signatures and calls.
//!
//! The model solves nothing. It tries every value of each letter, and accepts a call if one
//! assignment gives every tensor its shape and makes every constraint true.
#![allow(unsafe_code, reason = "registers a kernel with the plugin ABI")]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use opdock_abi::{OpdockCall, OpdockHost, OpdockKernel, OpdockSink, OpdockStatus};
use opdock_registry::tensor::RawParts;
use opdock_registry::{
    Batch, DType, DeviceId, DeviceKind, Error, Foreign, Op, Registry, Signature, Tensor,
};
use proptest::prelude::any;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

use crate::devices::Gpus;
use crate::{only_op, seeded};

/// The letters `n` and `m`, the attribute `k`, and the group `..s`.
#[derive(Clone, Copy)]
struct Values<'a> {
    n: i64,
    m: i64,
    k: i64,
    s: &'a [usize],
}

type Formula<T> = (&'static str, fn(Values<'_>) -> T);

/// No factor here is ever 0, which would leave a letter unsolved. `arithmetic.rs` tests that.
const SIZES: &[Formula<i64>] = &[
    ("n", |v| v.n),
    ("n", |v| v.n),
    ("m", |v| v.m),
    ("m", |v| v.m),
    ("2", |_| 2),
    ("k", |v| v.k),
    ("2 * n", |v| 2 * v.n),
    ("n + 1", |v| v.n + 1),
    ("m - 1", |v| v.m - 1),
    ("3 - n", |v| 3 - v.n),
    ("k * (m + 1)", |v| v.k * (v.m + 1)),
    ("n + m", |v| v.n + v.m),
    ("(n + 1) * (m + 1)", |v| (v.n + 1) * (v.m + 1)),
    ("n / 2", |v| v.n / 2),
    ("(m - 2) / k + 2", |v| (v.m - 2).div_euclid(v.k) + 2),
    ("cdiv(m, k)", |v| (v.m + v.k - 1) / v.k),
    ("m % k", |v| v.m % v.k),
    ("min(n, m)", |v| v.n.min(v.m)),
    ("max(n, k)", |v| v.n.max(v.k)),
];

const CONSTRAINTS: &[Formula<bool>] = &[
    ("k <= 2", |v| v.k <= 2),
    ("n % 2 == 0", |v| v.n % 2 == 0),
    ("m != k", |v| v.m != v.k),
    ("n < m || k == 2", |v| v.n < v.m || v.k == 2),
    ("n >= 1 && n + m > k", |v| v.n >= 1 && v.n + v.m > v.k),
];

/// No size exceeds this, so no letter of a call that fits does either.
const LARGEST: i64 = 20;

#[derive(Clone, Copy)]
enum Dim {
    Size(Formula<i64>),
    Free,
    Group,
    Broadcast,
}

struct Param {
    is_generic: bool,
    dims: Vec<Dim>,
    optional: bool,
    strided: bool,
    host: bool,
    /// It is a list of `k` tensors.
    list: bool,
}

/// Its last parameter is the output.
struct Declared {
    params: Vec<Param>,
    constraint: Option<Formula<bool>>,
    device: DeviceId,
}

struct Dice(TestRunner);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        any::<usize>().new_tree(&mut self.0).unwrap().current() % bound
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

impl Declared {
    fn random(dice: &mut Dice) -> Self {
        let count = 2 + dice.below(3);
        let param = |index| {
            let is_input = index + 1 < count;
            let mut dims: Vec<_> = (0..dice.pick(&[0, 1, 1, 2, 2, 3]))
                .map(|_| match dice.one_in(10) && is_input {
                    true => Dim::Free,
                    false => Dim::Size(dice.pick(SIZES)),
                })
                .collect();
            let list = dice.one_in(8);
            if dice.one_in(3) {
                let widens = is_input && !list && dice.one_in(2);
                let group = if widens { Dim::Broadcast } else { Dim::Group };
                dims.insert(dice.below(dims.len() + 1), group);
            }
            Param {
                is_generic: index == 0 || dice.one_in(2),
                dims,
                optional: index > 0 && is_input && dice.one_in(3),
                strided: dice.one_in(5),
                host: dice.one_in(8),
                list,
            }
        };
        Self {
            params: (0..count).map(param).collect(),
            constraint: dice.one_in(2).then(|| dice.pick(CONSTRAINTS)),
            device: dice
                .pick(&[DeviceKind::CPU, DeviceKind::CPU, DeviceKind::CUDA])
                .into(),
        }
    }

    fn text(&self) -> String {
        let word = |is_there: bool, word| if is_there { word } else { "" };
        let params = self.params.iter().enumerate().map(|(index, param)| {
            let dims = param.dims.iter().map(|dim| match dim {
                Dim::Size((text, _)) => text,
                Dim::Free => "_",
                Dim::Group => "..s",
                Dim::Broadcast => "..~s",
            });
            let element = if param.is_generic { "T" } else { "f32" };
            let tensor = format!("{element}[{}]", dims.collect::<Vec<_>>().join(", "));
            format!(
                "{}{}p{index}{}: {}{tensor}{}",
                word(param.strided, "strided "),
                word(param.host, "host "),
                word(param.optional, "?"),
                word(param.list, "["),
                word(param.list, "; k]"),
            )
        });
        let mut inputs: Vec<_> = params.collect();
        let output = inputs.pop().unwrap();
        format!(
            "t::f<T: f32 | f64>({}, *, k: int = 2) -> ({output}){}",
            inputs.join(", "),
            self.constraint
                .map_or(String::new(), |(text, _)| format!(" where {text}"))
        )
    }

    fn home(&self, param: &Param) -> DeviceId {
        if param.host {
            DeviceId::CPU
        } else {
            self.device
        }
    }

    /// The tensors of each parameter. Most fit `values`, and some have one thing wrong.
    fn arguments(&self, dice: &mut Dice, values: Values<'_>) -> Vec<Vec<Tensor>> {
        let generic = dice.pick(&[DType::F32, DType::F64]);
        let mut all = Vec::new();
        for param in &self.params {
            let count = match param.list {
                _ if dice.one_in(if param.optional { 3 } else { 40 }) => 0,
                true => values.k as usize + usize::from(dice.one_in(15)),
                false => 1,
            };
            let tensor = |_| {
                let mut shape = Vec::new();
                for dim in &param.dims {
                    match dim {
                        Dim::Size((_, size)) => shape.push(size(values).max(0) as usize),
                        Dim::Free => shape.push(dice.below(3)),
                        Dim::Group => shape.extend(values.s),
                        Dim::Broadcast => {
                            let tail = &values.s[dice.below(values.s.len() + 1)..];
                            shape.extend(tail.iter().map(|&size| dice.pick(&[size, size, 1])));
                        }
                    }
                }
                let mut dtype = if param.is_generic {
                    generic
                } else {
                    DType::F32
                };
                let (mut device, mut step) = (self.home(param), dice.below(2) as i64 + 1);
                step = if param.strided { step } else { 1 };
                match (dice.below(36), shape.len()) {
                    (0, _) => dtype = dice.pick(&[DType::F32, DType::F64, DType::I32]),
                    (1, _) => device = dice.pick(&[DeviceId::CPU, DeviceKind::CUDA.into()]),
                    (2, _) => step = 2,
                    (3, _) => shape.push(1),
                    (4, _) => _ = shape.pop(),
                    (5..9, rank @ 1..) => shape[dice.below(rank)] = dice.below(7),
                    _ => {}
                }
                spaced(device, dtype, &shape, step)
            };
            all.push((0..count).map(tensor).collect());
        }
        all
    }

    /// The type and the shape of the output's tensors, if the call fits. It has no output if
    /// `arguments` ends in none.
    fn model(&self, arguments: &[Vec<Tensor>], k: i64) -> Option<(DType, Vec<usize>)> {
        let (output, generic) = (self.params.len() - 1, arguments[0].first()?.dtype());
        let dtype = |param: &Param| {
            if param.is_generic {
                generic
            } else {
                DType::F32
            }
        };
        let (mut sizes, mut given, mut equal, mut parts) = (vec![], None, vec![], vec![]);
        for (index, (param, tensors)) in self.params.iter().zip(arguments).enumerate() {
            let may_lack = param.optional || index == output;
            let count = if param.list { k as usize } else { 1 };
            require(tensors.len() == count || tensors.is_empty() && may_lack)?;
            for tensor in tensors {
                require(tensor.dtype() == dtype(param) && generic != DType::I32)?;
                require(tensor.device() == self.home(param))?;
                require(param.strided || tensor.is_contiguous())?;
                let mut rest = tensor.shape();
                let open = (rest.len() + 1).checked_sub(param.dims.len())?;
                for dim in &param.dims {
                    match dim {
                        Dim::Size(size) => sizes.push((*size, *rest.split_off_first()?)),
                        Dim::Free => _ = rest.split_off_first()?,
                        Dim::Broadcast => parts.push(rest.split_off(..open)?),
                        Dim::Group => {
                            equal.push(rest.split_off(..open)?);
                            given = given.or(equal.last().copied().filter(|_| !may_lack));
                        }
                    }
                }
                require(rest.is_empty())?;
            }
        }
        let widest = broadcast(given.into_iter().chain(parts.iter().copied()))?;
        let s = match given.or(equal.first().copied().filter(|_| parts.is_empty())) {
            Some(s) => s,
            None => &widest,
        };
        require(equal.iter().all(|&group| group == s) && (parts.is_empty() || s == widest))?;

        let grid = (0..=LARGEST).flat_map(|n| (0..=LARGEST).map(move |m| Values { n, m, k, s }));
        let fits = |values: &Values<'_>| {
            (sizes.iter()).all(|((_, size), found)| size(*values) == *found as i64)
        };
        // A letter that no tensor gives takes every value here. A constraint is then true if some
        // value makes it so, as a comparison with something absent is.
        let holds = |values: &Values<'_>| self.constraint.is_none_or(|(_, holds)| holds(*values));
        let values = grid.filter(fits).find(holds)?;

        let mut shape = Vec::new();
        for dim in &self.params[output].dims {
            match dim {
                Dim::Size((_, size)) => shape.push(size(values).try_into().ok()?),
                _ => shape.extend(s),
            }
        }
        Some((dtype(&self.params[output]), shape))
    }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn broadcast<'a>(shapes: impl Iterator<Item = &'a [usize]>) -> Option<Vec<usize>> {
    let mut from_back = BTreeMap::new();
    for (axis, &size) in shapes.flat_map(|shape| shape.iter().rev().enumerate()) {
        let widest = from_back.entry(axis).or_insert(1);
        require(*widest == size || *widest == 1 || size == 1)?;
        *widest = if size == 1 { *widest } else { size };
    }
    Some(from_back.into_values().rev().collect())
}

/// A tensor whose elements are `step` apart. A contiguous one on the CPU is an ordinary one, which
/// is how a call reaches the check without being placed first.
fn spaced(device: DeviceId, dtype: DType, shape: &[usize], step: i64) -> Tensor {
    if device == DeviceId::CPU && step == 1 {
        return Tensor::zeros(dtype, shape).unwrap();
    }
    let inner = |axis: usize| shape[axis + 1..].iter().product::<usize>() as i64 * step;
    let strides: Vec<_> = (0..shape.len()).map(inner).collect();
    let mut memory = vec![0u64; shape.iter().product::<usize>() * 2];
    let mut parts = RawParts::new(memory.as_mut_ptr().cast(), dtype, device, shape);
    parts.strides = Some(&strides);
    // SAFETY: the owner holds twice the elements, and no step is larger than 2.
    unsafe { Tensor::from_raw(parts, memory) }.unwrap()
}

thread_local!(static RUNS: Cell<usize> = const { Cell::new(0) });

/// The op twice: with a closure, and with a C function as every plugin's kernel is.
fn both_kernels(signature: &Signature, device: DeviceKind) -> [Op; 2] {
    extern "C" fn run(_: *const OpdockCall, _: OpdockSink) -> OpdockStatus {
        RUNS.set(RUNS.get() + 1);
        OpdockStatus::OK
    }
    static HOST: OpdockHost = OpdockHost::EMPTY;

    let (mut closure, mut foreign) = (Batch::new("closure"), Batch::new("foreign"));
    let count = |_: &mut opdock_registry::Args<'_>| {
        RUNS.set(RUNS.get() + 1);
        Ok(())
    };
    closure
        .kernel(&signature.to_string(), device, count)
        .unwrap();
    foreign.add_foreign(signature.clone(), device, || {
        let table = OpdockKernel {
            run: Some(run),
            ..OpdockKernel::EMPTY
        };
        // SAFETY: the kernel reads nothing of its call, so it suits any signature and any host.
        Ok(unsafe { Foreign::new(table, &HOST, |_, _| "it failed".into()) }.unwrap())
    });
    [closure, foreign].map(|batch| only_op(Registry::with_allocator(Arc::new(Gpus)), batch))
}

fn call(
    (op, declared): (&Op, &Declared),
    arguments: &mut [Vec<Tensor>],
    k: i64,
) -> Result<Vec<Tensor>, Error> {
    let (outputs, inputs) = arguments.split_last_mut().unwrap();
    let mut call = op.call();
    for (param, tensors) in declared.params.iter().zip(&*inputs) {
        match param.list {
            true => call.input_list(tensors.iter().map(|tensor| &**tensor)),
            false => call.optional_input(tensors.first().map(|tensor| &**tensor)),
        };
    }
    match &mut outputs[..] {
        [] => {}
        list if declared.params[inputs.len()].list => _ = call.output_list(list),
        [output, ..] => _ = call.output(output),
    }
    if k != 2 {
        call.attr("k", k);
    }
    if declared.device != DeviceId::CPU {
        call.device(declared.device);
    }
    call.run()
}

#[test]
fn the_compiled_check_accepts_exactly_what_a_plain_one_does() {
    let mut dice = Dice(TestRunner::new(seeded(0)));
    // How often a call of a signature with each form was refused, and how often accepted.
    let forms = [
        "..~s", "; k]", "?:", "strided", "host", "where", "cdiv", ") * (", "3 - n",
    ];
    let mut tally = forms.map(|_| [0; 2]);
    for _ in 0..4000 {
        let declared = Declared::random(&mut dice);
        let text = declared.text();
        let Ok(signature) = Signature::parse(&text) else {
            continue;
        };
        let ops = both_kernels(&signature, declared.device.kind());
        for _ in 0..12 {
            let s: Vec<_> = (0..dice.below(3)).map(|_| dice.below(4)).collect();
            let [n, m, k] = [dice.below(4), dice.below(5), 1 + dice.below(3)].map(|v| v as i64);
            let mut arguments = declared.arguments(&mut dice, Values { n, m, k, s: &s });
            let is_allocated = dice.one_in(2) || arguments.last().unwrap().is_empty();
            if is_allocated {
                arguments.last_mut().unwrap().clear();
            }
            let expected = declared.model(&arguments, k);
            let output = declared.params.last().unwrap();
            for op in &ops {
                let runs = RUNS.get();
                let result = call((op, &declared), &mut arguments, k);
                let context = || format!("{text}\nk = {k}, {arguments:?}\ngave {result:?}");
                assert_eq!(result.is_ok(), expected.is_some(), "{}", context());
                assert_eq!(RUNS.get() - runs, result.is_ok().into(), "{}", context());
                let (Ok(made), Some((dtype, shape))) = (&result, &expected) else {
                    assert!(result.is_err(), "{}", context());
                    continue;
                };
                let count = if output.list { k as usize } else { 1 };
                let one = (*dtype, &shape[..], declared.home(output));
                let made = made.iter().map(|t| (t.dtype(), t.shape(), t.device()));
                let wanted = vec![one; if is_allocated { count } else { 0 }];
                assert_eq!(made.collect::<Vec<_>>(), wanted, "{}", context());
            }
            for (form, counts) in forms.iter().zip(&mut tally) {
                counts[usize::from(expected.is_some())] += usize::from(text.contains(form));
            }
        }
    }
    let is_enough = tally.as_flattened().iter().all(|&count| count > 200);
    assert!(
        is_enough,
        "{forms:?} were refused and accepted {tally:?} times"
    );
}
