use unwedge_testkit::{Progress, Rights, TestOperator, until};

#[tokio::test]
async fn a_greeting_outlasts_lost_rights() -> anyhow::Result<()> {
    let operator = TestOperator::start(env!("CARGO_BIN_EXE_greeter")).await?;
    operator.ready().await?;

    operator.revoke(Rights::Type("configmaps")).await?;
    operator.proxy().cut();
    until("the refusal to show", async || Ok(!operator.status().await?.healthy)).await?;
    let applied = operator.plane().apply(include_str!("../samples/greetings.yaml")).await?;

    operator.reinstall().await?;
    until("the greeting", async || Ok(matches!(operator.progress(&applied[1]).await?, Progress::Done))).await
}
