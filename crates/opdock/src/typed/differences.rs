//! How a registered op differs from the one that a wrapper was generated for.

use std::fmt;

use opdock_dynlib::escape;
use opdock_registry::Op;
use opdock_schema::{Element, Signature, TensorParam};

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
    /// A `part` of the signature, such as `input 2`, has changed, gone or been added.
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

/// The op that has these signatures. What differs is added to `differences`.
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

    if !first.agrees_with(op.signature()) {
        for ((kind, expected), (_, found)) in parts(first).into_iter().zip(parts(op.signature())) {
            for index in 0..expected.len().max(found.len()) {
                let (expected, found) = (expected.get(index).cloned(), found.get(index).cloned());
                if expected != found {
                    differences.push(Difference::Changed {
                        op: name(),
                        part: format!("{kind} {}", index + 1),
                        expected,
                        found,
                    });
                }
            }
        }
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
            let is_accepted = op.kernels().any(|kernel| {
                kernel.signature().type_vars()[index]
                    .choices()
                    .contains(choice)
            });
            if !is_accepted && !differences.contains(&dropped) {
                differences.push(dropped);
            }
        }
    }
    Some(op)
}

/// All that [`Signature::agrees_with`] compares but the name, as text.
fn parts(signature: &Signature) -> [(&'static str, Vec<String>); 4] {
    let tensor = |tensor: &TensorParam| {
        let element = match tensor.element() {
            Element::Fixed(ty) => ty.name(),
            Element::Var(index) => signature.type_vars()[index].name(),
            _ => unreachable!("opdock-schema is pinned to this crate's version"),
        };
        let dims: Vec<_> = tensor.dims().iter().map(ToString::to_string).collect();
        let prefix = if tensor.is_mut() { "mut " } else { "" };
        let suffix = if tensor.is_optional() { "?" } else { "" };
        format!(
            "{prefix}{}{suffix}: {element}[{}]",
            tensor.name(),
            dims.join(", ")
        )
    };
    [
        (
            "type variable",
            signature
                .type_vars()
                .iter()
                .map(|var| var.name().to_owned())
                .collect(),
        ),
        ("input", signature.inputs().iter().map(tensor).collect()),
        (
            "attribute",
            signature.attrs().iter().map(ToString::to_string).collect(),
        ),
        ("output", signature.outputs().iter().map(tensor).collect()),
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
