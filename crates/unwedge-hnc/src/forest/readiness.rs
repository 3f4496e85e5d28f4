//! Whether a subnamespace can be used, and when its anchor has to say so anew.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::conditions::MAX_MESSAGE_CHARS;
use crate::api::{AnchorState, AnchorStatus, Condition, READY, SubnamespaceAnchor};

#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    Ready,
    /// Work is under way. That is no news, or each restart and each new source would rewrite every anchor.
    Pending,
    /// A type cannot be read. A namespace that had its copies has them still.
    Unverified(String),
    /// With the reason and the message.
    Unready(&'static str, String),
}

impl Readiness {
    /// The status to write, unless the anchor's will do.
    ///
    /// With no status subresource, the write itself raises the generation. So it names the generation that it will
    /// make, which is right because it holds only for the version that was read.
    pub fn status(&self, state: AnchorState, anchor: &SubnamespaceAnchor, now: Timestamp) -> Option<AnchorStatus> {
        let is_same_state = anchor.status.status == state.to_string();
        let (status, reason, message) = match self {
            Self::Pending if is_same_state => return None,
            Self::Unverified(_) if is_same_state && anchor.was_ready() => return None,
            Self::Ready => ("True", "CopiesInPlace", ""),
            Self::Pending if state == AnchorState::Ok => ("False", "CopiesPending", "the copies are being made"),
            Self::Pending => ("False", "NamespacePending", "the namespace is being created"),
            Self::Unverified(message) => ("False", "TypeUnavailable", &**message),
            Self::Unready(reason, message) => ("False", *reason, &**message),
        };
        let since = anchor.ready().filter(|known| known.status == status).map(|it| it.last_transition_time.clone());
        let at = |observed_generation| AnchorStatus {
            status: state.to_string(),
            observed_generation,
            conditions: vec![Condition {
                type_: READY.into(),
                status: status.into(),
                reason: reason.into(),
                message: message.chars().take(MAX_MESSAGE_CHARS).collect(),
                last_transition_time: since.clone().unwrap_or(Time(now)),
                observed_generation,
            }],
        };
        let generation = anchor.metadata.generation.unwrap_or_default();
        (at(Some(generation)) != anchor.status).then(|| at(Some(generation + 1)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn one_write_settles_it(
            steps in prop::collection::vec((
                select(vec![AnchorState::Missing, AnchorState::Ok]),
                select(vec![
                    Readiness::Ready,
                    Readiness::Pending,
                    Readiness::Unverified("x".into()),
                    Readiness::Unready("Why", "x".into()),
                ]),
                0..2i64,
            ), 1..8),
        ) {
            let mut anchor = SubnamespaceAnchor::default();
            for (at, (state, readiness, edits)) in (0..).zip(steps) {
                let (now, generation) = (Timestamp::from_second(at).unwrap(), anchor.metadata.generation.unwrap_or(1) + edits);
                anchor.metadata.generation = Some(generation);
                if let Some(status) = readiness.status(state, &anchor, now) {
                    prop_assert_eq!(status.observed_generation, Some(generation + 1));
                    (anchor.status, anchor.metadata.generation) = (status, Some(generation + 1));
                    prop_assert_eq!(anchor.was_ready(), readiness == Readiness::Ready);
                }
                prop_assert_eq!(&anchor.status.status, &state.to_string());
                prop_assert_eq!(readiness.status(state, &anchor, Timestamp::MAX), None);
                if matches!(readiness, Readiness::Ready | Readiness::Unready(..)) {
                    prop_assert_eq!(anchor.status.observed_generation, anchor.metadata.generation);
                    prop_assert_eq!(anchor.was_ready(), readiness == Readiness::Ready);
                }
            }
        }
    }
}
