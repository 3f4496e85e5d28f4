//! Certificates that the manager has not issued, on the plane of the test of takeovers.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_RSA_SHA256};
use serde_json::{Map, Value, json};
use unwedge_testkit::{TestOperator, until};

use crate::rig::*;

const SECRET: &str = "Secret hnc-system/hnc-webhook-server-cert";
const VALIDATING: &str = "Webhooks hnc-validating-webhook-configuration";
/// What PKCS #8 puts before an RSA key of 2,048 bits.
const PKCS8_HEADER_BYTES: usize = 26;

/// By file name, in HNC's form: RSA keys in PKCS #1, and one name for the Service.
pub struct Issued([(&'static str, String); 4]);

impl Issued {
    fn new() -> Result<Self> {
        let pkcs1 = |key: &KeyPair| {
            let blocks = key.serialized_der()[PKCS8_HEADER_BYTES..].chunks(48);
            let lines: String = blocks.map(|block| STANDARD.encode(block) + "\n").collect();
            format!("-----BEGIN RSA PRIVATE KEY-----\n{lines}-----END RSA PRIVATE KEY-----\n")
        };
        let mut ca = CertificateParams::new(["hnc-ca".into()])?;
        ca.distinguished_name.push(DnType::CommonName, "hnc-ca");
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate_for(&PKCS_RSA_SHA256)?)?;
        let key = KeyPair::generate_for(&PKCS_RSA_SHA256)?;
        let leaf = CertificateParams::new(["hnc-webhook-service.hnc-system.svc".into()])?.signed_by(&key, &ca)?;
        Ok(Self([("ca.crt", ca.pem()), ("ca.key", pkcs1(ca.key())), ("tls.crt", leaf.pem()), ("tls.key", pkcs1(&key))]))
    }

    fn data(&self) -> Map<String, Value> {
        self.0.iter().map(|(name, text)| ((*name).into(), json!(STANDARD.encode(text)))).collect()
    }

    /// Fills the Secret as HNC would have.
    pub async fn by_hnc(admin: &User) -> Result<Self> {
        let issued = Self::new()?;
        admin.patch(SECRET, json!({"data": issued.data()})).await.map(|_| issued)
    }

    /// Replicas of HNC may still be serving under its CA, and the key of that is not the manager's to drop.
    pub async fn is_still_trusted(&self, admin: &User) -> Result<()> {
        let bundle = admin.get(VALIDATING).await?["webhooks"][0]["clientConfig"]["caBundle"].take();
        let bundle = String::from_utf8(STANDARD.decode(bundle.as_str().context("there is no caBundle")?)?)?;
        assert!(bundle.contains(&self.0[0].1), "{bundle}");
        assert_eq!(admin.get(SECRET).await?["data"]["ca.key"], self.data()["ca.key"]);
        Ok(())
    }

    /// As the kubelet and cert-manager's injector would.
    async fn mount(&self, folder: &Path, admin: &User) -> Result<()> {
        self.0.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
        let mut hooks = admin.get(VALIDATING).await?["webhooks"].take();
        for hook in hooks.as_array_mut().into_iter().flatten() {
            hook["clientConfig"]["caBundle"] = self.data()["ca.crt"].clone();
        }
        admin.patch(VALIDATING, json!({"webhooks": hooks})).await.map(drop)
    }
}

/// In place of a manager that has stopped, and that has left the copy `Secret leaf/key`.
pub async fn mounted(stopped: &TestOperator, admin: &User) -> Result<()> {
    let folder = stopped.kubeconfig().with_file_name("serving-certs");
    fs::create_dir(&folder)?;
    let builder = manager().plane(stopped.plane()).flag("--enable-internal-cert-management=false");
    let mut operator = builder.run_flag(format!("--webhook-cert-path={}", folder.display())).install().await?;
    let secret = admin.get(SECRET).await?;
    operator.run().await?;
    let reads = async |rest| operator.metric(&format!("certwatcher_read_certificate_{rest}"), &[]).await;
    until("a failed read", async || Ok(reads("errors_total").await? > Some(0.0))).await?;
    assert!(!operator.is_ready().await?);

    for _ in ["first", "renewed"] {
        Issued::new()?.mount(&folder, admin).await?;
        operator.ready().await?;
        operator.plane().admission_settled().await?;
        until("admission under that CA", async || {
            let refusal = admin.delete("Secret leaf/key").await.err();
            Ok(refusal.is_some_and(|it| it.to_string().contains("cannot delete object propagated")))
        })
        .await?;
    }
    let errors = reads("errors_total").await?;
    assert!(reads("total").await? > errors);
    assert_eq!(admin.get(SECRET).await?, secret);
    Ok(())
}
