//! Asks the API server who a caller is and whether they may look, and stays useful while it cannot be asked.

use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use foldhash::HashMap;
use http::{StatusCode, header, request::Parts};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Semaphore;

use super::routes::{Response, plain};
use crate::client::{Client, Fault};

const ALLOWED_FOR: Duration = Duration::from_secs(60);
const REFUSED_FOR: Duration = Duration::from_secs(10);
/// These endpoints explain outages of the API server, so they must outlast one.
const ALLOWED_IN_OUTAGE_FOR: Duration = Duration::from_secs(3600);
const REVIEW_DEADLINE: Duration = Duration::from_secs(5);
/// A caller who would stay allowed anyway is not kept waiting.
const RENEWAL_DEADLINE: Duration = Duration::from_secs(1);
const MAX_VERDICTS: usize = 1024;
const MAX_REVIEWS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Allowed,
    Unknown,
    Denied,
}

/// A hash of the path and the token.
type Caller = Vec<u8>;

#[derive(Default)]
struct Verdicts(HashMap<Caller, (Verdict, Instant)>);

impl Verdicts {
    fn fresh(&self, caller: &Caller, now: Instant) -> Option<Verdict> {
        let &(verdict, at) = self.0.get(caller)?;
        (now - at < if verdict == Verdict::Allowed { ALLOWED_FOR } else { REFUSED_FOR }).then_some(verdict)
    }

    fn was_allowed(&self, caller: &Caller, now: Instant) -> bool {
        self.0.get(caller).is_some_and(|&(verdict, at)| verdict == Verdict::Allowed && now - at < ALLOWED_IN_OUTAGE_FOR)
    }

    fn enter(&mut self, caller: Caller, verdict: Verdict, now: Instant) {
        if self.0.len() >= MAX_VERDICTS {
            // Refusals go first, so that strangers cannot push out who must stay allowed.
            let least = self.0.iter().min_by_key(|(_, (verdict, at))| (*verdict == Verdict::Allowed, *at));
            least.map(|(caller, _)| caller.clone()).map(|least| self.0.remove(&least));
        }
        self.0.insert(caller, (verdict, now));
    }
}

pub(super) struct Reviews {
    client: Client,
    verdicts: Mutex<Verdicts>,
    room: Semaphore,
}

impl Reviews {
    pub fn new(client: Client) -> Self {
        Self { client, verdicts: Mutex::default(), room: Semaphore::new(MAX_REVIEWS_AT_ONCE) }
    }

    pub async fn admit(&self, request: &Parts) -> Result<(), Response> {
        let path = request.uri.path();
        let credentials =
            request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let verdict = match credentials
            .filter(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && !token.trim().is_empty())
        {
            Some((_, token)) => self.verdict(path, token.trim()).await,
            None => Ok(Verdict::Unknown),
        };
        Err(match verdict {
            Ok(Verdict::Allowed) => return Ok(()),
            Ok(Verdict::Unknown) => plain(StatusCode::UNAUTHORIZED, "send a bearer token that the API server knows\n"),
            Ok(Verdict::Denied) => {
                plain(StatusCode::FORBIDDEN, format!("this needs the verb get on the non-resource URL {path}\n"))
            }
            Err(reason) => {
                let text = format!(
                    "callers cannot be reviewed now ({reason}); use kubectl port-forward to --local-bind-address\n"
                );
                plain(StatusCode::SERVICE_UNAVAILABLE, text)
            }
        })
    }

    /// Fails with a reason word.
    async fn verdict(&self, path: &str, token: &str) -> Result<Verdict, &'static str> {
        let caller: Caller = digest(&SHA256, format!("{path} {token}").as_bytes()).as_ref().into();
        if let Some(verdict) = self.verdicts.lock().fresh(&caller, Instant::now()) {
            return Ok(verdict);
        }
        let was_allowed = self.verdicts.lock().was_allowed(&caller, Instant::now());
        let review = async {
            let _place = self.room.acquire().await;
            self.review(path, token).await
        };
        let reviewed = tokio::time::timeout(if was_allowed { RENEWAL_DEADLINE } else { REVIEW_DEADLINE }, review).await;
        match reviewed.unwrap_or_else(|_| Err(Fault::silence("no review in time"))) {
            Ok(verdict) => {
                self.verdicts.lock().enter(caller, verdict, Instant::now());
                Ok(verdict)
            }
            Err(_) if was_allowed => Ok(Verdict::Allowed),
            Err(fault) => Err(fault.reason),
        }
    }

    async fn review(&self, path: &str, token: &str) -> Result<Verdict, Fault> {
        let identity = self.client.review("authentication.k8s.io", "TokenReview", json!({"token": token})).await?;
        if identity["authenticated"] != true {
            return Ok(Verdict::Unknown);
        }
        let user = &identity["user"];
        let question = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "nonResourceAttributes": {"path": path, "verb": "get"},
        });
        let answer = self.client.review("authorization.k8s.io", "SubjectAccessReview", question).await?;
        Ok(if answer["allowed"] == true { Verdict::Allowed } else { Verdict::Denied })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn who_was_allowed_is_remembered_for_an_hour_however_many_strangers_call() {
        let (mut verdicts, start, known) = (Verdicts::default(), Instant::now(), vec![1]);
        verdicts.enter(known.clone(), Verdict::Allowed, start);
        let later = |seconds| start + Duration::from_secs(seconds);
        for stranger in 0..2 * MAX_VERDICTS {
            verdicts.enter(stranger.to_be_bytes().into(), Verdict::Unknown, later(1));
        }
        assert_eq!(verdicts.0.len(), MAX_VERDICTS);
        assert_eq!([59, 61].map(|age| verdicts.fresh(&known, later(age))), [Some(Verdict::Allowed), None]);
        assert_eq!([3599, 3601].map(|age| verdicts.was_allowed(&known, later(age))), [true, false]);
        verdicts.enter(known.clone(), Verdict::Denied, later(70));
        assert!(!verdicts.was_allowed(&known, later(71)));
    }
}
