//! The little of protobuf that compile options and HLO signatures need.

/// The number and the content of each field, up to the first that is malformed. An integer's content
/// is its encoding, so [`ints`] reads a repeated field whether or not it is packed.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let key = varint(&mut message)?;
        let length = match key & 7 {
            0 => message.iter().position(|byte| byte & 0x80 == 0)? + 1,
            1 => 8,
            2 => varint(&mut message)?.try_into().ok()?,
            5 => 4,
            _ => return None,
        };
        Some((key >> 3, message.split_off(..length)?))
    })
}

pub(crate) fn children(message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    fields(message).filter_map(move |(other, content)| (other == number).then_some(content))
}

pub(crate) fn ints(message: &[u8], number: u64) -> impl Iterator<Item = u64> {
    children(message, number).flat_map(|mut run| std::iter::from_fn(move || varint(&mut run)))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7F) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

pub(crate) fn int(number: u8, mut value: u64) -> Vec<u8> {
    let mut field = vec![number << 3];
    while value >= 0x80 {
        field.push(value as u8 | 0x80);
        value >>= 7;
    }
    field.push(value as u8);
    field
}

pub(crate) fn message(number: u8, fields: &[Vec<u8>]) -> Vec<u8> {
    let content = fields.concat();
    let mut field = int(number, content.len() as u64);
    field[0] |= 2;
    [field, content].concat()
}
