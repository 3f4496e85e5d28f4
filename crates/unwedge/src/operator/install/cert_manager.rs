//! Has cert-manager issue the webhooks' certificate and publish its CA.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::manifests::object;
use crate::{
    certs::Mount,
    controller::Install,
    error::{Error, Result},
    operator::webhooks::Needs,
};

const INJECT: &str = "cert-manager.io/inject-ca-from";
const TEN_YEARS: &str = "87600h";

/// Annotates all that calls the webhooks, and returns cert-manager's objects.
pub(super) fn hand_over(install: &Install, needs: Option<&Needs>, objects: &mut [Value]) -> Result<Vec<Value>> {
    let Some((service, Mount { secret, hosts, ca_name, .. })) =
        needs.and_then(|needs| Some((needs.service["metadata"]["name"].as_str()?, needs.mount.as_ref()?)))
    else {
        return Err(Error::internal("it serves no webhooks, so it has no certificate").fix("leave out --cert-manager"));
    };
    let callers = ["/webhooks/0/clientConfig", "/spec/conversion/webhook/clientConfig", "/spec"];
    for object in objects {
        if callers.iter().filter_map(|place| object.pointer(place)).any(|it| it["service"]["name"] == service) {
            object["metadata"]["annotations"][INJECT] = json!(format!("{}/{service}", install.namespace));
        }
    }

    // A CA of its own outlasts renewals, so callers never trust a certificate that the pods do not have yet.
    let (root, ca) = (format!("{service}-root"), format!("{service}-ca"));
    let (addresses, names): (Vec<_>, Vec<_>) = hosts.iter().partition(|host| host.parse::<IpAddr>().is_ok());
    let mut serving = json!({"secretName": secret, "dnsNames": names, "issuerRef": {"kind": "Issuer", "name": ca}});
    if !addresses.is_empty() {
        serving["ipAddresses"] = json!(addresses);
    }
    let authority = json!({
        "secretName": ca, "isCA": true, "commonName": ca_name, "duration": TEN_YEARS,
        "privateKey": {"rotationPolicy": "Never"}, "issuerRef": {"kind": "Issuer", "name": root},
    });
    let make = |(kind, name, spec): (&str, &str, Value)| {
        object(install, "cert-manager.io/v1", kind, Some(&install.namespace), name, json!({"spec": spec}))
    };
    let chain = [
        ("Issuer", &*root, json!({"selfSigned": {}})),
        ("Certificate", &ca, authority),
        ("Issuer", &ca, json!({"ca": {"secretName": ca}})),
        ("Certificate", service, serving),
    ];
    Ok(chain.map(make).into())
}
