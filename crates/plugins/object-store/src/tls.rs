//! Whom to trust.

use std::sync::Arc;

use opdock_plugin::Result;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::config::Config;

/// Trusts the system's certificates and those of `AWS_CA_BUNDLE`.
///
/// reqwest's own setup would need a crypto provider to be installed for the whole process, which is
/// the host's choice, and would refuse plain HTTP too on a system with no certificates.
pub(crate) fn client_config(config: &Config) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = config.get("aws_ca_bundle") {
        let unusable = |why: &dyn std::fmt::Display| {
            config.invalid(
                "aws_ca_bundle",
                &format!("a file of PEM certificates, but {path} is not: {why}"),
            )
        };
        let bundle =
            CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        if roots
            .add_parsable_certificates(bundle.map_err(|error| unusable(&error))?)
            .0
            == 0
        {
            return Err(unusable(&"it holds none"));
        }
    }
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but aws-lc is slow to build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
