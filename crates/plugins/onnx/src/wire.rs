//! Protobuf's encoding.

use std::borrow::Cow;

use crate::schema::Kind;
use crate::{Field, Message};

/// As in protobuf's own parsers. It also bounds every recursion over a message.
const MAX_DEPTH: usize = 100;

/// Why bytes are not a message. Offsets count from the start of the whole input.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The input stops inside a field, which would end at this offset.
    Truncated {
        needed: u64,
    },
    Malformed {
        offset: usize,
        what: &'static str,
    },
}

pub(crate) fn decode(kind: Kind, bytes: &[u8]) -> Result<Message<'_>, Fault> {
    Reader {
        bytes,
        at: 0,
        depth: 0,
    }
    .message(kind)
}

struct Reader<'a> {
    /// From the start of the input to the end of the current message.
    bytes: &'a [u8],
    at: usize,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn message(mut self, kind: Kind) -> Result<Message<'a>, Fault> {
        let mut message = Message::new(kind);
        while self.at < self.bytes.len() {
            let offset = self.at;
            let malformed = |what| Fault::Malformed { offset, what };
            let tag = self.varint()?;
            let number = u32::try_from(tag).map_or(0, |tag| tag >> 3);
            let field = match (tag & 7, kind.of_field(number)) {
                _ if number == 0 => return Err(malformed("a field has no valid number")),
                (0, None) => Field::Varint(self.varint()?),
                (1, None) => Field::Fixed(self.take(8)?),
                (5, None) => Field::Fixed(self.take(4)?),
                (2, None) => Field::Bytes(Cow::Borrowed(self.sized()?)),
                (2, Some(_)) if self.depth == MAX_DEPTH => {
                    return Err(malformed("messages nest over 100 deep"));
                }
                (2, Some(kind)) => {
                    let length = self.sized()?.len();
                    let inner = Self {
                        bytes: &self.bytes[..self.at],
                        at: self.at - length,
                        depth: self.depth + 1,
                    };
                    Field::Message(inner.message(kind)?)
                }
                _ => return Err(malformed("a field has the wrong encoding")),
            };
            message.push(number, field);
        }
        Ok(message)
    }

    fn varint(&mut self) -> Result<u64, Fault> {
        let mut rest = &self.bytes[self.at..];
        match read_varint(&mut rest) {
            Some(value) => {
                self.at = self.bytes.len() - rest.len();
                Ok(value)
            }
            None if rest.len() < 10 => Err(self.overrun(rest.len() as u64 + 1)),
            None => Err(Fault::Malformed {
                offset: self.at,
                what: "a number is too long",
            }),
        }
    }

    fn sized(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.varint()?;
        self.take(length)
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8], Fault> {
        let taken = usize::try_from(length)
            .ok()
            .and_then(|length| self.bytes[self.at..].get(..length));
        let taken = taken.ok_or_else(|| self.overrun(length))?;
        self.at += taken.len();
        Ok(taken)
    }

    fn overrun(&self, length: u64) -> Fault {
        match self.depth {
            0 => Fault::Truncated {
                needed: length.saturating_add(self.at as u64),
            },
            _ => Fault::Malformed {
                offset: self.at,
                what: "a field runs past the end of its message",
            },
        }
    }
}

/// Reads a number from the front of `bytes`, and leaves them as they were if there is none.
pub(crate) fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let (digits, rest) = bytes.split_at(length);
    *bytes = rest;
    Some(
        digits
            .iter()
            .rev()
            .fold(0, |value, digit| value << 7 | u64::from(digit & 0x7f)),
    )
}

pub(crate) fn encode(message: &Message<'_>, out: &mut Vec<u8>) {
    for (number, field) in &message.fields {
        let tag = u64::from(*number) << 3;
        match field {
            Field::Varint(value) => write_varints([tag, *value], out),
            Field::Fixed(bytes) => {
                write_varints([tag | if bytes.len() == 8 { 1 } else { 5 }], out);
                out.extend_from_slice(bytes);
            }
            Field::Bytes(bytes) => {
                write_varints([tag | 2, bytes.len() as u64], out);
                out.extend_from_slice(bytes);
            }
            Field::Message(inner) => {
                write_varints([tag | 2, encoded_len(inner) as u64], out);
                encode(inner, out);
            }
        }
    }
}

pub(crate) fn encoded_len(message: &Message<'_>) -> usize {
    let varint = |value: u64| (value | 1).ilog2() as usize / 7 + 1;
    let sized = |length: usize| varint(length as u64) + length;
    let field_len = |(number, field): &(u32, Field<'_>)| {
        varint(u64::from(*number) << 3)
            + match field {
                Field::Varint(value) => varint(*value),
                Field::Fixed(bytes) => bytes.len(),
                Field::Bytes(bytes) => sized(bytes.len()),
                Field::Message(inner) => sized(encoded_len(inner)),
            }
    };
    message.fields.iter().map(field_len).sum()
}

fn write_varints<const N: usize>(values: [u64; N], out: &mut Vec<u8>) {
    for mut value in values {
        while value >= 0x80 {
            out.push(value as u8 | 0x80);
            value >>= 7;
        }
        out.push(value as u8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{attribute, graph, node};

    #[test]
    fn fields_that_we_do_not_know_are_written_back_unchanged() {
        // A negative integer, a graph with a field of each fixed width, and field 1000.
        let bytes = b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x3a\x10\xf5\x07abcd\xf9\x07abcdefgh\xc2\x3e\x02hi";
        let model = decode(Kind::Model, bytes).unwrap();
        assert_eq!((model.int(1), model.text(1000)), (Some(-1), "hi"));
        assert_eq!(
            (model.encode().as_slice(), encoded_len(&model)),
            (&bytes[..], bytes.len())
        );
    }

    #[test]
    fn subgraphs_may_not_nest_without_limit() {
        let wrap = |inner, _| {
            let held = Message::new(Kind::Attribute).with(attribute::G, inner);
            Message::new(Kind::Graph).with(
                graph::NODE,
                Message::new(Kind::Node).with(node::ATTRIBUTE, held),
            )
        };
        let nested = |levels| (0..levels).fold(Message::new(Kind::Graph), wrap).encode();
        assert!(decode(Kind::Graph, &nested(33)).is_ok());
        assert!(matches!(
            decode(Kind::Graph, &nested(34)),
            Err(Fault::Malformed { .. })
        ));
    }
}
