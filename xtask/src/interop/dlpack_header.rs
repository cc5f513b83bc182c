//! `opdock.h` beside DLPack's own header.

use super::Group;

pub(super) const DLPACK_HEADER: Group = Group {
    name: "dlpack-header",
    tests: &["interop_header"],
    install: |setup| {
        let prefix = setup.conda("dlpack", &["--no-deps", "dlpack=1.3"])?;
        setup.set("OPDOCK_TEST_DLPACK_INCLUDE", prefix.join("include"));
        Ok(())
    },
};
