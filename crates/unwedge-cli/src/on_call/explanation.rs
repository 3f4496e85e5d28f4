//! Judges one object, and owns up to what cannot be known. No I/O; ages are passed in.

use serde::Serialize;
use unwedge::{
    internals::summary::ControllerSummary,
    status::{ObjectStatus, Status},
};

use super::{
    object::{Condition, Facts, Happening},
    report::{Operator, Report, worst},
    status::port_forward,
    survey::{Install, Survey},
    trouble::{Trouble, Verdict, counted, seconds_between},
};

/// A summary may lag by 5 s, and the pass takes its time too.
const TOO_RECENT_SECONDS: u64 = 10;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// `PLURAL.GROUP`
    pub resource: String,
    pub namespace: Option<String>,
    pub name: String,
    pub verdict: Verdict,
    /// The operators that reconcile its type.
    pub operators: Vec<String>,
    /// What is known, in sentences.
    pub findings: Vec<String>,
    /// Why it is stuck.
    pub causes: Vec<Trouble>,
    /// The parts of those operators that are broken.
    pub broken_parts: Vec<Trouble>,
    pub attempts: Option<u32>,
    pub next_try_seconds: Option<u64>,
    pub conditions: Vec<Condition>,
    pub events: Vec<Happening>,
    pub unknowns: Vec<String>,
    /// How to learn more.
    pub hints: Vec<String>,
}

impl Explanation {
    pub fn new(resource: String, namespace: Option<String>, name: String) -> Self {
        Self { resource, namespace, name, ..Self::default() }
    }

    /// As summaries name it.
    pub fn key(&self) -> String {
        self.namespace.as_ref().map_or_else(|| self.name.clone(), |namespace| format!("{namespace}/{}", self.name))
    }

    /// From the answer to a one-object query.
    pub fn by_status(mut self, status: &Status) -> Self {
        if status.object.is_empty() {
            self.unknowns.push(format!("Operator {} does not reconcile {}.", status.operator, self.resource));
            return self.concluded();
        }
        for ObjectStatus { controller, resource_version, owned, holder, busy, next_try, causes, .. } in &status.object {
            if !owned {
                self.unknowns.push(match holder {
                    Some(holder) => {
                        format!("For controller {controller} it belongs to replica {holder}; ask that one.")
                    }
                    None => format!("For controller {controller} it belongs to no replica that this one knows of."),
                });
            }
            for cause in causes {
                let mut trouble = Trouble::in_full(cause, &status.replica, status.now);
                if let Some(own) = cause.examples.first() {
                    (trouble.cause.since, trouble.age_seconds) = (own.since, seconds_between(own.since, status.now));
                    self.attempts = self.attempts.max(Some(own.attempts));
                }
                self.causes.push(trouble);
            }
            let next_try = next_try.map(|at| seconds_between(status.now, at) + 1);
            self.next_try_seconds = self.next_try_seconds.into_iter().chain(next_try).min();
            match (busy, resource_version) {
                _ if !owned => {}
                (true, _) => {
                    self.find(Verdict::Waiting, format!("A pass of controller {controller} is due or under way."))
                }
                _ if !causes.is_empty() && next_try.is_some() => {}
                _ if !causes.is_empty() => {
                    self.findings.push("It is tried again when it, or what it needs, changes.".into())
                }
                (_, Some(_)) => self.findings.push(format!("Controller {controller} has finished with it.")),
                (_, None) => self.unknowns.push(format!(
                    "Controller {controller} has no such object: check the name and -n, and what the operator watches."
                )),
            }
        }
        for operator in Report::of_status(status).operators {
            // It doubts only for the buckets that it lacks, and each controller has told whether that matters here.
            self.note_operator(Operator { unknowns: Vec::new(), ..operator });
        }
        self.concluded()
    }

    /// From the object itself and the operators' summaries.
    pub fn by_cluster(mut self, facts: Facts, survey: Survey) -> Self {
        facts.findings.into_iter().for_each(|(verdict, finding)| self.find(verdict, finding));
        let mut doubts = Vec::new();
        for ((namespace, name), install) in &survey.installs {
            let controllers = self.controllers_in(install);
            if controllers.is_empty() {
                continue;
            }
            let operator = Operator::of(namespace, name, install);
            doubts.extend(self.look_among(&operator.causes, &controllers));
            if controllers.iter().any(|controller| controller.narrowed) {
                doubts.push(format!("{name} watches only some of its type, and a summary does not tell which."));
            }
            self.hints.push(format!(
                "A summary has no messages, fixes, pending passes or next tries. For those, run `{}` and add --url localhost:8080.",
                port_forward(namespace, name)
            ));
            self.note_operator(operator);
        }

        if self.operators.is_empty() && survey.gaps.is_empty() {
            doubts.push(format!("No operator's summary names {}; see `unwedge status`.", self.resource));
        } else if facts.unchanged_for.is_some_and(|seconds| seconds < TOO_RECENT_SECONDS) {
            doubts.push("It changed a moment ago, and summaries lag by a few seconds; ask again.".into());
        }
        // Doubt about the summaries matters only while nothing else tells.
        if self.causes.iter().all(|cause| cause.stale) && !facts.is_ready && self.verdict == Verdict::Fine {
            self.unknowns.extend(doubts);
        }
        self.unknowns.extend(survey.gaps);
        self.hints.extend(facts.owner.map(|owner| format!("It is controlled by another object: ask why {owner}.")));
        self.conditions = facts.conditions;
        self = self.concluded();
        if self.verdict == Verdict::Fine {
            let finding =
                if facts.is_ready { "Its Ready condition is True." } else { "No replica reports it as stuck." };
            self.findings.push(finding.into());
        }
        self
    }

    fn controllers_in<'a>(&self, install: &'a Install) -> Vec<&'a ControllerSummary> {
        let all = install.replicas.iter().flat_map(|heard| &heard.summary).flat_map(|summary| &summary.controllers);
        all.filter(|controller| controller.resources.contains(&self.resource)).collect()
    }

    /// Takes the causes that name the object, and returns a doubt for each that may hold it unnamed.
    fn look_among(&mut self, causes: &[Trouble], controllers: &[&ControllerSummary]) -> Vec<String> {
        let is_ours = |it: &&Trouble| controllers.iter().any(|own| it.cause.controller.as_ref() == Some(&own.name));
        let mut doubts = Vec::new();
        for trouble in causes.iter().filter(|it| it.cause.is_about_objects()).filter(is_ours) {
            let (cause, unnamed) = (&trouble.cause, trouble.cause.count.saturating_sub(trouble.cause.names.len()));
            if cause.names.contains(&self.key()) {
                self.causes.push(trouble.clone());
            } else if unnamed > 0 {
                let (some, state, reason) = (counted(unnamed, "object"), &cause.state, &cause.reason);
                doubts.push(format!("It may be among {some} {state} for {reason} that the summary does not name."));
            }
        }
        doubts
    }

    fn note_operator(&mut self, operator: Operator) {
        let title = operator.title();
        let parts: Vec<_> = operator.causes.into_iter().filter(|it| !it.cause.is_about_objects()).collect();
        let own_watches =
            [self.resource.clone(), format!("{}/{}", self.namespace.as_deref().unwrap_or(""), self.resource)];
        if parts.iter().any(|it| !it.stale && it.cause.names.iter().any(|name| own_watches.contains(name))) {
            self.find(Verdict::Broken, format!("{title} cannot watch its type, so changes to it are not seen."));
        } else if !parts.is_empty() {
            self.unknowns.push(format!("{title} has broken parts, which may hold it up."));
        } else if operator.replicas.iter().any(|it| it.ready == Some(false) || it.live == Some(false)) {
            self.unknowns.push(format!("A replica of {title} is not ready."));
        }
        self.unknowns.extend(operator.unknowns.iter().map(|unknown| format!("{title}: {unknown}")));
        self.broken_parts.extend(parts);
        self.operators.push(title);
    }

    fn find(&mut self, verdict: Verdict, finding: String) {
        self.verdict = self.verdict.max(verdict);
        self.findings.push(finding);
    }

    fn concluded(mut self) -> Self {
        self.verdict = worst(self.causes.iter().map(Trouble::verdict).chain([self.verdict]), &self.unknowns);
        self
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{Value, json};

    use super::{
        super::report::tests::{cause, heard},
        *,
    };

    /// The verdict on the cat `n/tom` in generation 2, with this status and this summary of this age.
    fn verdict(status: Value, age: u64, summary: Value) -> Verdict {
        let metadata = json!({"generation": 2, "creationTimestamp": Timestamp::UNIX_EPOCH});
        let object = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
        let install = Install { replicas: vec![heard(Some(age), summary)], ..Default::default() };
        let survey = Survey { installs: [(("n".into(), "o".into()), install)].into(), gaps: Vec::new() };
        let blank = Explanation::new("cats.a.io".into(), Some("n".into()), "tom".into());
        blank.by_cluster(Facts::of(&object, Timestamp::MAX), survey).verdict
    }

    #[test]
    fn a_summary_clears_an_object_only_if_it_would_have_named_it() {
        let with = |cause| json!({"causes": [cause]});
        let cases = [
            (json!({}), Verdict::Fine),
            (with(cause("object", "failing", 1, &["n/felix"])), Verdict::Fine),
            (with(cause("object", "failing", 2, &["n/felix"])), Verdict::Unknown),
            (with(cause("object", "failing", 9, &["n/tom"])), Verdict::Failing),
            (with(cause("object", "waiting", 9, &["n/tom"])), Verdict::Waiting),
            (with(cause("watch", "failing", 1, &["pods"])), Verdict::Unknown),
            (with(cause("watch", "failing", 1, &["n/cats.a.io"])), Verdict::Broken),
            (json!({"cut": true}), Verdict::Unknown),
            (json!({"ready": false}), Verdict::Unknown),
            (json!({"controllers": []}), Verdict::Unknown),
            (json!({"controllers": [{"name": "cat", "resources": ["cats.a.io"], "narrowed": true}]}), Verdict::Unknown),
        ];
        for (summary, expected) in cases {
            assert_eq!(verdict(Value::Null, 0, summary.clone()), expected, "{summary}");
            assert_eq!(verdict(Value::Null, 91, summary.clone()), Verdict::Unknown, "stale: {summary}");
        }
    }

    #[test]
    fn conditions_tell_what_a_summary_cannot() {
        let status =
            |name, value, seen| json!({"conditions": [{"type": name, "status": value, "observedGeneration": seen}]});
        let cases = [
            (status("Ready", "True", 2), Verdict::Fine),
            (status("Ready", "True", 1), Verdict::Waiting),
            (status("Ready", "False", 2), Verdict::Waiting),
            (status("Stalled", "True", 2), Verdict::Failing),
            (json!({"conditions": "none"}), Verdict::Unknown),
        ];
        for (status, expected) in cases {
            let unnamed = json!({"causes": [cause("object", "failing", 9, &[])]});
            assert_eq!(verdict(status.clone(), 0, unnamed), expected, "{status}");
        }
    }
}
