//! The `object-store` plugin against a real S3 server and Python's `http.server`.

use super::Group;
use super::python_peers::{minilm, python};

pub(super) const S3: Group = Group {
    name: "s3",
    tests: &["interop_s3"],
    install: |setup| {
        let prefix = setup.conda("seaweedfs", &["seaweedfs=4.18", "openssl=3"])?;
        setup.set("OPDOCK_TEST_WEED", prefix.join("bin/weed"));
        setup.set("OPDOCK_TEST_OPENSSL", prefix.join("bin/openssl"));
        python(setup)?;
        minilm(setup)
    },
};
