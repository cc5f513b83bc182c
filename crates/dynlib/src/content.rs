//! Recognises what a file is when it is not a shared library.

/// What a file turned out to be, in place of a shared library.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message is its documentation")]
pub enum Content {
    #[error("empty (0 bytes)")]
    Empty,
    #[error("a run of zero bytes")]
    Zeros,
    #[error("a directory")]
    Directory,
    #[error("a named pipe (FIFO)")]
    Pipe,
    #[error("a socket")]
    Socket,
    #[error("a device")]
    Device,
    #[error("a Git LFS pointer")]
    GitLfsPointer,
    #[error("a git-annex pointer")]
    GitAnnexPointer,
    #[error("a symbolic link to {target} that was saved as a text file")]
    #[non_exhaustive]
    LinkAsText { target: String },
    #[error("an HTML web page")]
    WebPage,
    #[error("text in {format} format that begins \"{start}\"")]
    #[non_exhaustive]
    ServerReply { format: &'static str, start: String },
    #[error("a linker script")]
    #[non_exhaustive]
    LinkerScript { libraries: Vec<String> },
    #[error("{what}")]
    #[non_exhaustive]
    LinkerInput { what: &'static str },
    #[error("a script for {interpreter}")]
    #[non_exhaustive]
    Script { interpreter: String },
    #[error("a text file that begins \"{start}\"")]
    #[non_exhaustive]
    Text { start: String },
    #[error("a static library (an ar archive)")]
    StaticLibrary,
    #[error("a relocatable object file that has not been linked")]
    Object,
    #[error("an executable program")]
    Executable,
    #[error("a core dump")]
    CoreDump,
    #[error("a file of separate debug information")]
    DebugInfo,
    #[error("{what}")]
    #[non_exhaustive]
    Packed { what: &'static str },
    #[error("{what}")]
    #[non_exhaustive]
    GpuCode { what: &'static str },
    #[error("{what}")]
    #[non_exhaustive]
    Other { what: &'static str },
    #[error("a file of unknown type that begins with the bytes {start:02x?}")]
    #[non_exhaustive]
    Unknown { start: Vec<u8> },
}

const SIGNATURES: &[(&[u8], Content)] = &[
    (b"version https://git-lfs.", Content::GitLfsPointer),
    (b"/annex/objects/", Content::GitAnnexPointer),
    (
        b"!<arch>\ndebian-binary",
        Content::Packed {
            what: "a Debian package",
        },
    ),
    (b"!<arch>\n", Content::StaticLibrary),
    (b"!<thin>\n", Content::StaticLibrary),
    (
        b"PK\x03\x04",
        Content::Packed {
            what: "a zip archive (such as a Python wheel)",
        },
    ),
    (
        b"PK\x05\x06",
        Content::Packed {
            what: "an empty zip archive",
        },
    ),
    (
        b"\x1f\x8b",
        Content::Packed {
            what: "gzip-compressed data",
        },
    ),
    (
        b"\xfd7zXZ\0",
        Content::Packed {
            what: "xz-compressed data",
        },
    ),
    (
        b"\x28\xb5\x2f\xfd",
        Content::Packed {
            what: "zstd-compressed data",
        },
    ),
    (
        b"\x04\x22\x4d\x18",
        Content::Packed {
            what: "lz4-compressed data",
        },
    ),
    (
        b"BZh",
        Content::Packed {
            what: "bzip2-compressed data",
        },
    ),
    (
        b"7z\xbc\xaf\x27\x1c",
        Content::Packed {
            what: "a 7-Zip archive",
        },
    ),
    (
        b"Rar!\x1a\x07",
        Content::Packed {
            what: "a RAR archive",
        },
    ),
    (
        b"\xed\xab\xee\xdb",
        Content::Packed {
            what: "an RPM package",
        },
    ),
    (
        b"f0VMR",
        Content::Packed {
            what: "a base64-encoded ELF file",
        },
    ),
    (
        b"\x50\xed\x55\xba",
        Content::GpuCode {
            what: "a CUDA fat binary",
        },
    ),
    (
        b"__CLANG_OFFLOAD_BUNDLE__",
        Content::GpuCode {
            what: "a HIP offload bundle",
        },
    ),
    (
        b"\x03\x02\x23\x07",
        Content::GpuCode {
            what: "a SPIR-V module",
        },
    ),
    (
        b"BC\xc0\xde",
        Content::LinkerInput {
            what: "LLVM bitcode that has not been linked",
        },
    ),
    (
        b"--- !tapi-tbd",
        Content::LinkerInput {
            what: "a macOS text stub (.tbd)",
        },
    ),
    (
        b"\x64\x86",
        Content::LinkerInput {
            what: "a Windows object file that has not been linked",
        },
    ),
    (
        b"\0asm",
        Content::Other {
            what: "a WebAssembly module",
        },
    ),
    (
        b"\0\x05\x16\x07",
        Content::Other {
            what: "macOS metadata (an AppleDouble file)",
        },
    ),
    (
        b"\xca\xfe\xba\xbe",
        Content::Other {
            what: "a Java class file",
        },
    ),
    (b"Microsoft C/C++ MSF", Content::DebugInfo),
    (
        b"GGUF",
        Content::Other {
            what: "a GGUF model",
        },
    ),
    (
        b"\x93NUMPY",
        Content::Other {
            what: "a NumPy array",
        },
    ),
    (
        b"%PDF-",
        Content::Other {
            what: "a PDF document",
        },
    ),
    (
        b"\x89PNG",
        Content::Other {
            what: "a PNG image",
        },
    ),
];

impl Content {
    /// Classifies a file by its first bytes.
    pub(crate) fn sniff(head: &[u8]) -> Self {
        if head.is_empty() {
            return Self::Empty;
        }
        if let Some((_, content)) = SIGNATURES.iter().find(|(magic, _)| head.starts_with(magic)) {
            return content.clone();
        }
        let has = |offset: usize, magic: &[u8]| {
            head.get(offset..)
                .is_some_and(|rest| rest.starts_with(magic))
        };
        if has(257, b"ustar") {
            Self::Packed {
                what: "a tar archive",
            }
        } else if has(4, b"\0\0\0\0{\"") {
            Self::Other {
                what: "a safetensors model",
            }
        } else if head.iter().all(|&byte| byte == 0) {
            Self::Zeros
        } else if let Some(text) = as_text(head) {
            Self::sniff_text(text.trim_start_matches('\u{feff}').trim())
        } else {
            Self::Unknown {
                start: head.iter().copied().take(8).collect(),
            }
        }
    }

    fn sniff_text(text: &str) -> Self {
        let lower = text.to_ascii_lowercase();
        let start = text
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .chars()
            .take(100)
            .collect();
        let markup = text.starts_with('<');
        if markup
            && ["<!doctype html", "<html", "<head", "<body", "<h1"]
                .iter()
                .any(|tag| lower.contains(tag))
        {
            Self::WebPage
        } else if markup {
            Self::ServerReply {
                format: "XML",
                start,
            }
        } else if text.starts_with('{') || text.starts_with("[{") {
            Self::ServerReply {
                format: "JSON",
                start,
            }
        } else if text.starts_with("HTTP/") {
            Self::ServerReply {
                format: "HTTP",
                start,
            }
        } else if let Some(line) = text.strip_prefix("#!") {
            Self::Script {
                interpreter: line.lines().next().unwrap_or_default().trim().to_owned(),
            }
        } else if lower.contains("libtool library file") {
            Self::LinkerInput {
                what: "a libtool description (.la)",
            }
        } else if let Some(libraries) = linker_script_inputs(text) {
            Self::LinkerScript { libraries }
        } else if text.contains(".target sm_") {
            Self::GpuCode {
                what: "CUDA PTX source",
            }
        } else if text.contains(char::is_whitespace) || text.len() > 255 {
            Self::Text { start }
        } else if text.contains("/annex/objects/") {
            Self::GitAnnexPointer
        } else if text.contains(".so") || text.ends_with(".dylib") {
            Self::LinkAsText {
                target: text.to_owned(),
            }
        } else {
            Self::Text { start }
        }
    }

    pub(crate) fn help(&self) -> String {
        match self {
            Self::Empty | Self::Zeros => "download or build it again, and check that the disk is not full",
            Self::Directory => "name the library file inside it; a container mount of a missing file also leaves a directory",
            Self::GitLfsPointer => "install Git LFS and run `git lfs pull` in the repository",
            Self::GitAnnexPointer => "run `git annex get` on it",
            Self::LinkAsText { target } => {
                return format!("load {target}, or check out or unpack again with symbolic links enabled");
            }
            Self::WebPage | Self::ServerReply { .. } => {
                "a download probably saved the server's reply; check the address and any login, and fetch it again with `curl --fail --location`"
            }
            Self::LinkerScript { libraries } if !libraries.is_empty() => {
                return format!("only the linker reads it; load the library that it names: {}", libraries.join(", "));
            }
            Self::LinkerScript { .. } => "only the linker reads it; load the versioned library beside it",
            Self::LinkerInput { .. } => "only the linker reads it; load the shared library that is built from it",
            Self::StaticLibrary | Self::Object | Self::Executable => {
                "build it as a shared library: `cc -shared -fPIC`, or `crate-type = [\"cdylib\"]` in Cargo.toml"
            }
            Self::DebugInfo => "load the library that it was split from",
            Self::Packed { .. } => "unpack it, and load the library inside",
            Self::GpuCode { .. } => "GPU code is loaded by the GPU's driver; load the host library that uses it",
            Self::Pipe | Self::Socket | Self::Device => "put the library in a regular file, and load that",
            Self::Script { .. } | Self::Text { .. } | Self::CoreDump | Self::Other { .. } | Self::Unknown { .. } => {
                "check the path, and download or build the library again"
            }
        }
        .to_owned()
    }
}

/// The bytes as text, if that is what they are. The last character may be cut short.
fn as_text(head: &[u8]) -> Option<String> {
    let text = match head {
        // Windows PowerShell redirects output as UTF-16.
        [0xff, 0xfe, rest @ ..] => {
            let units: Vec<u16> = rest
                .as_chunks()
                .0
                .iter()
                .map(|&pair| u16::from_le_bytes(pair))
                .collect();
            String::from_utf16_lossy(&units)
        }
        _ => String::from_utf8_lossy(head).into_owned(),
    };
    let odd = text
        .chars()
        .filter(|&c| c == '\u{fffd}' || (c.is_control() && !c.is_whitespace()))
        .count();
    (!text.contains('\0') && odd * 8 <= text.len()).then_some(text)
}

/// The shared libraries that a linker script names, if the text is one.
fn linker_script_inputs(text: &str) -> Option<Vec<String>> {
    let has_command = |command| {
        text.match_indices(command).any(|(at, command): (_, &str)| {
            text[at + command.len()..].trim_start().starts_with('(')
        })
    };
    ["GROUP", "INPUT", "OUTPUT_FORMAT"]
        .into_iter()
        .any(has_command)
        .then(|| {
            text.split(|c: char| c.is_whitespace() || "(),".contains(c))
                .filter(|word| word.contains(".so"))
                .take(4)
                .map(str::to_owned)
                .collect()
        })
}
