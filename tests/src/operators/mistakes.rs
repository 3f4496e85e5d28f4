//! Operators whose set-up is wrong.

use k8s_openapi::api::core::v1::{Node, Pod};
use unwedge::{Context, Handler, Operator, Outcome, Result, Rule, Watch};

use crate::widget::Widget;

pub fn add(op: &mut Operator, mistake: &str) {
    let mistake = mistake.to_owned();
    op.controller("first", |_| Idle);
    op.controller(if mistake == "twice" { "first" } else { "second" }, move |c| {
        match mistake.as_str() {
            "wildcard" => drop(c.client([Rule::of::<Pod>(&["*"])])),
            "selector" => drop(c.reads(Watch::<Pod>::all().label("app", "a,owner=b"))),
            "scope" => drop(c.reads(Watch::<Node>::all().in_own_namespace())),
            "trigger" => drop(c.trigger("frist")),
            "status" => drop(c.status::<Widget>()),
            _ => {}
        }
        Idle
    });
}

struct Idle;

impl Handler for Idle {
    async fn handle(&self, _: &Context) -> Result<Outcome> {
        Ok(Outcome::Done)
    }
}
