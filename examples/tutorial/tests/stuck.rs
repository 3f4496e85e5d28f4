use unwedge_testkit::{Progress, TestOperator, until};

const PROGRAM: &str = env!("CARGO_BIN_EXE_tutorial");

#[tokio::test]
async fn a_parcel_says_why_it_is_stuck_and_then_goes_on() -> anyhow::Result<()> {
    let operator = TestOperator::start(PROGRAM).await?;
    let gifts = operator.plane().apply(include_str!("../samples/gifts.yaml")).await?;
    let piano = async |reason| {
        until("the piano", async || {
            let progress = operator.progress(&gifts[1]).await?;
            Ok(progress.reason() == reason && !matches!(progress, Progress::Pending))
        })
        .await
    };
    piano(Some("SenderMissing")).await?;

    // The sender comes while the operator is cut off.
    operator.proxy().refuse().await;
    operator.plane().apply(include_str!("../samples/sender.yaml")).await?;
    operator.proxy().restore()?;
    piano(None).await?;

    operator.plane().kubectl(["patch", "parcel/piano", "--type=merge", r#"-p={"spec": {"grams": 600000}}"#]).await?;
    piano(Some("TooHeavy")).await
}
