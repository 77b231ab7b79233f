//! The authorities that a client trusts.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

const MAX_PEM_BYTES: u64 = 1 << 20;

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// Trusts the certificates in `authorities`, as PEM, besides the system's roots.
pub fn client_config(authorities: Option<&str>) -> Result<ClientConfig, String> {
    let mut trusted = SYSTEM_ROOTS.clone();
    if let Some(pem) = authorities {
        trusted.roots.extend(roots(pem)?.roots);
    }
    let builder = ClientConfig::builder_with_provider(super::provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(|e| e.to_string())?;
    Ok(builder.with_root_certificates(trusted).with_no_client_auth())
}

/// The certificates in `pem`, of which there must be one at least.
pub fn roots(pem: &str) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(without_bom(pem).as_bytes()) {
        let certificate = certificate.map_err(|error| format!("it is not PEM: {error}"))?;
        roots.add(certificate).map_err(|error| format!("a certificate is not usable: {error}"))?;
    }
    if roots.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(roots) }
}

/// The certificates in a PEM file, and nothing else: the result may be published, and the file
/// may also hold a key.
pub fn read_authorities(path: &Path) -> Result<String, String> {
    let pem = certificates_in(&read_pem(path)?);
    roots(&pem).map_err(|cause| format!("cannot use {}: {cause}", path.display()))?;
    Ok(pem)
}

/// The certificate blocks of `pem`, unchecked.
pub fn certificates_in(pem: &str) -> String {
    let (mut kept, mut inside) = (String::new(), false);
    for line in without_bom(pem).lines().map(str::trim) {
        if line.starts_with("-----BEGIN") {
            inside = line == "-----BEGIN CERTIFICATE-----";
        }
        if inside {
            kept.extend([line, "\n"]);
        }
        inside &= !line.starts_with("-----END");
    }
    kept
}

pub(super) fn read_pem(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PEM_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if bytes.len() as u64 > MAX_PEM_BYTES {
        return Err(format!("{} is over {MAX_PEM_BYTES} bytes", path.display()));
    }
    match str::from_utf8(&bytes) {
        Ok(text) => Ok(without_bom(text).to_owned()),
        Err(_) => Err(format!("{} is not PEM in UTF-8; is it DER or UTF-16?", path.display())),
    }
}

fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}
