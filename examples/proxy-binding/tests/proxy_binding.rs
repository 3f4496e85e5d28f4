use anyhow::Result;
use unwedge_testkit::{Samples, TestOperator};

#[tokio::test]
async fn a_deployment_uses_the_proxy_until_the_binding_is_deleted() -> Result<()> {
    let operator = TestOperator::builder(env!("CARGO_BIN_EXE_proxy-binding")).controller_manager().start().await?;
    operator.ready().await?;
    let plane = operator.plane();
    Samples::load("samples")?.apply(plane).await?;
    let names = "-o=jsonpath={.spec.template.spec.containers[0].env[*].name} {.spec.template.spec.volumes[*].name}";

    plane.kubectl(["wait", "--for=condition=Ready", "proxybinding/egress", "--timeout=2m"]).await?;
    assert_eq!(plane.kubectl(["get", "deployment/shop", names]).await?, "CURRENCY HTTPS_PROXY proxy-ca");

    plane.kubectl(["delete", "proxybinding/egress", "--timeout=2m"]).await?;
    assert_eq!(plane.kubectl(["get", "deployment/shop", names]).await?.trim(), "CURRENCY");
    Ok(())
}
