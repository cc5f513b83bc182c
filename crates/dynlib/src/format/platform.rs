//! What a library is built for.

use std::env::consts;
use std::fmt;

/// A file format of shared libraries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Linux and most other Unix systems.
    Elf,
    /// macOS.
    MachO,
    /// Windows.
    Pe,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Elf => "ELF",
            Self::MachO => "Mach-O",
            Self::Pe => "PE",
        })
    }
}

/// The operating system, processor and word size of a library or of this process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Platform {
    /// The file format.
    pub format: Format,
    /// Such as `Linux`, `macOS` or `Windows`.
    pub os: &'static str,
    /// Such as `x86-64`, `aarch64` or `i386`; `unknown` for a rare one.
    pub architecture: &'static str,
    /// The width of a pointer: 32 or 64.
    pub bits: u8,
    /// The byte order.
    pub big_endian: bool,
}

pub(super) const UNKNOWN: &str = "unknown";

impl Platform {
    /// The platform of this process.
    pub fn host() -> Self {
        let (format, os) = match consts::OS {
            "windows" => (Format::Pe, "Windows"),
            _ if cfg!(target_vendor = "apple") => (Format::MachO, "macOS"),
            "linux" | "android" => (Format::Elf, "Linux"),
            "freebsd" => (Format::Elf, "FreeBSD"),
            "netbsd" => (Format::Elf, "NetBSD"),
            "openbsd" => (Format::Elf, "OpenBSD"),
            "solaris" | "illumos" => (Format::Elf, "Solaris"),
            other => (Format::Elf, other),
        };
        let architecture = match consts::ARCH {
            "x86_64" => "x86-64",
            "x86" => "i386",
            "riscv32" | "riscv64" => "riscv",
            "loongarch64" => "loongarch",
            "mips" | "mips64" => "mips",
            known @ ("aarch64" | "arm" | "powerpc" | "powerpc64" | "s390x" | "sparc64") => known,
            _ => UNKNOWN,
        };
        Self {
            format,
            os,
            architecture,
            bits: usize::BITS as u8,
            big_endian: cfg!(target_endian = "big"),
        }
    }

    /// Whether the processor suits a process. The loader's search passes over files for which it
    /// does not.
    pub(crate) fn has_processor_of(self, process: Self) -> bool {
        (self.architecture == process.architecture || process.architecture == UNKNOWN)
            && (self.bits, self.big_endian) == (process.bits, process.big_endian)
    }

    pub(crate) fn suits(self, process: Self) -> bool {
        self.has_processor_of(process) && (self.format, self.os) == (process.format, process.os)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let architecture = if self.architecture == UNKNOWN {
            "an unknown processor"
        } else {
            self.architecture
        };
        let order = if self.big_endian { " big-endian" } else { "" };
        write!(
            f,
            "{} on {architecture} ({}-bit{order} {})",
            self.os, self.bits, self.format
        )
    }
}
