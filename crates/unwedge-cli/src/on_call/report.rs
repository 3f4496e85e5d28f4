//! Judges operators by what their replicas say. No I/O; ages are passed in.

use std::collections::BTreeMap;

use serde::Serialize;
use unwedge::{
    internals::{
        leases::describe,
        summary::{QUIET_AFTER, Summary},
    },
    status::{Bucket, Status},
};

use super::{
    survey::{Heard, Install, Survey},
    trouble::{Trouble, Verdict, counted, seconds_between},
};

#[derive(Debug, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    pub operators: Vec<Operator>,
    /// Why the list may be incomplete.
    pub unknowns: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Operator {
    /// `/statusz` does not tell it.
    pub namespace: Option<String>,
    pub name: String,
    pub verdict: Verdict,
    pub replicas: Vec<Replica>,
    pub causes: Vec<Trouble>,
    pub unknowns: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    pub name: String,
    pub lease: Option<String>,
    pub verdict: Verdict,
    pub quiet: bool,
    pub cut: bool,
    /// Why its summary cannot be read.
    pub unreadable: Option<String>,
    /// None unless it is known for the present, like the next two.
    pub ready: Option<bool>,
    pub live: Option<bool>,
    pub up_seconds: Option<u64>,
    pub heard_seconds_ago: Option<u64>,
    /// `leader`, `standby`, its buckets, or `all` if it takes no part in an election.
    pub holds: Option<String>,
    #[serde(skip)]
    buckets: Option<u16>,
}

impl Report {
    pub fn of_survey(Survey { installs, mut gaps }: Survey) -> Self {
        if installs.is_empty() {
            gaps.push("No operator that is built on unwedge was found. Check --context and --namespace.".into());
        }
        let operators = installs.iter().map(|((namespace, name), install)| Operator::of(namespace, name, install));
        Self::new(operators.collect(), gaps)
    }

    pub fn of_status(status: &Status) -> Self {
        let causes: Vec<_> = status.causes.iter().map(|it| Trouble::in_full(it, &status.replica, status.now)).collect();
        let mut replica = Replica::present(&status.into(), 0, &causes);
        let owned =
            status.leases.iter().filter(|lease| lease.owned).map(|lease| (lease.bucket, status.replica.clone()));
        replica.note_share(&owned.collect());
        let mut unknowns = Vec::new();
        if status.leases.iter().any(|lease| !lease.owned) {
            unknowns.push("This replica tells only of the objects whose Lease it holds; see `unwedge status`.".into());
        }
        let (name, verdict) = (status.operator.clone(), worst([replica.verdict].into_iter(), &unknowns));
        Self::new(
            vec![Operator { namespace: None, name, verdict, replicas: vec![replica], causes, unknowns }],
            Vec::new(),
        )
    }

    fn new(operators: Vec<Operator>, unknowns: Vec<String>) -> Self {
        Self { verdict: worst(operators.iter().map(|it| it.verdict), &unknowns), operators, unknowns }
    }
}

impl Operator {
    pub fn of(namespace: &str, name: &str, install: &Install) -> Self {
        let (mut replicas, causes): (Vec<_>, Vec<_>) = install.replicas.iter().map(Replica::of).unzip();
        replicas.iter_mut().for_each(|replica| replica.note_share(&install.holders));
        replicas.sort_by_key(|it| (it.quiet, it.heard_seconds_ago.filter(|_| it.quiet), it.name.clone()));
        let count = |is_so: fn(&Replica) -> bool| replicas.iter().filter(|replica| is_so(replica)).count();
        let (heard, quiet, cut) = (count(|it| it.ready.is_some()), count(|it| it.quiet), count(|it| it.cut));
        let pods = format!("kubectl -n {namespace} get pods");

        let mut unknowns = Vec::new();
        match install.wanted {
            Some(0) if heard == 0 => unknowns.push("Its Deployment is scaled to 0, so nothing is reconciled.".into()),
            _ if replicas.is_empty() => unknowns.push(format!(
                "It is installed, but has no summary: it does not run, or cannot write Leases. See `{pods}`."
            )),
            Some(wanted) if heard < wanted => {
                unknowns
                    .push(format!("Its Deployment asks for {}, with {heard} reporting.", counted(wanted, "replica")));
            }
            _ => {}
        }
        if quiet > 0 {
            let quiet = counted(quiet, "replica");
            unknowns.push(format!("{quiet} went quiet: crashed, cut off, or no longer let in. See `{pods}`."));
        }
        if cut > 0 {
            unknowns.push(format!("The summary of {} is cut short; --url shows all.", counted(cut, "replica")));
        }
        unknowns.extend(gaps_in_cover(&replicas, &install.holders));
        let unreadable = replicas.iter().filter_map(|it| Some((&it.name, it.unreadable.as_ref()?)));
        unknowns.extend(unreadable.map(|(name, why)| format!("The summary of {name} cannot be read: {why}.")));

        let verdict = worst(replicas.iter().map(|it| it.verdict), &unknowns);
        let causes = Trouble::merge(causes.concat());
        Self { namespace: Some(namespace.into()), name: name.into(), verdict, replicas, causes, unknowns }
    }

    pub fn title(&self) -> String {
        self.namespace.as_ref().map_or_else(|| self.name.clone(), |namespace| format!("{namespace}/{}", self.name))
    }
}

impl Replica {
    fn of(Heard { replica, lease, age, summary }: &Heard) -> (Self, Vec<Trouble>) {
        let fresh_age = age.filter(|age| *age <= QUIET_AFTER.as_secs());
        let troubles = |summary: &Summary| {
            let causes = summary.causes.iter().map(|cause| {
                let age = seconds_between(cause.since, summary.written) + fresh_age.unwrap_or(0);
                Trouble::summarized(cause, replica, age, fresh_age.is_none())
            });
            causes.collect::<Vec<_>>()
        };
        let causes = summary.as_ref().map(troubles).unwrap_or_default();
        let known = match (summary, fresh_age) {
            (Ok(summary), Some(age)) => Self::present(summary, age, &causes),
            _ => Self {
                verdict: Verdict::Unknown,
                quiet: fresh_age.is_none() && (age.is_some() || summary.is_ok()),
                unreadable: summary.as_ref().err().cloned(),
                ..Self::default()
            },
        };
        (Self { name: replica.clone(), lease: Some(lease.clone()), heard_seconds_ago: *age, ..known }, causes)
    }

    fn note_share(&mut self, holders: &BTreeMap<Bucket, String>) {
        let held: Vec<_> = holders.iter().filter(|(_, holder)| **holder == self.name).map(|(it, _)| *it).collect();
        self.holds = match (self.buckets, self.ready) {
            (None, Some(_)) => Some("all".into()),
            (None, None) if held.is_empty() => None,
            _ => Some(describe(&held)),
        };
    }

    fn present(summary: &Summary, age: u64, causes: &[Trouble]) -> Self {
        let own =
            [(!summary.live, Verdict::Broken), (summary.cut, Verdict::Unknown), (!summary.ready, Verdict::Waiting)];
        let own = own.into_iter().filter_map(|(is_so, verdict)| is_so.then_some(verdict));
        Self {
            name: summary.replica.clone(),
            verdict: worst(causes.iter().map(Trouble::verdict).chain(own), &[]),
            cut: summary.cut,
            buckets: summary.buckets,
            ready: Some(summary.ready),
            live: Some(summary.live),
            up_seconds: Some(seconds_between(summary.started, summary.written) + age),
            heard_seconds_ago: Some(age),
            ..Self::default()
        }
    }
}

/// The buckets of which no summary tells.
fn gaps_in_cover(replicas: &[Replica], holders: &BTreeMap<Bucket, String>) -> Vec<String> {
    let Some(wanted) = replicas.iter().find_map(|replica| replica.buckets) else { return Vec::new() };
    // During a rollout, the count that is held is the one in force.
    let count = holders.keys().next().map_or(wanted, |bucket| bucket.count);
    let unheld: Vec<_> = Bucket::all(count).filter(|bucket| !holders.contains_key(bucket)).collect();
    let mut gaps: Vec<_> = holders.values().filter(|holder| replicas.iter().all(|it| it.name != **holder)).collect();
    gaps.sort();
    gaps.dedup();
    let mut gaps: Vec<_> = gaps.iter().map(|holder| format!("{holder} holds a Lease, and has no summary.")).collect();
    match (unheld.is_empty(), count) {
        (true, _) => {}
        (false, 1) => gaps.push("No replica leads, so nothing is reconciled.".into()),
        (false, _) => gaps.push(format!("No replica holds buckets {}, so their objects wait.", describe(&unheld))),
    }
    gaps
}

pub fn worst(verdicts: impl Iterator<Item = Verdict>, unknowns: &[String]) -> Verdict {
    verdicts.chain((!unknowns.is_empty()).then_some(Verdict::Unknown)).max().unwrap_or_default()
}

#[cfg(test)]
pub mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    /// A healthy replica whose controller `cat` has `cats.a.io`, with these fields replaced.
    pub fn heard(age: Option<u64>, fields: Value) -> Heard {
        let mut summary = json!({
            "version": 1, "operator": "o", "replica": "r", "ready": true, "live": true, "cut": false, "causes": [],
            "started": "2027-01-01T00:00:00Z", "written": "2027-01-01T00:01:00Z",
            "controllers": [{"name": "cat", "resources": ["cats.a.io"]}],
        });
        summary.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        Heard { replica: "r".into(), lease: "l".into(), age, summary: Ok(serde_json::from_value(summary).unwrap()) }
    }

    pub fn cause(subject: &str, state: &str, count: usize, names: &[&str]) -> Value {
        json!({
            "subject": subject, "controller": "cat", "state": state, "reason": "Some", "since": "2027-01-01T00:00:30Z",
            "count": count, "names": names,
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_whole_fresh_and_clean_summaries_of_all_replicas_are_fine(
            flaws in prop::collection::vec(0u8..20, 0..4),
            wanted in prop::option::of(0usize..4),
            age in 0u64..=90,
        ) {
            let replicas = flaws.iter().map(|flaw| match flaw {
                0 => heard(Some(91 + age), json!({})),
                1 => heard(None, json!({})),
                2 => heard(Some(age), json!({"cut": true})),
                3 => heard(Some(age), json!({"ready": false})),
                4 => heard(Some(age), json!({"live": false})),
                5 => heard(Some(age), json!({"causes": [cause("novelty", "novel", 1, &[])]})),
                6 => Heard { summary: Err("odd".into()), ..heard(Some(age), json!({})) },
                _ => heard(Some(age), json!({})),
            });
            let operator = Operator::of("n", "o", &Install { wanted, replicas: replicas.collect(), ..Default::default() });
            let is_fine = flaws.iter().all(|flaw| *flaw > 6) && flaws.len() >= wanted.unwrap_or(0).max(1);
            prop_assert_eq!(operator.verdict == Verdict::Fine, is_fine);
        }
    }

    #[test]
    fn a_bucket_with_no_holder_that_reports_is_not_fine() {
        let unknowns = |holders: &[&str]| {
            let holders = Bucket::all(3).zip(holders.iter().map(|&holder| holder.into())).collect();
            let replicas = vec![heard(Some(0), json!({"buckets": 3}))];
            let operator = Operator::of("n", "o", &Install { wanted: None, replicas, holders });
            (operator.replicas[0].holds.clone().unwrap(), operator.unknowns.concat())
        };
        assert_eq!(unknowns(&["r", "r", "r"]), ("1-3 of 3".into(), String::new()));
        assert_eq!(unknowns(&["r", "x", "r"]), ("1,3 of 3".into(), "x holds a Lease, and has no summary.".into()));
        assert_eq!(unknowns(&["r"]).1, "No replica holds buckets 2-3 of 3, so their objects wait.");
    }

    #[test]
    fn a_cause_of_several_replicas_shows_once_and_a_quiet_one_apart() {
        let says = |age, count, names| heard(Some(age), json!({"causes": [cause("object", "failing", count, names)]}));
        let replicas = vec![says(500, 9, &["n/z"]), says(10, 2, &["n/a", "n/b"]), says(0, 2, &["n/b", "n/c"])];
        let operator = Operator::of("n", "o", &Install { replicas, ..Default::default() });
        let shown: Vec<_> = operator.causes.iter().map(|it| (it.cause.count, it.age_seconds, it.stale)).collect();
        assert_eq!((operator.verdict, shown), (Verdict::Failing, vec![(3, 40, false), (9, 30, true)]));
    }
}
