use opdock_schema::{ElementType, Manifest, Signature, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::allocation::within_bound;
use crate::manifests::FULL;

fn value() -> impl Strategy<Value = Value> {
    let float = || (proptest::num::f64::ANY).prop_map(|x| if x.is_nan() { f64::NAN } else { x });
    let string = || vec(any::<char>(), 0..6).prop_map(String::from_iter);
    prop_oneof![
        any::<i64>().prop_map(Value::Int),
        float().prop_map(Value::Float),
        any::<bool>().prop_map(Value::Bool),
        string().prop_map(Value::String),
        vec(any::<i64>(), 0..4).prop_map(Value::Ints),
        vec(float(), 0..4).prop_map(Value::Floats),
        vec(any::<bool>(), 0..4).prop_map(Value::Bools),
        vec(string(), 0..4).prop_map(Value::Strings),
        vec(any::<u8>(), 0..4).prop_map(Value::Bytes),
    ]
}

/// A tensor's type and dimensions, with at most one of `groups` among `sizes`.
fn tensor(sizes: &'static [&str], groups: &'static [&str]) -> impl Strategy<Value = String> {
    let types: Vec<_> = ElementType::ALL
        .iter()
        .map(|ty| ty.name())
        .filter(|&name| name != "str")
        .chain(["T"])
        .collect();
    let group = proptest::option::of((select(groups), any::<Index>()));
    (select(types), vec(select(sizes), 0..4), group).prop_map(|(ty, mut dims, group)| {
        if let Some((group, at)) = group {
            dims.insert(at.index(dims.len() + 1), group);
        }
        format!("{ty}[{}]", dims.join(", "))
    })
}

/// A valid signature in canonical form, and its attributes' defaults.
fn signature() -> impl Strategy<Value = (String, Vec<Value>)> {
    let input = tensor(
        &["0", "17", "n", "m", "_", "2 * h + n", "cdiv(n, 3)"],
        &["..", "..s", "..t", "..~s"],
    );
    let inputs = vec(
        (
            select(&["", "mut ", "strided ", "host? "][..]),
            select(&["", "?"][..]),
            input,
        ),
        0..4,
    );
    let outputs = vec(
        tensor(&["3", "n", "?", "(n - 1) * prod(s)"], &["..s", "..?"]),
        0..3,
    );
    (inputs, vec(value(), 0..4), outputs).prop_map(|(inputs, defaults, outputs)| {
        let mut parameters = vec!["x: T[..s, n]".to_owned()];
        for (index, (prefix, suffix, ty)) in inputs.iter().enumerate() {
            parameters.push(format!("{prefix}x{index}{suffix}: {ty}"));
        }
        parameters.extend(defaults.first().map(|_| "*".to_owned()));
        for (index, value) in defaults.iter().enumerate() {
            parameters.push(format!("k{index}: {} = {value}", value.ty()));
        }
        let outputs: Vec<_> = (0..)
            .zip(outputs)
            .map(|(index, ty)| format!("y{index}: {ty}"))
            .collect();
        let (parameters, outputs) = (parameters.join(", "), outputs.join(", "));
        (
            format!("a::b<T: f16 | u8>({parameters}) -> ({outputs}) where n % 8 == 0 || T != u8 && s[0] < 4"),
            defaults,
        )
    })
}

#[derive(Debug, Clone)]
enum Edit {
    Cut(Index),
    Remove(Index),
    Insert(Index, u8),
    Repeat(Index, Index),
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let at = any::<Index>;
    let byte = prop_oneof![
        any::<u8>(),
        select(&b"\0\n\\\"'[]()<>,.:?*|_ 09+-/%;~!=&"[..])
    ];
    let edit = prop_oneof![
        1 => at().prop_map(Edit::Cut),
        3 => at().prop_map(Edit::Remove),
        3 => (at(), byte).prop_map(|(at, byte)| Edit::Insert(at, byte)),
        2 => (at(), at()).prop_map(|(from, to)| Edit::Repeat(from, to)),
    ];
    vec(edit, 1..4)
}

fn edited(text: &str, edits: &[Edit]) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    for edit in edits {
        let len = bytes.len();
        match edit {
            _ if len == 0 => {}
            Edit::Cut(at) => bytes.truncate(at.index(len)),
            Edit::Remove(at) => drop(bytes.remove(at.index(len))),
            Edit::Insert(at, byte) => bytes.insert(at.index(len), *byte),
            Edit::Repeat(from, to) => {
                let (from, to) = (from.index(len), to.index(len));
                bytes = [&bytes[..from.max(to)], &bytes[from.min(to)..]].concat();
            }
        }
    }
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_canonical_signature_prints_as_it_was_written((text, defaults) in signature()) {
        let signature = Signature::parse(&text)?;
        prop_assert_eq!(signature.to_string(), text);
        prop_assert!(signature.attrs().iter().filter_map(|attr| attr.default()).eq(&defaults));
    }

    #[test]
    fn a_damaged_signature_is_refused_or_round_trips((text, _) in signature(), edits in edits()) {
        let text = String::from_utf8_lossy(&edited(&text, &edits)).into_owned();
        match within_bound(text.len(), || Signature::parse(&text)) {
            Ok(signature) => prop_assert_eq!(Signature::parse(&signature.to_string())?, signature),
            Err(error) => {
                prop_assert!(text.is_char_boundary(error.offset()));
                prop_assert!(!error.to_string().contains(char::is_control));
            }
        }
    }

    #[test]
    fn a_damaged_manifest_is_refused_or_round_trips(edits in edits()) {
        let bytes = edited(FULL, &edits);
        match within_bound(bytes.len(), || Manifest::parse(&bytes)) {
            Ok(manifest) => {
                let again: Manifest = manifest.to_string().parse()?;
                prop_assert_eq!(again.ops(), manifest.ops());
            }
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
