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
    (b"!<arch>\ndebian-binary", packed("a Debian package")),
    (b"!<arch>\n", Content::StaticLibrary),
    (b"!<thin>\n", Content::StaticLibrary),
    (
        b"PK\x03\x04",
        packed("a zip archive (such as a Python wheel)"),
    ),
    (b"PK\x05\x06", packed("an empty zip archive")),
    (b"\x1f\x8b", packed("gzip-compressed data")),
    (b"\xfd7zXZ\0", packed("xz-compressed data")),
    (b"\x28\xb5\x2f\xfd", packed("zstd-compressed data")),
    (b"\x04\x22\x4d\x18", packed("lz4-compressed data")),
    (b"BZh", packed("bzip2-compressed data")),
    (b"7z\xbc\xaf\x27\x1c", packed("a 7-Zip archive")),
    (b"Rar!\x1a\x07", packed("a RAR archive")),
    (b"\xed\xab\xee\xdb", packed("an RPM package")),
    (b"f0VMR", packed("a base64-encoded ELF file")),
    (b"\x50\xed\x55\xba", gpu_code("a CUDA fat binary")),
    (
        b"__CLANG_OFFLOAD_BUNDLE__",
        gpu_code("a HIP offload bundle"),
    ),
    (b"\x03\x02\x23\x07", gpu_code("a SPIR-V module")),
    (
        b"BC\xc0\xde",
        linker_input("LLVM bitcode that has not been linked"),
    ),
    (b"--- !tapi-tbd", linker_input("a macOS text stub (.tbd)")),
    (
        b"\x64\x86",
        linker_input("a Windows object file that has not been linked"),
    ),
    (b"\0asm", other("a WebAssembly module")),
    (
        b"\0\x05\x16\x07",
        other("macOS metadata (an AppleDouble file)"),
    ),
    (b"\xca\xfe\xba\xbe", other("a Java class file")),
    (b"Microsoft C/C++ MSF", Content::DebugInfo),
    (b"GGUF", other("a GGUF model")),
    (b"\x93NUMPY", other("a NumPy array")),
    (b"%PDF-", other("a PDF document")),
    (b"\x89PNG", other("a PNG image")),
];

const fn packed(what: &'static str) -> Content {
    Content::Packed { what }
}

const fn gpu_code(what: &'static str) -> Content {
    Content::GpuCode { what }
}

const fn linker_input(what: &'static str) -> Content {
    Content::LinkerInput { what }
}

const fn other(what: &'static str) -> Content {
    Content::Other { what }
}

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
            packed("a tar archive")
        } else if has(4, b"\0\0\0\0{\"") {
            other("a safetensors model")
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
        let reply = |format| Self::ServerReply {
            format,
            start: String::clone(&start),
        };
        if markup
            && ["<!doctype html", "<html", "<head", "<body", "<h1"]
                .iter()
                .any(|tag| lower.contains(tag))
        {
            Self::WebPage
        } else if markup {
            reply("XML")
        } else if text.starts_with('{') || text.starts_with("[{") {
            reply("JSON")
        } else if text.starts_with("HTTP/") {
            reply("HTTP")
        } else if let Some(line) = text.strip_prefix("#!") {
            Self::Script {
                interpreter: line.lines().next().unwrap_or_default().trim().to_owned(),
            }
        } else if lower.contains("libtool library file") {
            linker_input("a libtool description (.la)")
        } else if let Some(libraries) = linker_script_inputs(text) {
            Self::LinkerScript { libraries }
        } else if text.contains(".target sm_") {
            gpu_code("CUDA PTX source")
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
