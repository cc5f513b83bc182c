use std::fmt;

use opdock_tensor::DeviceId;

use crate::{Error, Failure, Program, RegisteredBackend};

/// A key that stands for all that is compiled into a graph: a BLAKE3 hash, printed in hexadecimal.
///
/// Start from the program, then add the backend and device, and anything else that the graph
/// depends on. The value may change between releases of this crate.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    /// Covers the format, bytes, weights, files, options and outputs. It reads every byte of them.
    ///
    /// # Errors
    ///
    /// An error of [`Program::check`], or a file that is attached by path cannot be read.
    pub fn of(program: &Program<'_>) -> Result<Self, Error> {
        program.check()?;
        let mut hash = Fields::default();
        hash.add(program.format()).add(program.bytes());
        for (name, weight) in program.weights() {
            let bytes = weight.as_bytes().map_err(|cause| Error::BadWeight {
                name: name.to_owned(),
                cause,
            })?;
            let shape = format!("{:?}", weight.shape());
            hash.add("weight")
                .add(name)
                .add(weight.dtype().name())
                .add(shape)
                .add(bytes);
        }
        for (name, content) in program.files() {
            hash.add("file").add(name).add(content);
        }
        for (name, path) in program.paths() {
            let mut content = blake3::Hasher::new();
            let read = std::fs::File::open(path).and_then(|file| {
                // A graph may map this very file, so it cannot stand in for one made from a copy.
                let about = format!("{path:?} {:?}", file.metadata()?.modified().ok());
                content.update(about.as_bytes()).update_reader(file)
            });
            read.map_err(|cause| Error::BadFile {
                name: name.to_owned(),
                reason: cause.to_string(),
            })?;
            hash.add("path")
                .add(name)
                .add(content.finalize().as_bytes());
        }
        for (key, value) in program.options() {
            hash.add("option").add(key).add(value);
        }
        for name in program.outputs() {
            hash.add("output").add(name);
        }
        Ok(hash.finish())
    }

    /// Also covers the backend's name, owner and version, and the device.
    ///
    /// # Errors
    ///
    /// An error of [`RegisteredBackend::probe`].
    pub fn on(self, backend: &RegisteredBackend, device: DeviceId) -> Result<Self, Failure> {
        let version = &backend.probe()?.version;
        Ok(self
            .and(backend.name())
            .and(backend.owner())
            .and(version)
            .and(device.to_string()))
    }

    /// A fingerprint of this one and of `more`.
    #[must_use]
    pub fn and(self, more: impl AsRef<[u8]>) -> Self {
        Fields::default().add(self.0).add(more).finish()
    }
}

/// Hashes each field after its length, so that no two lists of fields run together.
#[derive(Default)]
struct Fields(blake3::Hasher);

impl Fields {
    fn add(&mut self, field: impl AsRef<[u8]>) -> &mut Self {
        let field = field.as_ref();
        self.0.update(&(field.len() as u64).to_le_bytes());
        // Hashed on its own, a long field starts on a chunk boundary, where BLAKE3 is fastest.
        if field.len() > 1024 {
            self.0.update(blake3::hash(field).as_bytes());
        } else {
            self.0.update(field);
        }
        self
    }

    fn finish(&self) -> Fingerprint {
        Fingerprint(self.0.finalize().into())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}
