//! The sizes beyond which input is refused. A later version may raise them.

/// The most tensors in a signature, inputs and outputs together.
pub const MAX_TENSORS: usize = 32;

/// The most attributes in a signature.
pub const MAX_ATTRS: usize = 64;

/// The most sizes with arithmetic in a signature.
pub(crate) const MAX_COMPUTED_SIZES: usize = 64;

/// The most names, numbers and parentheses in a signature's arithmetic and constraints together.
pub(crate) const MAX_TERMS: usize = 512;

/// The most parentheses and calls around one term.
pub(crate) const MAX_NESTING: usize = 32;

/// The most dimensions that a tensor's declaration lists.
pub const MAX_RANK: usize = 32;

/// The longest single name, such as a namespace, a parameter or a plugin's name.
pub const MAX_NAME_BYTES: usize = 128;

/// The longest device kind.
pub const MAX_DEVICE_KIND_BYTES: usize = 16;

/// The longest signature, both as it is written and as it is printed.
pub const MAX_SIGNATURE_BYTES: usize = 16 << 10;

/// The longest manifest, with its padding.
pub const MAX_MANIFEST_BYTES: usize = 1 << 20;
