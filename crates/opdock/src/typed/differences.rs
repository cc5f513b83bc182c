//! How a registered op differs from the one that a wrapper was generated for.

use std::fmt;

use opdock_dynlib::escape;
use opdock_registry::{KernelInfo, Op};
use opdock_schema::{AttrParam, Signature, TensorParam};

use crate::Runtime;

/// Generated wrappers do not fit a runtime's ops. Printing it lists every difference.
#[derive(Clone)]
pub struct BindError {
    plugin: String,
    differences: Vec<Difference>,
}

/// One way in which an op is not what its wrapper expects.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant documents its fields")]
pub enum Difference {
    /// The runtime has no op of this name. `reason` is its error, which names skipped files.
    #[non_exhaustive]
    Missing { op: String, reason: String },
    /// A `part` of the signature, such as `input 2`, has changed or gone, or is new and required.
    #[non_exhaustive]
    Changed {
        op: String,
        part: String,
        expected: Option<String>,
        found: Option<String>,
    },
    /// No kernel accepts this choice for a type variable.
    #[non_exhaustive]
    TypeDropped {
        op: String,
        variable: String,
        choice: String,
    },
    /// The module holds a signature that this version of opdock cannot parse.
    #[non_exhaustive]
    Unreadable { signature: String, reason: String },
}

impl BindError {
    pub(super) fn new(plugin: &str, differences: Vec<Difference>) -> Self {
        Self {
            plugin: plugin.to_owned(),
            differences,
        }
    }

    /// What differs: at least one thing.
    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }
}

/// The op that has these signatures, or a later version of them. What differs is added to `differences`.
pub(super) fn find(
    runtime: &Runtime,
    signatures: &[&str],
    differences: &mut Vec<Difference>,
) -> Option<Op> {
    let parse = |text: &&str| {
        Signature::parse(text).map_err(|error| Difference::Unreadable {
            signature: (*text).to_owned(),
            reason: error.to_string(),
        })
    };
    let expected: Result<Vec<_>, _> = signatures.iter().map(parse).collect();
    let expected = expected
        .map_err(|unreadable| differences.push(unreadable))
        .ok()?;
    let first = expected.first()?;
    let name = || first.name().to_owned();
    let missing = |error: opdock_registry::Error| {
        differences.push(Difference::Missing {
            op: name(),
            reason: error.to_string(),
        })
    };
    let op = runtime.op(first.name()).map_err(missing).ok()?;

    // The kernels of one op may be of several versions, each of which extends those before it.
    let signatures = || op.kernels().map(KernelInfo::signature);
    let newest = signatures().reduce(|a, b| if a.extends(b) { a } else { b })?;
    if !newest.extends(first) {
        differences.extend(changes(first, newest));
        return None;
    }
    for (index, variable) in expected
        .iter()
        .flat_map(|signature| signature.type_vars().iter().enumerate())
    {
        for choice in variable.choices() {
            let dropped = Difference::TypeDropped {
                op: name(),
                variable: variable.name().to_owned(),
                choice: choice.name().to_owned(),
            };
            let is_accepted = signatures()
                .filter_map(|signature| signature.type_vars().get(index))
                .any(|offered| offered.choices().contains(choice));
            if !is_accepted && !differences.contains(&dropped) {
                differences.push(dropped);
            }
        }
    }
    Some(op)
}

/// Why `found` does not extend `expected`: at least one thing.
fn changes(expected: &Signature, found: &Signature) -> Vec<Difference> {
    let changed = |part, old: Option<&str>, new: Option<&str>| Difference::Changed {
        op: expected.name().to_owned(),
        part,
        expected: old.map(str::to_owned),
        found: new.map(str::to_owned),
    };
    let mut changes = Vec::new();
    for ((kind, old), (_, new)) in parts(expected).into_iter().zip(parts(found)) {
        for index in 0..old.len().max(new.len()) {
            let is_addition = index >= old.len() && new[index].1;
            let [old, new] = [&old, &new].map(|list| list.get(index).map(|(text, _)| &**text));
            if old != new && !is_addition {
                changes.push(changed(format!("{kind} {}", index + 1), old, new));
            }
        }
    }
    if changes.is_empty() {
        // A new type variable has taken the name of an element type, so the parts read alike.
        let [old, new] = [expected, found].map(Signature::interface);
        changes.push(changed("the signature".to_owned(), Some(&old), Some(&new)));
    }
    changes
}

/// The text of each part that [`Signature::extends`] compares, and whether it may be appended.
fn parts(signature: &Signature) -> [(&'static str, Vec<(String, bool)>); 4] {
    let tensor =
        |tensor: &TensorParam| (signature.tensor_text(tensor, false), tensor.is_optional());
    let attr = |attr: &AttrParam| {
        let may_lack = attr.is_optional() || attr.default().is_some();
        (signature.attr_text(attr), may_lack)
    };
    let vars = signature.type_vars().iter();
    [
        (
            "type variable",
            vars.map(|var| (var.name().to_owned(), true)).collect(),
        ),
        ("input", signature.inputs().iter().map(tensor).collect()),
        ("attribute", signature.attrs().iter().map(attr).collect()),
        ("output", signature.results().iter().map(tensor).collect()),
    ]
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |part: &Option<String>, otherwise: &str| {
            part.as_ref()
                .map_or(otherwise.to_owned(), |part| format!("`{}`", escape(part)))
        };
        match self {
            Self::Missing { reason, .. } => f.write_str(reason),
            Self::Changed {
                op,
                part,
                expected,
                found,
            } => {
                write!(
                    f,
                    "{op}: {part} is {}, but the wrapper has {}",
                    shown(found, "gone"),
                    shown(expected, "none")
                )
            }
            Self::TypeDropped {
                op,
                variable,
                choice,
            } => write!(f, "{op}: no kernel accepts {choice} for {variable}"),
            Self::Unreadable { signature, reason } => {
                write!(f, "cannot parse `{}`: {reason}", escape(signature))
            }
        }
    }
}

impl fmt::Display for BindError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the wrappers for the plugin {} do not fit this runtime",
            self.plugin
        )?;
        for difference in &self.differences {
            write!(f, "\n  {}", difference.to_string().replace('\n', "\n    "))?;
        }
        f.write_str("\nhelp: add the version of the plugin that they were generated from, or generate them again")
    }
}

/// The same as `Display`, because a `main` that returns an error prints this.
impl fmt::Debug for BindError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for BindError {}
