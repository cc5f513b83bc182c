//! Checks of memory, streams and events.

use anyhow::{Result, bail, ensure};
use opdock::device::{Buffer, Device, Error, Stream};

type Check = fn(&Device) -> Result<String>;

pub const CHECKS: [(&str, Check); 4] = [
    ("round trips", round_trips),
    ("copies", copies),
    ("streams and events", streams_and_events),
    ("out of memory", out_of_memory),
];

const SIZES: [usize; 6] = [0, 1, 3, 4096, 65_537, (4 << 20) + 1];

/// Bytes with no short period, so that a shifted copy shows.
pub fn pattern(size: usize) -> Vec<u8> {
    let byte = |index: u32| (index.wrapping_add(1).wrapping_mul(0x9E37_79B1) >> 24) as u8;
    (0..size as u32).map(byte).collect()
}

fn filled(device: &Device, stream: &Stream, bytes: &[u8]) -> Result<Buffer> {
    let mut buffer = device.allocate(bytes.len())?;
    stream.write(&mut buffer, 0, bytes)?;
    Ok(buffer)
}

fn expect(stream: &Stream, buffer: &Buffer, offset: usize, expected: &[u8]) -> Result<()> {
    let mut found = vec![0; expected.len()];
    stream.read(&mut found, buffer, offset)?;
    match found.iter().zip(expected).position(|(a, b)| a != b) {
        Some(index) => bail!(
            "byte {} of {} came back wrong",
            offset + index,
            buffer.len()
        ),
        None => Ok(()),
    }
}

fn round_trips(device: &Device) -> Result<String> {
    let stream = device.default_stream()?;
    for size in SIZES {
        let mut bytes = pattern(size);
        let mut buffer = filled(device, &stream, &bytes)?;
        expect(&stream, &buffer, 0, &bytes)?;
        bytes[size / 2..].reverse();
        stream.write(&mut buffer, size / 2, &bytes[size / 2..])?;
        expect(&stream, &buffer, size / 3, &bytes[size / 3..])?;
    }
    Ok(format!("{} sizes, whole and from an offset", SIZES.len()))
}

fn copies(device: &Device) -> Result<String> {
    let stream = device.default_stream()?;
    for size in SIZES {
        let (bytes, mut expected) = (pattern(size), vec![0; size + 2]);
        let source = filled(device, &stream, &bytes)?;
        let mut target = filled(device, &stream, &expected)?;
        let part = &bytes[size / 2..];
        stream.copy(&mut target, 1, &source, size / 2, part.len())?;
        // This is done while the copy may still be queued.
        drop(source);
        expected[1..][..part.len()].copy_from_slice(part);
        expect(&stream, &target, 0, &expected)?;
    }
    Ok(format!("{} sizes within the device", SIZES.len()))
}

fn streams_and_events(device: &Device) -> Result<String> {
    let (first, second) = (device.create_stream()?, device.create_stream()?);
    let bytes = pattern(4 << 20);
    let source = filled(device, &first, &bytes)?;
    let (mut middle, mut last) = (device.allocate(bytes.len())?, device.allocate(bytes.len())?);
    first.copy(&mut middle, 0, &source, 0, bytes.len())?;
    let event = first.record()?;
    second.wait_for(&event)?;
    second.copy(&mut last, 0, &middle, 0, bytes.len())?;
    expect(&second, &last, 0, &bytes)?;
    event.synchronize()?;
    ensure!(event.is_done()?, "an event that was waited for is not done");
    device.synchronize()?;
    Ok("one stream waited for another".to_owned())
}

fn out_of_memory(device: &Device) -> Result<String> {
    match device.allocate(1 << 60) {
        Err(Error::OutOfMemory { .. }) => device.allocate(1).map(drop)?,
        Err(other) => bail!("1 EiB was refused, but not for lack of memory: {other}"),
        Ok(_) => bail!("1 EiB was allocated"),
    }
    Ok("1 EiB was refused, and the device still works".to_owned())
}
