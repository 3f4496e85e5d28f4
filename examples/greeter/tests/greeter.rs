use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use unwedge_testkit::{TestOperator, until};

#[tokio::test]
async fn a_greeting_waits_for_its_template_and_then_gets_a_card() -> Result<()> {
    let operator = TestOperator::start(env!("CARGO_BIN_EXE_greeter")).await?;
    let samples = operator.plane().apply(include_str!("../samples/greetings.yaml")).await?;
    operator.ready().await?;
    assert_eq!(operator.settled(&samples[2]).await?.reason(), Some("TemplateMissing"));

    operator.plane().kubectl(["create", "configmap", "formal", "--from-literal=text=Dear {who},"]).await?;
    let maps = kube::Api::<ConfigMap>::default_namespaced(operator.client());
    for (card, text) in [("world-card", "Hello, world!"), ("reader-card", "Dear reader,")] {
        until(card, async || Ok(maps.get(card).await?.data.unwrap_or_default()["text"] == text)).await?;
    }
    Ok(())
}

#[test]
fn the_readme_shows_this_program() {
    let program = include_str!("../src/main.rs");
    assert!(include_str!("../../../README.md").contains(program));
    assert!(program.lines().count() <= 40);
}
