//! `/statusz` for a browser. `maud` escapes all that is put in, and the policy allows nothing but our own style.

use jiff::{SignedDuration, Timestamp};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::status::{
    Cause, ObjectStatus, Problem, State, Status, SubjectKind, WatchState, leases::describe, words::counted,
};

const STYLE: &str = include_str!("style.css");
const EXAMPLES_UNFOLDED: usize = 3;

/// The page's Content-Security-Policy, and the page. `asked` names the object of a one-object query.
pub(super) fn render(status: &Status, asked: Option<&str>) -> crate::Result<(String, String)> {
    let mut random = [0; 16];
    aws_lc_rs::rand::fill(&mut random)?;
    let nonce = format!("{:032x}", u128::from_be_bytes(random));
    let policy = format!(
        "default-src 'none'; style-src 'nonce-{nonce}'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    Ok((policy, Page(status).whole(asked, &nonce).into_string()))
}

struct Page<'a>(&'a Status);

impl Page<'_> {
    fn whole(&self, asked: Option<&str>, nonce: &str) -> Markup {
        let status = self.0;
        let (objects, parts): (Vec<_>, Vec<_>) = status.causes.iter().partition(|it| it.subject == SubjectKind::Object);
        let (tone, headline) = match objects.iter().map(|cause| cause.state).max() {
            _ if !status.healthy => ("bad", "is broken"),
            _ if !status.ready => ("warn", "is not ready"),
            Some(State::Waiting) => ("warn", "is healthy, and objects wait"),
            Some(_) => ("bad", "is healthy, but objects fail"),
            None => ("good", "is healthy"),
        };
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (status.operator) " " (headline) }
                    style nonce=(nonce) { (PreEscaped(STYLE)) }
                }
                body {
                    h1 { (status.operator) " " span class=(tone) { (headline) } }
                    p.faint {
                        "Replica " (status.replica) " · " (probe(status.ready, "ready")) " · " (probe(status.live, "live"))
                        " · up " (self.age(status.started)) " · as of " (status.now.strftime("%F %T UTC"))
                    }
                    @if let Some(asked) = asked {
                        h2 { (asked) }
                        @for object in &status.object { (self.object(object)) }
                        @if status.object.is_empty() { article.warn { "No controller of this operator has that type." } }
                    }
                    @for (title, causes) in [("Broken parts", &parts), ("Stuck objects", &objects)] {
                        @if !causes.is_empty() {
                            h2 { (title) }
                            @for cause in causes { (self.cause(cause)) }
                        }
                    }
                    (self.controllers())
                    (self.leases())
                    (self.watches())
                    (self.healed())
                }
            }
        }
    }

    fn object(&self, object: &ObjectStatus) -> Markup {
        let (tone, state) = match object {
            ObjectStatus { causes, .. } if !causes.is_empty() => ("warn", "it is stuck"),
            ObjectStatus { owned: false, .. } => ("warn", "this replica does not hold its Lease"),
            ObjectStatus { busy: true, .. } => ("warn", "a pass is due or under way"),
            ObjectStatus { resource_version: None, .. } => ("warn", "it is not in the cache"),
            _ => ("good", "it is done"),
        };
        html! {
            p {
                "For controller " (object.controller) ", " span class=(tone) { (state) } "."
                @if let (false, Some(holder)) = (object.owned, &object.holder) { " Ask " (holder) "." }
                @if let Some(at) = object.next_try { " The next try is within " (span(self.0.now, at)) "." }
            }
            @for cause in &object.causes { (self.cause(cause)) }
        }
    }

    fn cause(&self, cause: &Cause) -> Markup {
        let only_waits = cause.state == State::Waiting && cause.subject == SubjectKind::Object;
        let (first, rest) = cause.examples.split_at(cause.examples.len().min(EXAMPLES_UNFOLDED));
        let list = |problems: &[Problem]| html! { ul { @for problem in problems { (self.problem(cause, problem)) } } };
        html! {
            article class=(if only_waits { "warn" } else { "bad" }) {
                h3 { b { (cause.reason) } " · " (subjects(cause)) " " (cause.state.as_str()) " for " (self.age(cause.since)) }
                p.faint {
                    @if let Some(controller) = &cause.controller { "Controller " (controller) " " }
                    @if let Some(origin) = &cause.origin { "at " code { (origin) } }
                }
                (list(first))
                @if !rest.is_empty() { details { summary { (rest.len()) " more" } (list(rest)) } }
            }
        }
    }

    fn problem(&self, cause: &Cause, problem: &Problem) -> Markup {
        html! {
            li {
                @if let Some(link) = self.link(cause, problem) { a href=(link) { b { (problem) } } } @else { b { (problem) } }
                span.faint { " · " (self.age(problem.since)) " · attempt " (problem.attempts) }
                p.message { (problem.message) }
                @if let Some(fix) = &problem.fix { p { b { "Fix: " } (fix) } }
            }
        }
    }

    /// To the one-object query, where the controller has one type and so the object's is known.
    fn link(&self, cause: &Cause, problem: &Problem) -> Option<String> {
        let controller = self.0.controllers.iter().find(|it| Some(&it.name) == cause.controller.as_ref())?;
        let ([resource], SubjectKind::Object) = (&controller.resources[..], cause.subject) else { return None };
        let namespace = problem.namespace.as_deref().unwrap_or_default();
        let pairs = [("resource", &**resource), ("namespace", namespace), ("name", &problem.name)];
        Some(format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()))
    }

    fn controllers(&self) -> Markup {
        let rows = self.0.controllers.iter().map(|controller| {
            html! {
                td { (controller.name) }
                td { (controller.resources.join(", ")) }
                td {
                    (controller.running.len()) " of " (controller.workers)
                    @if let Some(pass) = controller.running.first() { ", " (pass.key) " for " (self.age(pass.since)) }
                }
                td { (controller.queued) @if let Some(since) = controller.queued_since { ", oldest " (self.age(since)) } }
                td { (controller.passes) }
            }
        });
        table("Controllers", &["Name", "Types", "Running", "Queued", "Passes"], rows.collect())
    }

    fn leases(&self) -> Markup {
        let mut shares = std::collections::BTreeMap::<_, Vec<_>>::new();
        self.0.leases.iter().for_each(|lease| shares.entry(lease.holder.as_ref()).or_default().push(lease.bucket));
        let rows = shares.iter().map(|(holder, buckets)| {
            html! {
                td {
                    @if let Some(holder) = holder { (holder) } @else { span.warn { "none known" } }
                    @if *holder == Some(&self.0.replica) { span.faint { " (this one)" } }
                }
                td { (describe(buckets)) }
            }
        });
        table("Leases", &["Replica", "Holds"], rows.collect())
    }

    fn watches(&self) -> Markup {
        let rows = self.0.watches.iter().map(|watch| {
            let tone = match watch.state {
                WatchState::Syncing => "warn",
                WatchState::Broken => "bad",
                WatchState::Synced | WatchState::Absent => "good",
            };
            let state = watch.state.as_str();
            html! {
                td { (watch.resource) @if let Some(selector) = &watch.selector { " " code.faint { (selector) } } }
                td { (watch.namespace.as_deref().unwrap_or("all")) }
                td { span class=(tone) { (state) } @if !watch.required { span.faint { " (optional)" } } }
                td { (watch.objects) }
            }
        });
        table("Watches", &["Type", "Namespace", "State", "Objects"], rows.collect())
    }

    fn healed(&self) -> Markup {
        let rows = self.0.healed.iter().map(|healed| {
            html! {
                td { (healed.cause.reason) }
                td { (subjects(&healed.cause)) @if let Some(last) = healed.cause.examples.first() { ", last " (last) } }
                td { (span(healed.cause.since, healed.until)) }
                td { (self.age(healed.until)) " ago" }
            }
        });
        table("Healed", &["Reason", "What", "Lasted", "Ended"], rows.collect())
    }

    fn age(&self, since: Timestamp) -> String {
        span(since, self.0.now)
    }
}

fn table(title: &str, columns: &[&str], rows: Vec<Markup>) -> Markup {
    html! {
        @if !rows.is_empty() {
            h2 { (title) }
            div.table { table {
                tr { @for column in columns { th scope="col" { (column) } } }
                @for row in rows { tr { (row) } }
            } }
        }
    }
}

fn probe(passes: bool, word: &str) -> Markup {
    html! { @if passes { (word) } @else { span.bad { "not " (word) } } }
}

fn subjects(cause: &Cause) -> String {
    counted(cause.count, cause.subject.as_str())
}

fn span(from: Timestamp, to: Timestamp) -> String {
    format!("{:#}", SignedDuration::from_secs(to.duration_since(from).as_secs().max(0)))
}
