//! The keys and certificates of one control plane. All are ECDSA, which is far cheaper to make than RSA.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use crate::host::Scratch;

/// The user name of the admin client, kubeconfig and kubectl, as the audit log shows it.
pub const ADMIN: &str = "admin";

/// Writes `ca.crt`, `server.{crt,key}`, `admin.{crt,key}` and `accounts.key`.
pub(super) fn write(folder: &Scratch) -> Result<()> {
    let mut authority = named("unwedge-testkit", &[])?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    folder.write("ca.crt", authority.pem())?;

    let mut server = named("kube-apiserver", &["127.0.0.1", "localhost"])?;
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let mut admin = named(ADMIN, &[])?;
    admin.distinguished_name.push(DnType::OrganizationName, "system:masters");
    admin.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    for (name, params) in [("server", server), ("admin", admin)] {
        let key = KeyPair::generate()?;
        folder.write(&format!("{name}.crt"), params.signed_by(&key, &authority)?.pem())?;
        folder.write(&format!("{name}.key"), key.serialize_pem())?;
    }

    // The server reads the public key from this file too, and cannot derive it from a PKCS #8 key.
    let accounts = KeyPair::generate()?;
    folder.write("accounts.key", accounts.serialize_pem() + &accounts.public_key_pem())?;
    Ok(())
}

fn named(common_name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}
