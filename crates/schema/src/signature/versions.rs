//! Which signatures describe one op, and which ABI a signature needs.

use super::{AttrParam, Dim, Element, Memory, Signature, TensorParam, TypeVar};

impl Signature {
    /// Whether the two are equal but for what each kernel decides for itself: the choices of type
    /// variables, constraints, `strided`, `host` and scratch.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.extends(other) && other.extends(self)
    }

    /// Whether this [agrees with](Self::agrees_with) `older`, but may have further inputs, outputs
    /// and attributes at the end of each list, all of which a call can leave out.
    ///
    /// ```
    /// use opdock_schema::Signature;
    ///
    /// let old = Signature::parse("demo::f(x: f32[n]) -> (y: f32[n])")?;
    /// let new = Signature::parse("demo::f(x: f32[n], bias?: f32[n], *, cap?: float) -> (y: f32[n])")?;
    /// assert!(new.extends(&old) && !old.extends(&new));
    /// # Ok::<(), opdock_schema::ParseError>(())
    /// ```
    pub fn extends(&self, older: &Self) -> bool {
        let same_tensor = |a: &TensorParam, b: &TensorParam| {
            (&a.name, a.element, &a.dims, &a.list_len) == (&b.name, b.element, &b.dims, &b.list_len)
                && (a.is_optional, a.is_mut, a.is_const) == (b.is_optional, b.is_mut, b.is_const)
        };
        let same_var = |a: &TypeVar, b: &TypeVar| a.name == b.name;
        let may_lack = |attr: &AttrParam| attr.is_optional || attr.default.is_some();
        self.name() == older.name()
            && starts_with(self.type_vars(), older.type_vars(), same_var, |_| true)
            && starts_with(
                self.inputs(),
                older.inputs(),
                same_tensor,
                TensorParam::is_optional,
            )
            && starts_with(self.attrs(), older.attrs(), AttrParam::eq, may_lack)
            && starts_with(
                self.results(),
                older.results(),
                same_tensor,
                TensorParam::is_optional,
            )
    }

    /// The outputs that a caller can get, which are all but the scratch.
    pub fn results(&self) -> &[TensorParam] {
        let outputs = self.outputs();
        &outputs[..outputs.partition_point(|output| !output.is_scratch)]
    }

    /// The major and minor version of the oldest ABI that has every form in it.
    pub fn abi(&self) -> (u32, u32) {
        let is_old_dim = |dim: &Dim| match dim {
            Dim::Named(name) | Dim::Group(name) => {
                self.attrs().iter().all(|attr| attr.name != *name)
            }
            _ => matches!(dim, Dim::Fixed(_) | Dim::Any | Dim::Dynamic),
        };
        let is_old_tensor = |tensor: &TensorParam| {
            !(tensor.is_const || tensor.is_strided || tensor.is_scratch)
                && (tensor.memory, tensor.list_len()) == (Memory::Device, None)
                && match tensor.element {
                    Element::Fixed(ty) => ty.is_in_abi_1_0(),
                    Element::Var(_) => true,
                    Element::Any | Element::Dynamic => false,
                }
                && tensor.dims.iter().all(is_old_dim)
        };
        let is_old_attr = |attr: &AttrParam| {
            !(attr.is_optional
                || attr.is_const
                || attr.type_var.is_some()
                || attr.ty == crate::AttrType::Bytes)
        };
        let is_old = !self.namespace().contains('.')
            && self.constraints().is_empty()
            && (self.type_vars().iter().flat_map(TypeVar::choices)).all(|ty| ty.is_in_abi_1_0())
            && self
                .inputs()
                .iter()
                .chain(self.outputs())
                .all(is_old_tensor)
            && !self.outputs().iter().any(TensorParam::is_optional)
            && self.attrs().len() <= 16
            && self.attrs().iter().all(is_old_attr);
        (1, u32::from(!is_old))
    }
}

fn starts_with<T>(
    list: &[T],
    start: &[T],
    same: impl Fn(&T, &T) -> bool,
    may_follow: impl Fn(&T) -> bool,
) -> bool {
    list.split_at_checked(start.len())
        .is_some_and(|(front, rest)| {
            front.iter().zip(start).all(|(a, b)| same(a, b)) && rest.iter().all(may_follow)
        })
}
