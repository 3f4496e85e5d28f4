use unwedge_testkit::{
    TestOperator,
    converge::{Convergence, Scenario},
};

async fn greetings_converge(program: &str) -> anyhow::Result<()> {
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: t}, data: {text: 'Hi {who}'}}";
    let head = "apiVersion: example.unwedge.dev/v1\nkind: Greeting\nmetadata: {name: a}";
    let greeting = |who: &str| format!("{head}\nspec: {{who: {who}, template: t}}");
    let scenario = Scenario::new()
        .apply("template", template)?
        .apply("create", &greeting("Ada"))?
        .apply("edit", &greeting("Grace"))?
        .delete("delete", head)?;
    let report = Convergence::new(TestOperator::builder(program), scenario).run().await?;
    assert!(report.passed(), "{report}");
    Ok(())
}
