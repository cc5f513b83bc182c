//! Attributes in the form of the plugin ABI, which is how a call keeps them.
#![allow(unsafe_code, reason = "reads the member of a union that its tag names")]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice;

use opdock_abi::{OpdockList, OpdockPayload, OpdockValue, OpdockValueType as Tag};
use opdock_schema::{AttrType, MAX_ATTRS};

use super::Attr;

/// An [`Attr`] as an `OpdockValue`, except that the items of a `string[]` are still `String`s.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Lowered<'a>(OpdockValue, PhantomData<Attr<'a>>);

// SAFETY: it stands for an `Attr`, which is `Send` and `Sync`.
unsafe impl Send for Lowered<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Lowered<'_> {}

impl<'a> From<Attr<'a>> for Lowered<'a> {
    #[inline(always)]
    fn from(attr: Attr<'a>) -> Self {
        let value = match attr {
            Attr::Int(value) => OpdockValue::int(value),
            Attr::Float(value) => OpdockValue::float(value),
            Attr::Bool(value) => OpdockValue::bool(value),
            Attr::String(text) => OpdockValue::string(text),
            Attr::Ints(items) => OpdockValue::ints(items),
            Attr::Floats(items) => OpdockValue::floats(items),
            Attr::Bools(items) => OpdockValue::bools(items),
            Attr::Bytes(items) => OpdockValue::bytes(items),
            Attr::Strings(items) => {
                let list = OpdockList {
                    items: items.as_ptr().cast(),
                    count: items.len(),
                };
                OpdockValue {
                    tag: Tag::STRINGS,
                    value: OpdockPayload { list },
                }
            }
            Attr::Absent(_) => return Self::ABSENT,
        };
        Self(value, PhantomData)
    }
}

impl<'a> Lowered<'a> {
    pub(crate) const ABSENT: Self = Self(
        OpdockValue {
            tag: Tag::ABSENT,
            ..OpdockValue::bytes(&[])
        },
        PhantomData,
    );

    #[inline(always)]
    pub(crate) fn tag(&self) -> u32 {
        self.0.tag.0
    }

    /// The tag of every value of this type.
    pub(crate) fn tag_of(ty: AttrType) -> u32 {
        let tag = match ty {
            AttrType::Int => Tag::INT,
            AttrType::Float => Tag::FLOAT,
            AttrType::Bool => Tag::BOOL,
            AttrType::String => Tag::STRING,
            AttrType::Ints => Tag::INTS,
            AttrType::Floats => Tag::FLOATS,
            AttrType::Bools => Tag::BOOLS,
            AttrType::Strings => Tag::STRINGS,
            _ => Tag::BYTES,
        };
        tag.0
    }

    /// For an `int` or a `bool`, the number. For a text or a list, its address and its length.
    #[inline(always)]
    pub(crate) fn words(&self) -> [i64; 2] {
        // SAFETY: `from` stored a number under the first three tags. A text has a list's layout.
        unsafe {
            match self.0.tag {
                Tag::INT | Tag::FLOAT | Tag::BOOL => [self.0.value.integer, 0],
                _ => [
                    self.0.value.list.items.expose_provenance() as i64,
                    self.0.value.list.count as i64,
                ],
            }
        }
    }

    #[inline(always)]
    pub(crate) fn is_absent(&self) -> bool {
        self.0.tag == Tag::ABSENT
    }

    /// The attribute that it was made from. `ty` is the type of an absent one.
    #[inline(always)]
    pub(crate) fn lift(self, ty: AttrType) -> Attr<'a> {
        unsafe fn items<'a, T>(payload: OpdockPayload) -> &'a [T] {
            // SAFETY: it is called only where the tag says that a `&'a [T]` was stored.
            unsafe { slice::from_raw_parts(payload.list.items.cast(), payload.list.count) }
        }
        let payload = self.0.value;
        // SAFETY: each arm reads what `from` stored under that tag.
        unsafe {
            match self.0.tag {
                Tag::INT => Attr::Int(payload.integer),
                Tag::FLOAT => Attr::Float(payload.real),
                Tag::BOOL => Attr::Bool(payload.integer != 0),
                Tag::STRING => Attr::String(str::from_utf8_unchecked(slice::from_raw_parts(
                    payload.text.ptr.cast(),
                    payload.text.len,
                ))),
                Tag::INTS => Attr::Ints(items(payload)),
                Tag::FLOATS => Attr::Floats(items(payload)),
                Tag::BOOLS => Attr::Bools(items(payload)),
                Tag::STRINGS => Attr::Strings(items(payload)),
                Tag::BYTES => Attr::Bytes(items(payload)),
                _ => Attr::Absent(ty),
            }
        }
    }

    /// The value for a foreign kernel, unless it is a `string[]`.
    pub(crate) fn raw(self) -> OpdockValue {
        self.0
    }

    /// # Safety
    ///
    /// What it borrows must outlive every use of the result.
    pub(crate) unsafe fn unbound(self) -> Lowered<'static> {
        Lowered(self.0, PhantomData)
    }
}

/// A slot for each attribute of a signature. A check that succeeds has set them all, and one that
/// fails is not read further.
pub(crate) struct Slots<'a>([MaybeUninit<Lowered<'a>>; MAX_ATTRS]);

impl<'a> Slots<'a> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; MAX_ATTRS])
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, index: usize, value: Lowered<'a>) {
        self.0[index % MAX_ATTRS].write(value);
    }

    #[inline(always)]
    pub(crate) fn slots(&mut self) -> impl Iterator<Item = &mut MaybeUninit<Lowered<'a>>> {
        self.0.iter_mut()
    }

    /// The value of one of the signature's attributes, once they are resolved.
    pub(crate) fn get(&self, index: usize) -> Lowered<'a> {
        // SAFETY: resolving sets the slot of every attribute, and it is the first thing that a check does.
        unsafe { self.0[index].assume_init() }
    }

    #[inline(always)]
    pub(crate) fn as_ptr(&self) -> *const OpdockValue {
        self.0.as_ptr().cast()
    }
}
