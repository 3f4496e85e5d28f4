use k8s_openapi::api::core::v1::ConfigMap;
use unwedge::{Children, Context, ErrorContext, Operator, Outcome, Reader, Reconciler, Result, Watch};

#[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[kube(group = "example.unwedge.dev", version = "v1", kind = "Greeting", namespaced)]
struct GreetingSpec {
    who: String,
    template: String,
}

struct Greeter {
    templates: Reader<ConfigMap>,
    cards: Children<ConfigMap>,
}

impl Reconciler for Greeter {
    type Object = Greeting;

    async fn reconcile(&self, greeting: &Greeting, cx: &Context) -> Result<Outcome> {
        let GreetingSpec { who, template } = &greeting.spec;
        // The read subscribes this Greeting to that name, even while nothing has it.
        let Some(source) = self.templates.get(cx, template)? else {
            return Ok(Outcome::waiting("TemplateMissing", format!("there is no ConfigMap {template}")));
        };
        let text = source.data.as_ref().and_then(|data| data.get("text")).context("the template has no key `text`")?;
        let mut card = ConfigMap::default();
        card.metadata.name = Some(format!("{}-card", cx.key().name()));
        card.data = Some([("text".into(), text.replace("{who}", who))].into());
        self.cards.apply(cx, card).await?;
        Ok(Outcome::Done)
    }
}

fn main() -> std::process::ExitCode {
    let mut op = Operator::new("greeter");
    op.crd::<Greeting>();
    op.controller("greeting", |c| Greeter { templates: c.reads(Watch::all()), cards: c.owns(Watch::all()) });
    op.main()
}
