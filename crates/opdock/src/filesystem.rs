//! The runtime's filesystems.

use opdock_fs::FileSystems;

use crate::Runtime;

impl Runtime {
    /// Local files, and the URI schemes of the plugins. The first use of a scheme loads its plugin.
    ///
    /// Models are read through these. A Rust filesystem can be registered beside the plugins'.
    pub fn filesystems(&self) -> &FileSystems {
        &self.filesystems
    }
}
