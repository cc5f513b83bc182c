use std::borrow::Cow;

use opdock_plugin::Result;

use crate::schema::Kind;
use crate::wire;

/// A protobuf message: its fields by number, in the order in which they were written.
///
/// A field that is absent, or is not of the type asked for, reads as absent or empty.
#[derive(Debug, Clone)]
pub struct Message<'a> {
    kind: Kind,
    pub(crate) fields: Vec<(u32, Field<'a>)>,
}

/// One occurrence of a field.
#[derive(Debug, Clone)]
pub enum Field<'a> {
    /// An integer.
    Varint(u64),
    /// The four or eight bytes of a float.
    Fixed(&'a [u8]),
    /// Text, data, a packed list, or a message that nobody looks into.
    Bytes(Cow<'a, [u8]>),
    /// A message.
    Message(Message<'a>),
}

impl From<i64> for Field<'_> {
    fn from(value: i64) -> Self {
        Self::Varint(value.cast_unsigned())
    }
}

impl From<&str> for Field<'_> {
    fn from(text: &str) -> Self {
        Self::Bytes(text.as_bytes().to_vec().into())
    }
}

impl<'a> From<Message<'a>> for Field<'a> {
    fn from(message: Message<'a>) -> Self {
        Self::Message(message)
    }
}

impl<'a> Message<'a> {
    /// A message with no fields.
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            fields: Vec::new(),
        }
    }

    /// Every occurrence of a field.
    pub fn get(&self, number: u32) -> impl DoubleEndedIterator<Item = &Field<'a>> {
        self.fields
            .iter()
            .filter(move |(other, _)| *other == number)
            .map(|(_, field)| field)
    }

    /// A single integer.
    pub fn int(&self, number: u32) -> Option<i64> {
        self.ints(number).last()
    }

    /// A list of integers, packed or not.
    pub fn ints(&self, number: u32) -> impl Iterator<Item = i64> {
        self.get(number).flat_map(|field| {
            let (single, mut packed) = match field {
                Field::Varint(value) => (Some(*value), &[][..]),
                Field::Bytes(bytes) => (None, &**bytes),
                _ => (None, &[][..]),
            };
            single
                .into_iter()
                .chain(std::iter::from_fn(move || wire::read_varint(&mut packed)))
                .map(u64::cast_signed)
        })
    }

    /// A list of 32-bit floats, packed or not.
    pub fn floats(&self, number: u32) -> impl Iterator<Item = f32> {
        self.byte_strings(number)
            .flat_map(|bytes| bytes.as_chunks().0)
            .map(|bytes| f32::from_le_bytes(*bytes))
    }

    /// A list of byte strings.
    pub fn byte_strings(&self, number: u32) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.get(number).filter_map(|field| match field {
            Field::Bytes(bytes) => Some(&**bytes),
            Field::Fixed(bytes) => Some(*bytes),
            _ => None,
        })
    }

    /// A list of names. [`Model::parse`](crate::Model::parse) refuses names that are not UTF-8.
    pub fn texts(&self, number: u32) -> impl DoubleEndedIterator<Item = &str> {
        self.byte_strings(number)
            .map(|bytes| str::from_utf8(bytes).unwrap_or("\u{fffd}"))
    }

    /// A single name.
    pub fn text(&self, number: u32) -> &str {
        self.texts(number).next_back().unwrap_or_default()
    }

    /// A single message.
    pub fn child(&self, number: u32) -> Option<&Self> {
        self.children(number).next_back()
    }

    /// A list of messages.
    pub fn children(&self, number: u32) -> impl DoubleEndedIterator<Item = &Self> {
        self.get(number).filter_map(|field| match field {
            Field::Message(message) => Some(message),
            _ => None,
        })
    }

    /// A list of messages, for editing.
    pub fn children_mut(&mut self, number: u32) -> impl Iterator<Item = &mut Self> {
        self.fields
            .iter_mut()
            .filter_map(move |(other, field)| match field {
                Field::Message(message) if *other == number => Some(message),
                _ => None,
            })
    }

    /// Adds an occurrence of a field.
    pub fn push(&mut self, number: u32, field: impl Into<Field<'a>>) {
        self.fields.push((number, field.into()));
    }

    /// [`push`](Self::push), for building a message.
    #[must_use]
    pub fn with(mut self, number: u32, field: impl Into<Field<'a>>) -> Self {
        self.push(number, field);
        self
    }

    /// Replaces every occurrence of a field with one.
    pub fn set(&mut self, number: u32, field: impl Into<Field<'a>>) {
        self.remove(number);
        self.push(number, field);
    }

    /// Takes out every occurrence of a field.
    pub fn remove(&mut self, number: u32) -> Vec<Field<'a>> {
        self.fields
            .extract_if(.., |(other, _)| *other == number)
            .map(|(_, field)| field)
            .collect()
    }

    /// Takes out a list of messages.
    pub fn take_children(&mut self, number: u32) -> Vec<Self> {
        let messages = self
            .remove(number)
            .into_iter()
            .filter_map(|field| match field {
                Field::Message(message) => Some(message),
                _ => None,
            });
        messages.collect()
    }

    /// Every message of a kind in this one, at any depth.
    pub fn all(&self, kind: Kind) -> Vec<&Self> {
        let (mut found, mut pending) = (Vec::new(), vec![self]);
        while let Some(message) = pending.pop() {
            found.extend((message.kind == kind).then_some(message));
            pending.extend(
                message
                    .fields
                    .iter()
                    .rev()
                    .filter_map(|(_, field)| match field {
                        Field::Message(inner) => Some(inner),
                        _ => None,
                    }),
            );
        }
        found
    }

    /// Edits every message of a kind in this one, inner ones first.
    pub fn edit(
        &mut self,
        kind: Kind,
        edit: &mut impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        for (_, field) in &mut self.fields {
            if let Field::Message(inner) = field {
                inner.edit(kind, edit)?;
            }
        }
        if self.kind == kind {
            edit(self)
        } else {
            Ok(())
        }
    }

    /// The message as protobuf.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(wire::encoded_len(self));
        wire::encode(self, &mut bytes);
        bytes
    }
}
