//! The keys and certificates of one control plane. All are ECDSA, which is far cheaper to make than RSA.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use crate::host::Scratch;

/// The user name of the admin client, kubeconfig and kubectl, as the audit log shows it.
pub const ADMIN: &str = "admin";

/// The name that the API server calls an aggregated API under.
pub(super) const FRONT_PROXY: &str = "front-proxy";

/// Writes `ca.crt`, `front-proxy-ca.crt`, `{server,admin,front-proxy}.{crt,key}` and `accounts.key`.
pub(super) fn write(folder: &Scratch) -> Result<()> {
    let authority = |name, file| -> Result<_> {
        let mut authority = named(name, &[])?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        folder.write(file, authority.pem())?;
        Ok(authority)
    };
    let (main, of_proxy) =
        (authority("unwedge-testkit", "ca.crt")?, authority("front-proxy-ca", "front-proxy-ca.crt")?);

    let mut server = named("kube-apiserver", &["127.0.0.1", "localhost"])?;
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let (mut admin, mut proxy) = (named(ADMIN, &[])?, named(FRONT_PROXY, &[])?);
    admin.distinguished_name.push(DnType::OrganizationName, "system:masters");
    admin.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    proxy.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    for (name, params, authority) in
        [("server", server, &main), ("admin", admin, &main), (FRONT_PROXY, proxy, &of_proxy)]
    {
        let key = KeyPair::generate()?;
        folder.write(&format!("{name}.crt"), params.signed_by(&key, authority)?.pem())?;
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
