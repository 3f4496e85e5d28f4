use proptest::prelude::*;

use super::*;

const REASONS: [&str; 5] =
    [reason::UNREACHABLE, reason::UNAUTHORIZED, reason::FORBIDDEN, reason::TYPE_MISSING, reason::THROTTLED];

fn failure(reason: &'static str, phase: Phase) -> Failure {
    let retry_after = (reason == reason::THROTTLED).then_some(Duration::from_secs(1));
    Failure { reason, phase, retry_after, was_silent: false, is_expired: false }
}

fn watching(seed: u64) -> Recovery {
    let mut recovery = Recovery { pacing: Pacing::seeded(seed), ..Default::default() };
    recovery.listed();
    assert!(recovery.opened());
    recovery.proven();
    recovery
}

/// Lets every request succeed, and returns the steps taken until the cache is good.
fn heal(recovery: &mut Recovery) -> Vec<Step> {
    let mut steps = Vec::new();
    loop {
        steps.push(recovery.step());
        match recovery.step() {
            Step::List => recovery.listed(),
            Step::Check => recovery.checked(false),
            Step::Watch if recovery.opened() => return steps,
            Step::Watch => {}
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_outage_is_reported_soon_probed_gently_and_verified(
        seed: u64,
        reasons in prop::collection::vec(prop::sample::select(&REASONS[..]), 1..4),
        seconds in 4u64..900,
    ) {
        let (mut recovery, start) = (watching(seed), Instant::now());
        let (mut age, mut requests, mut reported_at) = (Duration::ZERO, 0, None);
        while age < Duration::from_secs(seconds) {
            let failure = failure(reasons[requests % reasons.len()], Phase::Request);
            let Verdict { report, pause, .. } = recovery.failed(failure, start + age);
            reported_at = reported_at.or(report.then_some(age));
            prop_assert!(pause <= (age / 20).clamp(Duration::from_secs(2), Duration::from_secs(30)));
            prop_assert!(pause >= failure.retry_after.unwrap_or(SHORTEST_PAUSE));
            (age, requests) = (age + pause, requests + 1);
        }
        prop_assert!(reported_at.is_some_and(|at| at >= GRACE && at < Duration::from_secs(3)), "{reported_at:?}");
        prop_assert!(requests as u64 <= 6 + seconds);
        let lists = heal(&mut recovery).iter().filter(|step| **step == Step::List).count();
        match reasons.iter().filter(|reason| **reason != reason::THROTTLED).count() {
            0 => prop_assert_eq!(lists, 0),
            _ => prop_assert_eq!(lists, 1),
        }
    }

    #[test]
    fn an_edited_crd_is_no_trouble(seed: u64, throttled in 0..3, expired: bool) {
        let (mut recovery, mut now) = (watching(seed), Instant::now());
        recovery.ended(false);
        let expiry = Failure { is_expired: true, ..failure(reason::FAILED, Phase::YoungWatch) };
        for failure in (0..throttled).map(|_| failure(reason::THROTTLED, Phase::Request)).chain(expired.then_some(expiry)) {
            let verdict = recovery.failed(failure, now);
            prop_assert!(!verdict.report);
            now += verdict.pause;
        }
        prop_assert_eq!(heal(&mut recovery).contains(&Step::List), expired);
    }
}

#[test]
fn a_reset_connection_is_resumed_and_a_silent_one_is_reported_and_verified() {
    let reset = failure(reason::UNREACHABLE, Phase::ProvenWatch);
    let mut recovery = watching(1);
    assert!(!recovery.failed(reset, Instant::now()).report);
    assert_eq!(heal(&mut recovery), [Step::Check, Step::Watch]);
    recovery.proven();
    assert!(recovery.failed(Failure { was_silent: true, ..reset }, Instant::now()).report);
    assert_eq!(heal(&mut recovery), [Step::Watch, Step::List, Step::Watch]);
}

#[test]
fn lists_that_keep_expiring_are_reported_and_slowed() {
    let (mut recovery, start) = (watching(1), Instant::now());
    let expiry = Failure { is_expired: true, ..failure(reason::FAILED, Phase::YoungWatch) };
    let verdicts: Vec<_> = (0..4).map(|second| recovery.failed(expiry, start + Duration::from_secs(second))).collect();
    assert_eq!(verdicts.iter().map(|verdict| verdict.report).collect::<Vec<_>>(), [false, false, true, true]);
    assert!(verdicts[0].pause < SHORTEST_PAUSE && verdicts[3].pause > GRACE);
    assert!(recovery.needs_proof());
}
