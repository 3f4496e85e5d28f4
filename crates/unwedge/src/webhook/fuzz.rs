//! Feeds the endpoints good reviews with random damage. Each gets an answer that a caller can read, and none panics.

use k8s_openapi::api::core::v1::Pod;
use proptest::{collection::vec, prelude::*, sample::Index};
use serde_json::{Value, json};

use super::{
    Conversion, Hook, Mutator, Request, Target, Verdict,
    admission::{Admission, Decider},
    gate::Gate,
    server::{Call, Endpoint},
};
use crate::{
    client::Credentials,
    controller::{Context, Env, Install, Sources},
    error::Result,
};

/// It asks for every part of the request.
struct Curious;

impl Mutator for Curious {
    type Object = Pod;

    async fn mutate(&self, pod: &mut Pod, request: &Request<'_, Pod>, _: &Context) -> Result<Verdict> {
        let mut verdict = Verdict::allow();
        verdict.warn(format!("{:?} {:?} {:?}", request.kind(), request.resource(), request.subresource()));
        verdict.immutable("spec", request.old_object()?.map(|old| old.spec), pod.spec.clone());
        pod.metadata.labels.get_or_insert_default().insert("by".into(), request.user()?.username.unwrap_or_default());
        pod.spec.get_or_insert_default().containers.reverse();
        Ok(verdict)
    }
}

fn admission() -> Admission {
    let install = Install { name: "fuzz".into(), namespace: "fuzz".into(), watch_namespaces: Vec::new(), buckets: 1 };
    let env = Env::new(install, Credentials::new(Some("".into()), None));
    let (handler, sources, _) = Sources::set_up(&env, "fuzz", &[], |_| Decider::mutating(Curious)).unwrap();
    Admission { hook: Hook::new("fuzz", [Target::of::<Pod>()]), handler, gate: Gate::new(sources, None) }
}

fn admission_review() -> Value {
    let containers = json!([{"name": "é\"\\", "args": ["}", "]"], "new": {"a": [1.5e3]}}, {"name": "b"}]);
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": containers}});
    let request = json!({
        "uid": "u", "operation": "UPDATE", "name": "p", "namespace": "n", "dryRun": true, "object": pod, "oldObject": pod,
        "kind": {"group": "", "version": "v1", "kind": "Pod"}, "userInfo": {"username": "ada", "groups": ["g"]},
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

macro_rules! version {
    ($module:ident, $name:literal, $field:ident) => {
        mod $module {
            #[derive(
                kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
            )]
            #[kube(group = "fuzz.dev", version = $name, kind = "Toy")]
            pub struct ToySpec {
                pub $field: u8,
            }
        }
    };
}
version!(v1, "v1", old);
version!(v2, "v2", new);

fn conversion() -> Conversion {
    let up = |toy: v1::Toy| Ok(v2::Toy { metadata: toy.metadata, spec: v2::ToySpec { new: toy.spec.old } });
    Conversion::hub::<v2::Toy>().version(up, |toy| Ok(v1::Toy::new("", v1::ToySpec { old: toy.spec.new }))).into()
}

fn toy(version: &str, spec: Value) -> Value {
    let (metadata, status) = (json!({"name": "t", "uid": "1", "labels": {"a": "b"}}), json!({"conditions": [{}]}));
    json!({"apiVersion": format!("fuzz.dev/{version}"), "kind": "Toy", "metadata": metadata, "spec": spec, "status": status})
}

fn conversion_review() -> Value {
    let objects = [toy("v2", json!({"new": 2})), toy("v1", json!({"old": 1}))];
    let request = json!({"uid": "u", "desiredAPIVersion": "fuzz.dev/v1", "objects": objects});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request})
}

/// The `response` of the answer, or none if the call was refused or failed.
fn ask<E: Endpoint>(endpoint: fn() -> E, body: Vec<u8>) -> Option<Value> {
    use http_body_util::BodyExt;

    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        let (head, deadline) = (http::Request::new(()).into_parts().0, tokio::time::Instant::now());
        let answer = endpoint().answer(&Call { head, body: body.into(), peer: &[], deadline }).await.ok()?;
        let (head, body) = answer.response.into_parts();
        let mut body: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
        assert_eq!(head.status == 200, body["response"]["uid"].is_string(), "{body}");
        (head.status == 200).then(|| body["response"].take())
    })
}

/// Cuts bytes out and puts others in, or swaps whole values for ones of another shape.
fn damaged(review: Value) -> impl Strategy<Value = Vec<u8>> {
    fn places(value: &Value, path: String) -> Vec<String> {
        let names: Vec<_> = match value {
            Value::Object(members) => members.iter().map(|(name, value)| (name.clone(), value)).collect(),
            Value::Array(items) => items.iter().enumerate().map(|(at, value)| (at.to_string(), value)).collect(),
            _ => Vec::new(),
        };
        names
            .into_iter()
            .flat_map(|(name, value)| places(value, format!("{path}/{name}")))
            .chain([path.clone()])
            .collect()
    }
    let shapes = vec![
        json!(null),
        json!(true),
        json!(-1),
        json!(1e300),
        json!(""),
        json!("\0"),
        json!([]),
        json!([[]]),
        json!({}),
    ];
    let swaps = vec((prop::sample::select(places(&review, String::new())), prop::sample::select(shapes)), 0..3);
    let byte = prop_oneof![prop::sample::select(br#"{}[]",:\ n"#.to_vec()), any::<u8>()];
    (swaps, vec((any::<Index>(), 0..20usize, vec(byte, 0..3)), 0..3)).prop_map(move |(swaps, cuts)| {
        let mut review = review.clone();
        for (place, shape) in swaps {
            review.pointer_mut(&place).into_iter().for_each(|value| *value = shape.clone());
        }
        let mut bytes = review.to_string().into_bytes();
        for (at, length, noise) in cuts {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + length), noise);
        }
        bytes
    })
}

#[test]
fn whole_reviews_are_answered_however_they_are_spaced() {
    for text in [|review: Value| review.to_string(), |review: Value| format!("\r\n{review:#}\r\n")] {
        let admitted = ask(admission, text(admission_review()).into()).unwrap();
        assert_eq!(
            json!([admitted["uid"], admitted["allowed"], admitted["patchType"]]),
            json!(["u", true, "JSONPatch"])
        );
        let converted = ask(conversion, text(conversion_review()).into()).unwrap();
        assert_eq!(converted["convertedObjects"], json!([toy("v1", json!({"old": 2})), toy("v1", json!({"old": 1}))]));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

    #[test]
    fn a_damaged_admission_review_gets_no_patch_that_cannot_be_read(body in damaged(admission_review())) {
        use base64::{Engine, prelude::BASE64_STANDARD};

        if let Some(patch) = ask(admission, body).as_ref().and_then(|response| response["patch"].as_str()) {
            prop_assert!(serde_json::from_slice::<json_patch::Patch>(&BASE64_STANDARD.decode(patch)?).is_ok());
        }
    }

    #[test]
    fn a_damaged_conversion_review_loses_no_object(body in damaged(conversion_review())) {
        let sent: Value = serde_json::from_slice(&body).unwrap_or_default();
        if let Some((response, sent)) = ask(conversion, body).zip(sent["request"]["objects"].as_array()) {
            prop_assert_eq!(response["convertedObjects"].as_array().map(Vec::len), Some(sent.len()));
        }
    }
}
