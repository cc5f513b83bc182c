//! The adapter for opdock's own plugins.

use std::path::Path;

use opdock_host::{Build, Offer, Origin, Plugin, State};
use opdock_schema::MAX_MANIFEST_BYTES;

use super::{Batches, Code, Library, LibraryKind};
use crate::catalog::{AddError, AddOptions, Catalog};

pub(crate) const KIND: LibraryKind = LibraryKind {
    name: "plugin",
    phrase: "opdock plugin",
    extends: None,
    recognises: |file| {
        matches!(
            file.section(".opdock", MAX_MANIFEST_BYTES as u64),
            Ok(Some(_))
        )
    },
    read,
};

/// # Safety
///
/// The caller must trust the file.
unsafe fn read(path: &Path, options: &AddOptions) -> Result<Box<dyn Library>, AddError> {
    // SAFETY: the caller trusts the file.
    let build = unsafe { Build::read(path, options.settings.clone()) }?;
    Ok(Box::new(Builds(vec![build])))
}

/// One or more builds of one plugin.
pub(crate) struct Builds(pub(crate) Vec<Build>);

impl Library for Builds {
    fn kind(&self) -> LibraryKind {
        KIND
    }

    fn identity(&self) -> &str {
        self.0[0].identity()
    }

    fn origins(&self) -> Vec<Origin> {
        self.0.iter().map(|build| build.origin().clone()).collect()
    }

    fn open(
        &self,
        catalog: &Catalog,
        replaced: Option<&Code>,
    ) -> Result<(Code, Batches), AddError> {
        // A file that overrides itself keeps its plugin, whose `init` may have run already.
        let has_file = |old: &&Plugin| !matches!(old.offer(self.0[0].clone()), Offer::Shadowed(_));
        let kept = replaced.and_then(Code::plugin).filter(has_file).cloned();
        let plugin = kept.unwrap_or_else(|| Plugin::new(self.0[0].clone()));
        for build in &self.0[1..] {
            plugin.offer(build.clone());
        }
        if let State::Failed(error) = plugin.state()
            && self.0.iter().all(|build| build.check_cpu().is_err())
        {
            return Err(error.into());
        }
        let batches = Batches {
            ops: Some(plugin.kernels()),
            drivers: Some(plugin.drivers()),
            backends: Some(plugin.backends(&catalog.registries.ops)),
            filesystems: Some(plugin.filesystems()),
            ..Batches::default()
        };
        Ok((Code::Plugin(plugin), batches))
    }

    fn join(&self, module: &Code) -> Vec<(Origin, Origin)> {
        let shadowed = |build: &Build| match module.plugin()?.offer(build.clone()) {
            Offer::Shadowed(by) => Some((build.origin().clone(), by)),
            _ => None,
        };
        self.0.iter().filter_map(shadowed).collect()
    }
}
