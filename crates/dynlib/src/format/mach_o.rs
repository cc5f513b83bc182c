//! The load commands and symbols of a Mach-O file.

use object::macho::{self, DYLIB_USE_REEXPORT, DYLIB_USE_WEAK_LINK};
use object::read::macho::{LoadCommandVariant, MachHeader, MachOFile};
use object::read::{ImportLibraryFlags, NameOrOrdinal};
use object::{Object, ReadRef};

use super::dynamic::os_string;
use super::linkage::{Budget, Export, Import};
use super::{Defect, Dynamic, Linkage};

pub(super) fn dynamic<'a, H: MachHeader, R: ReadRef<'a>>(
    file: &MachOFile<'a, H, R>,
) -> Result<Dynamic, Defect> {
    let (endian, mut dynamic) = (file.endian(), Dynamic::default());
    for library in file.import_libraries()? {
        let library = library?;
        let ImportLibraryFlags::MachO { cmd, use_flags, .. } = library.flags() else {
            continue;
        };
        let has = |flag: macho::DylibUseFlags| use_flags.is_some_and(|flags| flags.0 & flag.0 != 0);
        dynamic.reexports |= cmd == macho::LC_REEXPORT_DYLIB || has(DYLIB_USE_REEXPORT);
        match cmd == macho::LC_LOAD_WEAK_DYLIB || has(DYLIB_USE_WEAK_LINK) {
            true => dynamic.optional.push(os_string(library.name())),
            false => dynamic.needed.push(os_string(library.name())),
        }
    }
    let mut commands = file.macho_load_commands()?;
    while let Some(command) = commands.next()? {
        let text = |at| command.string(endian, at).map(os_string);
        let mut oldest = |version: macho::Version| {
            dynamic.oldest_macos = Some((version.0 >> 16, version.0 >> 8 & 0xff))
        };
        match command.variant()? {
            LoadCommandVariant::BuildVersion(build, ..) => oldest(build.minos.get(endian)),
            LoadCommandVariant::VersionMin(least) => oldest(least.version.get(endian)),
            LoadCommandVariant::IdDylib(id) => dynamic.soname = Some(text(id.dylib.name)?),
            LoadCommandVariant::Rpath(entry) => dynamic.dyld_paths.push(text(entry.path)?),
            _ => {}
        }
    }
    Ok(dynamic)
}

pub(super) fn linkage<'a>(file: &impl Object<'a>) -> Result<Linkage, Defect> {
    let (mut linkage, mut budget) = (Linkage::default(), Budget::default());
    let mut keep = |name: NameOrOrdinal<&[u8]>| {
        budget.keep(String::from_utf8_lossy(name.into_name().unwrap_or_default()).into_owned())
    };
    for import in file.imports()? {
        let import = import?;
        linkage.imports.push(Import {
            library: keep(NameOrOrdinal::Name(import.library()))?,
            name: keep(import.name())?,
            is_required: !import.is_weak(),
        });
    }
    for export in file.exports()? {
        let (forward, is_alias) = (None, false);
        (linkage.exports).insert(keep(export?.name())?, Export { forward, is_alias });
    }
    Ok(linkage)
}
