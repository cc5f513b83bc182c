//! The platforms for which there is no shim.

use crate::{Error, Library, Ops, Options};

pub(crate) fn load(library: &Library, _: &Options) -> Result<Ops, Error> {
    Err(Error::Unsupported {
        path: library.path().to_owned(),
    })
}
