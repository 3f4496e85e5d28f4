use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use unwedge_testkit::{ControlPlane, eventually, until};

pub const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: cats.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: cats, kind: Cat}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
";
pub const CAT: &str = "{apiVersion: example.com/v1, kind: Cat, metadata: {name: tom}}";

#[tokio::test]
async fn a_plane_applies_authorizes_audits_and_collects_garbage() -> Result<()> {
    let plane = ControlPlane::start().await?;

    let applied = plane.apply(&format!("\u{feff}---\n{CRD}---\n---\n{CAT}\n").replace('\n', "\r\n")).await?;
    assert_eq!(applied[1].to_string(), "Cat default/tom");
    assert_eq!(plane.kubectl(["get", "cats", "-o=name"]).await?, "cat.example.com/tom\n");
    let error = plane.apply(&CAT.replace("Cat", "Dog")).await.unwrap_err();
    assert!(format!("{error:#}").starts_with("cannot apply Dog tom: the API server has no kind Dog"), "{error:#}");

    plane.apply(r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: odd}, data: {k: "a\u0085\u009b"}}"#).await?;
    assert_eq!(plane.kubectl(["get", "configmap", "odd", "-o=jsonpath={.data.k}"]).await?, "a\u{85}\u{9b}");

    let kubeconfig = format!("--kubeconfig={}", plane.kubeconfig_for("default", "nobody").await?.display());
    let refusal = plane.kubectl([&kubeconfig, "delete", "cat", "tom"]).await.unwrap_err();
    assert!(refusal.to_string().contains("Forbidden"), "{refusal}");
    let write = eventually("the refusal's audit entry", async || {
        Ok(plane.requests_by("system:serviceaccount:default:nobody")?.into_iter().find(|request| request.is_write()))
    });
    let write = write.await?;
    assert_eq!([write.verb, write.resource, write.namespace, write.name], ["delete", "cats", "default", "tom"]);
    assert_eq!(write.code, 403);

    plane.start_controller_manager().await?;
    let uid = plane.kubectl(["get", "cat", "tom", "-o=jsonpath={.metadata.uid}"]).await?;
    let owner = format!("{{apiVersion: example.com/v1, kind: Cat, name: tom, uid: '{uid}'}}");
    plane
        .apply(&format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: bowl, ownerReferences: [{owner}]}}}}"))
        .await?;
    plane.kubectl(["delete", "cat", "tom"]).await?;
    let maps = Api::<ConfigMap>::default_namespaced(plane.client());
    until("the child to be collected", async || Ok(maps.get_opt("bowl").await?.is_none())).await
}
