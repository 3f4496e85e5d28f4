//! Makes certificates, and reads them. No error here quotes its input, which may hold a key.

use std::sync::Arc;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::CertifiedKey,
};
use x509_parser::time::ASN1Time;

use super::{
    certificate::Terms,
    plan::{Authority, Pair, Validity},
};
use crate::error::{Error, Result};

/// A new CA and the one certificate that it ever signs: its key is thrown away.
pub(super) fn mint(terms: &Terms, now: Timestamp) -> Result<Pair> {
    let validity = Validity::starting(now, terms.lifetime)?;
    let params = |name: &str, hosts: &[String]| -> Result<_> {
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_before = ASN1Time::from_timestamp(validity.from.as_second())?.to_datetime();
        params.not_after = ASN1Time::from_timestamp(validity.until.as_second())?.to_datetime();
        Ok(params)
    };
    let mut ca = params(&terms.ca_name, &[])?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

    let mut leaf = params(&terms.hosts[0], &terms.hosts)?;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok(Pair {
        chain: leaf.signed_by(&key, &ca)?.pem().into(),
        key: key.serialize_pem().into(),
        issuer: Authority { der: ca.der().to_vec(), until: validity.until },
        validity,
    })
}

/// A chain and its key, ready to serve.
pub(super) fn certified(chain: &[u8], key: &[u8]) -> Result<(Arc<CertifiedKey>, Validity)> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&tidy(chain)).collect::<Result<_, _>>().unwrap_or_default();
    let validity = chain.first().and_then(|leaf| validity(leaf));
    let validity = validity.ok_or_else(|| Error::internal("tls.crt holds no certificate in PEM form"))?;
    let key = PrivateKeyDer::from_pem_slice(&tidy(key))
        .map_err(|_| Error::internal("tls.key holds no unencrypted private key in PEM form"))?;
    match CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()) {
        Ok(certified) => Ok((Arc::new(certified), validity)),
        Err(rustls::Error::InconsistentKeys(_)) => Err(Error::internal("tls.key is not the key of tls.crt")),
        Err(error) => Err(Error::internal(error).within("tls.crt and tls.key cannot be served")),
    }
}

/// None unless the key fits, it is for all `hosts`, and one of `trusted` signed it. It may have expired.
pub(super) fn pair(chain: &[u8], key: &[u8], trusted: &[Authority], hosts: &[String]) -> Option<Pair> {
    let (certified, mut validity) = certified(chain, key).ok()?;
    let (leaf, intermediates) = certified.cert.split_first()?;
    let leaf = ParsedCertificate::try_from(leaf).ok()?;
    for host in hosts {
        verify_server_name(&leaf, &ServerName::try_from(host.as_str()).ok()?).ok()?;
    }
    let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms.all;
    let then = UnixTime::since_unix_epoch(validity.from.as_duration().unsigned_abs());
    let issuer = trusted.iter().find(|authority| {
        let mut roots = RootCertStore::empty();
        roots.add(authority.der.as_slice().into()).is_ok()
            && verify_server_cert_signed_by_trust_anchor(&leaf, &roots, intermediates, then, algorithms).is_ok()
    })?;
    validity.until = validity.until.min(issuer.until);
    Some(Pair { chain: chain.into(), key: key.into(), issuer: issuer.clone(), validity })
}

/// The certificates of a bundle that can be read.
pub(super) fn authorities(bundle: &[u8]) -> Vec<Authority> {
    let authority = |der: CertificateDer<'_>| Some(Authority { until: validity(&der)?.until, der: der.to_vec() });
    CertificateDer::pem_slice_iter(&tidy(bundle)).map_while(Result::ok).filter_map(authority).collect()
}

pub(super) fn bundle(authorities: &[Authority]) -> String {
    let blocks: Vec<_> = authorities.iter().map(|it| pem::Pem::new("CERTIFICATE", &*it.der)).collect();
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    blocks.iter().map(|block| pem::encode_config(block, unix)).collect()
}

fn validity(der: &[u8]) -> Option<Validity> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    // "Never expires" is the last second of 9999, which is past what a Timestamp holds.
    let time = |time: ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
    Some(Validity { from: time(certificate.validity().not_before), until: time(certificate.validity().not_after) })
}

/// Without the byte order marks and the indentation that editors add.
fn tidy(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem).replace('\u{feff}', "");
    text.lines().flat_map(|line| line.trim().bytes().chain([b'\n'])).collect()
}
