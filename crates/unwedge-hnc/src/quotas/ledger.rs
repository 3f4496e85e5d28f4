//! The account of one subtree: what its namespaces were last counted to use, and what has been promised since.
//!
//! The API server raises a quota's `status.used` by an update that holds for one resourceVersion. So a claim names that
//! version and the total that is asked for. However often the update is tried, it claims the same; and once the quota
//! has a later version, the claim has been stored or never will be.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Amounts, Limit, Quantity, amount};

/// It keeps a ledger far below the size of a ConfigMap.
const MOST_CLAIMS: usize = 1000;

/// This is a stored format. See `docs/hnc-quotas.md`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// A ledger from a backup has versions that mean nothing here.
    namespace_uid: String,
    /// Whoever counts next must have seen the quotas up to this version, or would miss what was claimed.
    as_of: u64,
    used: Amounts,
    /// By namespace.
    claims: BTreeMap<String, Claim>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
struct Claim {
    version: u64,
    /// No more than the namespace's part in `used`.
    from: Amounts,
    to: Amounts,
}

/// An update of a generated quota's `status.used`, which is not stored yet.
#[derive(Clone, Debug)]
pub struct Update {
    pub namespace: String,
    /// The version that it would replace.
    pub version: u64,
    pub old: Amounts,
    pub new: Amounts,
}

/// One version of a generated quota.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub version: u64,
    pub used: Amounts,
}

/// A subtree, as a cache shows it.
#[derive(Debug)]
pub struct Count {
    pub namespace_uid: String,
    /// The cache has every change of a quota up to this version.
    pub position: u64,
    pub resources: BTreeSet<String>,
    /// Each namespace of the subtree, with its quota if it has one.
    pub members: BTreeMap<String, Option<Usage>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// The name of the limit, and the figures.
    Exceeded(String, String),
    /// The quota has a later version, so the update cannot be stored.
    Outdated,
    /// The leader has to count first.
    Uncounted,
}

impl Update {
    pub fn raises(&self, resource: &str) -> bool {
        amount(&self.new, resource) > amount(&self.old, resource)
    }
}

impl Claim {
    fn beyond_count(&self, resource: &str) -> Quantity {
        (amount(&self.to, resource) - amount(&self.from, resource)).max(Quantity::default())
    }
}

impl Ledger {
    pub fn used(&self) -> &Amounts {
        &self.used
    }

    /// Each namespace with a claim, and the version that it is for.
    pub fn claims(&self) -> impl Iterator<Item = (&String, u64)> {
        self.claims.iter().map(|(namespace, claim)| (namespace, claim.version))
    }

    /// Enters the update if it fits all limits, and otherwise changes nothing.
    pub fn book(&mut self, update: &Update, limits: &[Limit]) -> Result<(), Refusal> {
        let mut limited = limits.iter().flat_map(|limit| limit.hard.keys());
        if limited.any(|resource| update.raises(resource) && !self.used.contains_key(resource)) {
            return Err(Refusal::Uncounted);
        }
        let claim = match self.claims.get(&update.namespace) {
            Some(earlier) if earlier.version > update.version => return Err(Refusal::Outdated),
            None if self.claims.len() >= MOST_CLAIMS => return Err(Refusal::Uncounted),
            earlier => self.claim_after(earlier.unwrap_or(&Claim::default()), update),
        };
        for limit in limits {
            let excess = |(resource, hard): (&String, &Quantity)| {
                let others = self.claims.iter().filter(|(namespace, _)| **namespace != update.namespace);
                let claimed = others.map(|(_, claim)| claim).chain([&claim]).map(|claim| claim.beyond_count(resource));
                let total = amount(&self.used, resource) + claimed.sum();
                let requested = amount(&update.new, resource) - amount(&update.old, resource);
                let used = total - requested;
                (total > *hard).then(|| {
                    format!("requested: {resource}={requested}, used: {resource}={used}, limited: {resource}={hard}")
                })
            };
            let excesses = Vec::from_iter(limit.hard.iter().filter(|(it, _)| update.raises(it)).filter_map(excess));
            if !excesses.is_empty() {
                return Err(Refusal::Exceeded(limit.name.clone(), excesses.join(", ")));
            }
        }
        self.claims.insert(update.namespace.clone(), claim);
        Ok(())
    }

    fn claim_after(&self, earlier: &Claim, update: &Update) -> Claim {
        let mut claim = Claim { version: update.version, ..Claim::default() };
        for resource in self.used.keys().filter(|it| update.raises(it) || earlier.to.contains_key(*it)) {
            let (old, new) = (amount(&update.old, resource), amount(&update.new, resource));
            // Of the updates for one version, any one may be stored, and only one.
            let rival = earlier.to.get(resource).filter(|_| earlier.version == update.version);
            claim.from.insert(resource.clone(), earlier.from.get(resource).map_or(old, |from| old.min(*from)));
            claim.to.insert(resource.clone(), old.max(new).max(rival.copied().unwrap_or_default()));
        }
        claim
    }

    /// The ledger with a new count, and without the claims that this has decided. None if the count is too old for it.
    pub fn settled(&self, count: &Count) -> Option<Self> {
        let blank = Self::default();
        let before = if self.namespace_uid == count.namespace_uid { self } else { &blank };
        if count.position < before.as_of {
            return None;
        }
        let total = |resource: &str| count.members.values().flatten().map(|it| amount(&it.used, resource)).sum();
        let mut after = Self {
            namespace_uid: count.namespace_uid.clone(),
            as_of: before.as_of,
            used: count.resources.iter().map(|resource| (resource.clone(), total(resource))).collect(),
            claims: BTreeMap::new(),
        };
        for (namespace, claim) in &before.claims {
            let counted = match count.members.get(namespace) {
                Some(Some(usage)) if usage.version > claim.version => {
                    after.as_of = after.as_of.max(usage.version);
                    continue;
                }
                Some(Some(usage)) => &usage.used,
                Some(None) if count.position < claim.version => &blank.used,
                // The quota has been deleted, or the namespace has left.
                _ => continue,
            };
            let from = claim.to.keys().map(|resource| (resource.clone(), amount(counted, resource))).collect();
            after.claims.insert(namespace.clone(), Claim { from, ..claim.clone() });
        }
        Some(after)
    }
}
