//! Names for devices.

use std::fmt;
use std::str::FromStr;

use opdock_abi::{
    DLDevice, OPDOCK_DL_CPU, OPDOCK_DL_CUDA, OPDOCK_DL_EXT_DEV, OPDOCK_DL_OPENCL, OPDOCK_DL_ROCM,
};

use crate::Error;

/// A kind of device, such as `cuda`. It is only a name, so plugins can add kinds.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceKind([u8; DeviceKind::MAX_LEN]);

/// DLPack's device types. Pinned host memory is CPU memory, and managed memory is CUDA's.
const DLPACK_KINDS: &[(DeviceKind, i32)] = &[
    (DeviceKind::CPU, OPDOCK_DL_CPU),
    (DeviceKind::CUDA, OPDOCK_DL_CUDA),
    (DeviceKind::HIP, OPDOCK_DL_ROCM),
    (DeviceKind::OPENCL, OPDOCK_DL_OPENCL),
    (DeviceKind::named("vulkan"), 7),
    (DeviceKind::named("metal"), 8),
    (DeviceKind::named("oneapi"), 14),
    (DeviceKind::named("webgpu"), 15),
    (DeviceKind::CPU, 3),
    (DeviceKind::CPU, 11),
    (DeviceKind::CUDA, 13),
];

impl DeviceKind {
    /// The longest name, in bytes. A later version may raise it.
    pub const MAX_LEN: usize = 16;
    /// The host's processor and memory.
    pub const CPU: Self = Self::named("cpu");
    /// NVIDIA GPUs.
    pub const CUDA: Self = Self::named("cuda");
    /// AMD GPUs.
    pub const HIP: Self = Self::named("hip");
    /// OpenCL devices.
    pub const OPENCL: Self = Self::named("opencl");

    /// The kind with this name, for constants. Parse a name that comes from outside.
    ///
    /// # Panics
    ///
    /// If the name is not a letter followed by letters, digits or `_`, or is too long.
    pub const fn named(name: &str) -> Self {
        Self::checked(name).expect("not a valid name for a kind of device")
    }

    const fn checked(name: &str) -> Option<Self> {
        let name = name.as_bytes();
        if name.is_empty() || name.len() > Self::MAX_LEN || !name[0].is_ascii_alphabetic() {
            return None;
        }
        let mut bytes = [0; Self::MAX_LEN];
        let mut at = 0;
        while at < name.len() {
            if !name[at].is_ascii_alphanumeric() && name[at] != b'_' {
                return None;
            }
            bytes[at] = name[at].to_ascii_lowercase();
            at += 1;
        }
        Some(Self(bytes))
    }

    /// The name, in lower case.
    pub fn name(&self) -> &str {
        let len = self
            .0
            .iter()
            .position(|&byte| byte == 0)
            .unwrap_or(Self::MAX_LEN);
        str::from_utf8(&self.0[..len]).expect("names are ASCII")
    }

    /// Whether a tensor's data pointer is known to be an address, and not an opaque handle.
    #[inline]
    pub(crate) fn has_addresses(self) -> bool {
        self == Self::CPU || self == Self::CUDA || self == Self::HIP
    }

    #[inline]
    fn dlpack_code(self) -> i32 {
        DLPACK_KINDS
            .iter()
            .find(|(kind, _)| *kind == self)
            .map_or(OPDOCK_DL_EXT_DEV, |&(_, code)| code)
    }
}

impl FromStr for DeviceKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::checked(name).ok_or_else(|| Error::BadDevice {
            text: name.to_owned(),
        })
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One device: a kind and an ordinal. It parses from `KIND` or `KIND:N`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId {
    kind: DeviceKind,
    ordinal: u32,
}

impl DeviceId {
    /// The CPU.
    pub const CPU: Self = Self::new(DeviceKind::CPU, 0);

    /// Device number `ordinal` of a kind.
    #[inline]
    pub const fn new(kind: DeviceKind, ordinal: u32) -> Self {
        Self { kind, ordinal }
    }

    /// The kind.
    #[inline]
    pub const fn kind(self) -> DeviceKind {
        self.kind
    }

    /// The position among devices of its kind.
    #[inline]
    pub const fn ordinal(self) -> u32 {
        self.ordinal
    }

    /// DLPack's description. Kinds that it has no code for become its extension device.
    #[inline]
    pub fn to_dlpack(self) -> DLDevice {
        DLDevice {
            device_type: self.kind.dlpack_code(),
            device_id: self.ordinal.cast_signed(),
        }
    }

    /// The device that DLPack describes this way. `extension` names its extension device.
    pub fn from_dlpack(device: DLDevice, extension: Option<DeviceKind>) -> Option<Self> {
        let known = DLPACK_KINDS
            .iter()
            .find(|&&(_, code)| code == device.device_type);
        let extension = extension.filter(|kind| kind.dlpack_code() == device.device_type);
        match known.map(|&(kind, _)| kind).or(extension)? {
            DeviceKind::CPU => Some(Self::CPU),
            kind => Some(Self::new(kind, device.device_id.try_into().ok()?)),
        }
    }
}

impl From<DeviceKind> for DeviceId {
    /// The first device of that kind.
    fn from(kind: DeviceKind) -> Self {
        Self::new(kind, 0)
    }
}

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        // TensorFlow writes `/device:CPU:0`.
        let bare = text
            .trim()
            .trim_start_matches("/device:")
            .trim_start_matches('/');
        let (kind, ordinal) = bare.split_once(':').unwrap_or((bare, "0"));
        let digits = ordinal.bytes().all(|byte| byte.is_ascii_digit());
        match (DeviceKind::checked(kind), ordinal.parse()) {
            (Some(kind), Ok(ordinal)) if digits => Ok(Self::new(kind, ordinal)),
            _ => Err(Error::BadDevice {
                text: text.to_owned(),
            }),
        }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::CPU {
            return self.kind.fmt(f);
        }
        f.pad(&format!("{}:{}", self.kind, self.ordinal))
    }
}

impl fmt::Debug for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
