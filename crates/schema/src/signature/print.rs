//! The canonical text of a signature.

use std::fmt::{self, Display, Formatter};

use super::{AttrParam, Dim, Element, Signature, TensorParam, TypeVar};
use crate::value::write_joined;

impl Display for Signature {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        if !self.type_vars().is_empty() {
            f.write_str("<")?;
            write_joined(f, self.type_vars(), ", ", |f, var| write!(f, "{var}"))?;
            f.write_str(">")?;
        }
        f.write_str("(")?;
        write_joined(f, self.inputs(), ", ", |f, input| {
            self.write_tensor(f, input)
        })?;
        if !self.attrs().is_empty() {
            f.write_str(if self.inputs().is_empty() {
                "*, "
            } else {
                ", *, "
            })?;
            write_joined(f, self.attrs(), ", ", |f, attr| write!(f, "{attr}"))?;
        }
        f.write_str(") -> (")?;
        write_joined(f, self.outputs(), ", ", |f, output| {
            self.write_tensor(f, output)
        })?;
        f.write_str(")")
    }
}

impl Signature {
    fn write_tensor(&self, f: &mut Formatter<'_>, tensor: &TensorParam) -> fmt::Result {
        let prefix = if tensor.is_mut { "mut " } else { "" };
        let suffix = if tensor.is_optional { "?" } else { "" };
        let element = match tensor.element {
            Element::Fixed(ty) => ty.name(),
            Element::Var(index) => self.type_vars()[index].name(),
        };
        write!(f, "{prefix}{}{suffix}: {element}[", tensor.name)?;
        write_joined(f, &tensor.dims, ", ", |f, dim| write!(f, "{dim}"))?;
        f.write_str("]")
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
        }
    }
}

impl Display for AttrParam {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.ty)?;
        match &self.default {
            Some(value) => write!(f, " = {value}"),
            None => Ok(()),
        }
    }
}
