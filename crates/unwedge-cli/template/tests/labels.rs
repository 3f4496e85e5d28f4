use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use unwedge_testkit::{Samples, TestOperator, until};

const PROGRAM: &str = env!("CARGO_BIN_EXE_parcels");

#[tokio::test]
async fn a_label_follows_its_parcel_and_comes_back_when_deleted() -> Result<()> {
    let operator = TestOperator::start(PROGRAM).await?;
    Samples::load("samples")?.apply(operator.plane()).await?;
    let maps = Api::<ConfigMap>::default_namespaced(operator.client());
    let label_has = async |words: &str| {
        until(words, async || Ok(maps.get("books-label").await?.data.unwrap_or_default()["text"].contains(words))).await
    };
    label_has("To Ada Lovelace, 1200 g").await?;
    operator.plane().kubectl(["wait", "--for=condition=Ready", "--timeout=2m", "parcel/books"]).await?;

    operator.plane().kubectl(["patch", "parcel/books", "--type=merge", r#"-p={"spec": {"grams": 900}}"#]).await?;
    label_has("900 g").await?;

    maps.delete("books-label", &Default::default()).await?;
    label_has("900 g").await
}
