//! The CPU as a device. Its memory is the host's, so it only has to describe itself.

use opdock_plugin::Settings;
use opdock_plugin::device::{DeviceInfo, Driver, Unavailable};

pub(crate) struct Cpu;

impl Driver for Cpu {
    const KIND: &'static str = "cpu";
    type Device = ();

    fn start(_: &Settings) -> Result<(Self, Vec<DeviceInfo>), Unavailable> {
        let name = fact("/proc/cpuinfo", "model name").unwrap_or_else(|| "CPU".to_owned());
        let mut info = DeviceInfo::new(name).with_architecture(std::env::consts::ARCH);
        let total = fact("/proc/meminfo", "MemTotal");
        if let Some(kib) = total.and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok()) {
            info = info.with_memory(kib.saturating_mul(1024));
        }
        Ok((Self, vec![info]))
    }

    fn open(&'static self, _: u32) -> Result<(), Unavailable> {
        Ok(())
    }
}

/// The value of the first `key: value` line of a file that Linux has.
fn fact(file: &str, key: &str) -> Option<String> {
    use std::io::BufRead;

    if !cfg!(target_os = "linux") {
        return None;
    }
    let lines = std::io::BufReader::new(std::fs::File::open(file).ok()?).lines();
    lines.map_while(Result::ok).find_map(|line| {
        let (name, value) = line.split_once(':')?;
        (name.trim() == key).then(|| value.trim().to_owned())
    })
}
