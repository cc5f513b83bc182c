//! The canonical text of a signature.

use std::fmt::{self, Display, Formatter};

use super::{AttrParam, Dim, Element, Memory, Signature, TensorParam, TypeVar};
use crate::Value;
use crate::value::write_joined;

impl Display for Signature {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, true)
    }
}

/// What `write` writes.
fn text(write: impl Fn(&mut Formatter<'_>) -> fmt::Result) -> String {
    struct Text<F>(F);
    impl<F: Fn(&mut Formatter<'_>) -> fmt::Result> Display for Text<F> {
        fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
            self.0(f)
        }
    }
    Text(write).to_string()
}

impl Signature {
    /// A text that is the same for signatures that [agree](Self::agrees_with).
    #[doc(hidden)]
    pub fn interface(&self) -> String {
        text(|f| self.write(f, false))
    }

    /// One of its tensors as it is declared. Unless `whole`, without what each kernel decides.
    #[doc(hidden)]
    pub fn tensor_text(&self, tensor: &TensorParam, whole: bool) -> String {
        text(|f| self.write_tensor(f, tensor, whole))
    }

    /// One of its attributes as it is declared.
    #[doc(hidden)]
    pub fn attr_text(&self, attr: &AttrParam) -> String {
        text(|f| self.write_attr(f, attr))
    }

    fn write(&self, f: &mut Formatter<'_>, whole: bool) -> fmt::Result {
        f.write_str(self.name())?;
        if !self.type_vars().is_empty() {
            f.write_str("<")?;
            write_joined(f, self.type_vars(), ", ", |f, var| match whole {
                true => write!(f, "{var}"),
                false => f.write_str(&var.name),
            })?;
            f.write_str(">")?;
        }
        f.write_str("(")?;
        write_joined(f, self.inputs(), ", ", |f, input| {
            self.write_tensor(f, input, whole)
        })?;
        if !self.attrs().is_empty() {
            f.write_str(if self.inputs().is_empty() {
                "*, "
            } else {
                ", *, "
            })?;
            write_joined(f, self.attrs(), ", ", |f, attr| self.write_attr(f, attr))?;
        }
        f.write_str(") -> (")?;
        let outputs = if whole {
            self.outputs()
        } else {
            self.results()
        };
        write_joined(f, outputs, ", ", |f, output| {
            self.write_tensor(f, output, whole)
        })?;
        f.write_str(")")?;
        if whole && !self.constraints().is_empty() {
            f.write_str(" where ")?;
            write_joined(f, self.constraints(), ", ", |f, rule| write!(f, "{rule}"))?;
        }
        Ok(())
    }

    fn write_tensor(
        &self,
        f: &mut Formatter<'_>,
        tensor: &TensorParam,
        whole: bool,
    ) -> fmt::Result {
        let words = [
            (tensor.is_const, "const "),
            (tensor.is_mut, "mut "),
            (tensor.is_scratch, "scratch "),
            (whole && tensor.is_strided, "strided "),
            (whole && tensor.memory == Memory::Host, "host "),
            (whole && tensor.memory == Memory::Either, "host? "),
            (true, &tensor.name),
            (tensor.is_optional, "?"),
            (true, ": "),
            (tensor.list_len.is_some(), "["),
        ];
        for (_, word) in words.into_iter().filter(|(applies, _)| *applies) {
            f.write_str(word)?;
        }
        let element = match tensor.element {
            Element::Fixed(ty) => ty.name(),
            Element::Var(index) => self.type_vars()[index].name(),
            Element::Any => "_",
            Element::Dynamic => "?",
        };
        write!(f, "{element}[")?;
        write_joined(f, &tensor.dims, ", ", |f, dim| write!(f, "{dim}"))?;
        f.write_str("]")?;
        tensor
            .list_len()
            .map_or(Ok(()), |len| write!(f, "; {len}]"))
    }

    fn write_attr(&self, f: &mut Formatter<'_>, attr: &AttrParam) -> fmt::Result {
        let Some(var) = attr.type_var else {
            return write!(f, "{attr}");
        };
        attr.write_name(f)?;
        f.write_str(self.type_vars()[var].name())?;
        match &attr.default {
            Some(Value::String(ty)) => write!(f, " = {ty}"),
            _ => Ok(()),
        }
    }
}

impl Display for TypeVar {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.name)?;
        write_joined(f, &self.choices, " | ", |f, ty| f.write_str(ty.name()))
    }
}

impl Display for Dim {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(f, "{size}"),
            Self::Named(name) => f.write_str(name),
            Self::Any => f.write_str("_"),
            Self::Group(name) => write!(f, "..{name}"),
            Self::Dynamic => f.write_str("?"),
            Self::Computed(expr) => write!(f, "{expr}"),
            Self::Broadcast(name) => write!(f, "..~{name}"),
            Self::DynamicGroup => f.write_str("..?"),
        }
    }
}

impl AttrParam {
    fn write_name(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let prefix = if self.is_const { "const " } else { "" };
        let suffix = if self.is_optional { "?" } else { "" };
        write!(f, "{prefix}{}{suffix}: ", self.name)
    }
}

/// An attribute that chooses a type is written as the `string` that a caller passes.
impl Display for AttrParam {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_name(f)?;
        f.write_str(self.ty.name())?;
        match &self.default {
            Some(value) => write!(f, " = {value}"),
            None => Ok(()),
        }
    }
}
