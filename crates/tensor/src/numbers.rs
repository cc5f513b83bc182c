//! Elements that Rust has no primitive for. They store and decode, and have no arithmetic.

macro_rules! bytes {
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub u8);
    )+};
}

bytes! {
    /// The bits of an `f8e4m3fn`, which reaches 448 and has no infinity.
    F8E4M3Fn;
    /// The bits of an `f8e5m2`, which is the upper half of an `f16`.
    F8E5M2;
    /// The bits of an `f8e8m0`: a power of two, which scales a block of other elements.
    F8E8M0;
    /// Two `f4e2m1` elements, the first in the low bits.
    F4E2M1x2;
    /// Two `i4` elements, the first in the low bits.
    I4x2;
    /// Two `u4` elements, the first in the low bits.
    U4x2;
}

macro_rules! complex {
    ($($name:ident $text:literal $part:ty;)+) => {$(
        #[doc = concat!("A `", $text, "`: a complex number.")]
        #[derive(Debug, Clone, Copy, Default, PartialEq)]
        #[repr(C)]
        pub struct $name {
            /// The real part.
            pub re: $part,
            /// The imaginary part.
            pub im: $part,
        }
    )+};
}

complex! {
    C64 "c64" f32;
    C128 "c128" f64;
}

impl F8E4M3Fn {
    /// The exact value.
    pub fn to_f32(self) -> f32 {
        match self.0 & 0x7f {
            0x7f => f32::NAN,
            _ => finite(self.0, 4, 3),
        }
    }
}

impl F8E5M2 {
    /// The exact value.
    pub fn to_f32(self) -> f32 {
        match self.0 {
            0x7c => f32::INFINITY,
            0xfc => f32::NEG_INFINITY,
            0x7d..=0x7f | 0xfd..=0xff => f32::NAN,
            _ => finite(self.0, 5, 2),
        }
    }
}

impl F8E8M0 {
    /// The exact value.
    pub fn to_f32(self) -> f32 {
        match self.0 {
            0 => f32::MIN_POSITIVE / 2.0,
            0xff => f32::NAN,
            exponent => f32::from_bits(u32::from(exponent) << 23),
        }
    }
}

impl F4E2M1x2 {
    /// The exact values, in order.
    pub fn unpack(self) -> [f32; 2] {
        U4x2(self.0).unpack().map(|bits| finite(bits, 2, 1))
    }
}

impl I4x2 {
    /// The values, in order.
    #[inline]
    pub fn unpack(self) -> [i8; 2] {
        [self.0 << 4, self.0].map(|bits| bits.cast_signed() >> 4)
    }
}

impl U4x2 {
    /// The values, in order.
    #[inline]
    pub fn unpack(self) -> [u8; 2] {
        [self.0 & 0xf, self.0 >> 4]
    }
}

/// Decodes a sign, an exponent and a fraction of these widths, with IEEE 754's bias and subnormals.
fn finite(bits: u8, exponent_width: u32, fraction_width: u32) -> f32 {
    let bits = u32::from(bits);
    let fraction = bits & ((1 << fraction_width) - 1);
    let exponent = bits >> fraction_width & ((1 << exponent_width) - 1);
    let significand = fraction | u32::from(exponent != 0) << fraction_width;
    let bias = (1 << (exponent_width - 1)) - 1;
    let unit = f32::from_bits((127 + exponent.max(1) - bias - fraction_width) << 23);
    let sign = bits >> (exponent_width + fraction_width) << 31;
    f32::from_bits((significand as f32 * unit).to_bits() | sign)
}
