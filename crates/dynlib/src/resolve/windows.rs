//! The names of DLLs: those that belong to Windows, and the API sets that stand for them.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::format::Binary;

/// Windows takes these from its system folder even if an application has a copy (`KnownDLLs`).
const KNOWN: &str = "advapi32 clbcatq combase comdlg32 coml2 difxapi gdi32 gdiplus imagehlp imm32 \
    kernel32 kernelbase msctf msvcrt normaliz nsi ntdll ole32 oleaut32 psapi rpcrt4 sechost \
    setupapi shcore shell32 shlwapi user32 wldap32 ws2_32";

/// The other DLLs of Windows 10 that applications commonly import.
const SYSTEM: &str = "activeds authz avicap32 avifil32 avrt bcrypt bcryptprimitives bluetoothapis \
    cabinet cfgmgr32 comctl32 credui crypt32 cryptbase cryptnet cryptsp cryptui d2d1 d3d10 d3d10_1 \
    d3d11 d3d12 d3d9 d3dcompiler_47 dbgcore dbgeng dbghelp dcomp ddraw devobj dhcpcsvc dinput8 \
    directml dnsapi dsound dwmapi dwrite dxcore dxgi dxva2 esent evr faultrep fltlib fontsub \
    fwpuclnt glu32 hid httpapi icu icuin icuuc iphlpapi ksuser ktmw32 mf mfplat mfplay mfreadwrite \
    mmdevapi mpr msacm32 mscms mscoree msi msimg32 msvcp_win msvfw32 mswsock ncrypt netapi32 \
    netutils newdev odbc32 oleacc oledlg opengl32 pdh powrprof propsys rasapi32 rstrtmgr secur32 \
    sensapi srvcli sspicli tbs tdh ucrtbase uiautomationcore urlmon userenv usp10 uxtheme version \
    virtdisk webauthn websocket wer wevtapi win32u windowscodecs winhttp wininet winmm winscard \
    winspool wintrust winusb wlanapi wsock32 wtsapi32 xinput1_4 xinput9_1_0 xmllite";

/// The file that an import names: in lower case, with `.dll` if it has no extension.
pub(crate) fn file_name(name: &OsStr) -> OsString {
    let name = name.to_string_lossy().to_lowercase();
    let extension = if name.contains('.') { "" } else { ".dll" };
    (name + extension).into()
}

fn stem(name: &OsStr) -> String {
    let name = name.to_string_lossy().to_lowercase();
    let stem = name.trim_end_matches(".dll").trim_end_matches(".drv");
    stem.to_owned()
}

fn is_in(list: &str, name: &OsStr) -> bool {
    let stem = stem(name);
    list.split_whitespace().any(|known| known == stem)
}

pub(super) fn is_known_dll(name: &OsStr) -> bool {
    is_in(KNOWN, name)
}

pub(crate) fn is_api_set(name: &OsStr) -> bool {
    let stem = stem(name);
    // A set's name ends in a level and two numbers, as in `-l1-2-0`.
    let level = stem.rsplit('-').nth(2).and_then(|it| it.strip_prefix('l'));
    (stem.starts_with("api-") || stem.starts_with("ext-"))
        && level.is_some_and(|it| it.parse::<u8>().is_ok())
}

/// Whether Windows itself provides a DLL of this name.
pub(crate) fn is_system(name: &OsStr) -> bool {
    is_known_dll(name) || is_in(SYSTEM, name) || is_api_set(name)
}

/// A part of Microsoft's C++ runtime, which Windows does not include.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum VisualCxx {
    /// The version in its name, such as 140.
    Release(u32),
    /// Only Visual Studio installs this one.
    Debug,
}

impl VisualCxx {
    pub fn of(name: &OsStr) -> Option<Self> {
        let stem = stem(name);
        if stem == "ucrtbased" {
            return Some(Self::Debug);
        }
        let parts = [
            "vcruntime",
            "msvcp",
            "msvcr",
            "concrt",
            "vcomp",
            "vcamp",
            "vccorlib",
            "mfc",
        ];
        let rest = parts.iter().find_map(|part| stem.strip_prefix(part))?;
        let suffix = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let version = rest[..rest.len() - suffix.len()].parse().ok()?;
        let is_debug = ["d", "ud", "_1d", "_2d"].contains(&suffix) || suffix.starts_with("d_");
        Some(if is_debug {
            Self::Debug
        } else {
            Self::Release(version)
        })
    }
}

/// The table by which Windows 10 and later map the name of an API set to a DLL.
pub(super) struct ApiSets(Vec<u8>);

impl ApiSets {
    pub fn read(system: &Path) -> Option<Self> {
        let schema = Binary::open(&system.join("apisetschema.dll")).ok()?;
        let table = Self(schema.section(".apiset", 16 << 20).ok()??);
        (table.word(0) == Some(6)).then_some(table)
    }

    fn word(&self, at: usize) -> Option<usize> {
        Some(u32::from_le_bytes(*self.0.get(at..)?.first_chunk()?) as usize)
    }

    /// The UTF-16 text whose offset and size are at these places.
    fn text(&self, offset: usize, size: usize) -> Option<String> {
        let bytes = self.0.get(self.word(offset)?..)?.get(..self.word(size)?)?;
        let units = bytes.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it));
        Some(String::from_utf16_lossy(&units.collect::<Vec<_>>()))
    }

    /// The DLL behind a set. The last number of a set's name does not count.
    pub fn host(&self, name: &OsStr) -> Option<String> {
        let stem = stem(name);
        let (set, _) = stem.rsplit_once('-')?;
        let entries = (self.word(16)?..self.0.len()).step_by(24);
        let is_named =
            |&entry: &usize| self.text(entry + 4, entry + 12).is_some_and(|it| it == set);
        let entry = entries.take(self.word(12)?).find(is_named)?;
        let first = self
            .word(entry + 16)
            .filter(|_| self.word(entry + 20) != Some(0))?;
        self.text(first + 12, first + 16)
            .filter(|host| !host.is_empty())
    }
}
