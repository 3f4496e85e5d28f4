//! The account of one subtree: what its namespaces were last counted to use, and what has been promised since.
//!
//! The API server raises a quota's `status.used` by an update that holds for one resourceVersion. So a claim names that
//! version and the total that is asked for. However often the update is tried, it claims the same; and once the quota
//! has a later version, the claim has been stored or never will be.
//!
//! The object itself is stored after that, so a recount by Kubernetes can miss it, and lower `status.used` too far. So a
//! claim stays as a floor under its namespace's usage, until a recount that was made safely after it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Amounts, Limit, Quantity, amount};

/// It keeps a ledger below the size of a ConfigMap.
const MOST_CLAIMS: usize = 1000;

/// This is a stored format. See `docs/hnc-quotas.md`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// A ledger from a backup has versions that mean nothing here.
    namespace_uid: String,
    /// The latest version that is counted. Whoever counts next must have seen it, or would miss what was claimed.
    as_of: u64,
    used: Amounts,
    /// By namespace.
    claims: BTreeMap<String, Claim>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
struct Claim {
    version: u64,
    /// The namespace's part in `used`.
    from: Amounts,
    /// Empty once the quota has a later version.
    to: Amounts,
    /// The most that the namespace may hold, if each rise was stored and no fall was real.
    floor: Amounts,
    /// An earlier `version` and `floor`. A recount can settle those while the rises go on.
    sealed: Option<(u64, Amounts)>,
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
    /// `used` misses nothing that was admitted up to this version. See [`super::RECOUNT`].
    pub recounted: u64,
}

/// A namespace whose usage has risen since it was last safely recounted.
pub struct Rise<'a> {
    pub namespace: &'a String,
    /// The recount has to be for a later version than this.
    pub version: u64,
    /// Whether its floor holds room that Kubernetes takes for free.
    pub is_in_doubt: bool,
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
    fn beyond_count(&self, amounts: &Amounts, resource: &str) -> Quantity {
        (amount(amounts, resource) - amount(&self.from, resource)).max(Quantity::default())
    }

    /// None if nothing is left of it.
    fn settled(&self, usage: &Usage) -> Option<Self> {
        if usage.recounted > self.version {
            return None;
        }
        let mut claim = self.clone();
        if usage.version > self.version {
            claim.to.clear();
        }
        let recounted = claim.sealed.take_if(|(version, _)| usage.recounted > *version);
        for (resource, floor) in &mut claim.floor {
            let counted = amount(&usage.used, resource);
            if let Some((_, sealed)) = &recounted {
                *floor = (*floor).min(counted + (*floor - amount(sealed, resource)));
            }
            *floor = (*floor).max(counted);
            claim.from.insert(resource.clone(), counted);
        }
        claim.sealed.get_or_insert_with(|| (claim.version, claim.floor.clone()));
        Some(claim)
    }
}

impl Ledger {
    pub fn used(&self) -> &Amounts {
        &self.used
    }

    /// Each namespace with a claim that may yet be stored, and the version that it is for.
    pub fn claims(&self) -> impl Iterator<Item = (&String, u64)> {
        self.claims
            .iter()
            .filter(|(_, claim)| !claim.to.is_empty())
            .map(|(namespace, claim)| (namespace, claim.version))
    }

    pub fn rises(&self) -> impl Iterator<Item = Rise<'_>> {
        self.claims.iter().map(|(namespace, claim)| Rise {
            namespace,
            version: claim.sealed.as_ref().map_or(claim.version, |(version, _)| *version),
            is_in_doubt: claim
                .floor
                .iter()
                .any(|(it, floor)| *floor > amount(&claim.from, it).max(amount(&claim.to, it))),
        })
    }

    /// For a claim that names a version which its quota never had.
    pub fn strike(&mut self, namespace: &str, version: u64) {
        self.claims.retain(|name, claim| name != namespace || claim.version != version);
    }

    /// Enters the update if it fits all limits, and otherwise changes nothing.
    pub fn book(&mut self, update: &Update, limits: &[Limit]) -> Result<(), Refusal> {
        let mut limited = limits.iter().flat_map(|limit| limit.hard.keys());
        if limited.any(|resource| update.raises(resource) && !self.used.contains_key(resource)) {
            return Err(Refusal::Uncounted);
        }
        let earlier = self.claims.get(&update.namespace);
        let claim = match earlier {
            Some(it) if it.version > update.version || (it.version == update.version && it.to.is_empty()) => {
                return Err(Refusal::Outdated);
            }
            None if self.claims.len() >= MOST_CLAIMS => return Err(Refusal::Uncounted),
            _ => self.claim_after(earlier.unwrap_or(&Claim::default()), update),
        };
        let others = || self.claims.iter().filter(|(namespace, _)| **namespace != update.namespace).map(|it| it.1);
        for limit in limits {
            let excess = |(resource, hard): (&String, &Quantity)| {
                // Its own part is less than was counted if the update shows a fall since.
                let own = amount(&claim.to, resource) - amount(&claim.from, resource);
                let total =
                    amount(&self.used, resource) + own + others().map(|it| it.beyond_count(&it.to, resource)).sum();
                let requested = amount(&update.new, resource) - amount(&update.old, resource);
                let used = total - requested;
                (total > *hard).then(|| {
                    format!("requested: {resource}={requested}, used: {resource}={used}, limited: {resource}={hard}")
                })
            };
            let excesses = Vec::from_iter(limit.hard.iter().filter(|(it, _)| update.raises(it)).filter_map(excess));
            if !excesses.is_empty() {
                // Without a claim the namespace's part is unknown, and only the next count can credit a fall.
                let may_have_fallen = earlier.is_none() && update.version > self.as_of;
                let exceeded = Refusal::Exceeded(limit.name.clone(), excesses.join(", "));
                return Err(if may_have_fallen { Refusal::Uncounted } else { exceeded });
            }
        }
        for (resource, hard) in limits.iter().flat_map(|limit| &limit.hard).filter(|(it, _)| update.raises(it)) {
            let held = others().chain([&claim]).map(|it| it.beyond_count(&it.floor, resource));
            if amount(&self.used, resource) + held.sum() > *hard {
                return Err(Refusal::Uncounted);
            }
        }
        self.claims.insert(update.namespace.clone(), claim);
        Ok(())
    }

    fn claim_after(&self, earlier: &Claim, update: &Update) -> Claim {
        let mut claim = Claim { version: update.version, sealed: earlier.sealed.clone(), ..Claim::default() };
        for resource in self.used.keys().filter(|it| update.raises(it) || earlier.floor.contains_key(*it)) {
            let (old, new) = (amount(&update.old, resource), amount(&update.new, resource));
            // Of the updates for one version, any one may be stored, and only one.
            let rival = earlier.to.get(resource).filter(|_| earlier.version == update.version);
            let booked = rival.map_or(old, |rival| old.max(*rival));
            let to = booked.max(new);
            claim.from.insert(resource.clone(), earlier.from.get(resource).copied().unwrap_or(old));
            claim.floor.insert(resource.clone(), amount(&earlier.floor, resource).max(booked) + (to - booked));
            claim.to.insert(resource.clone(), to);
        }
        claim
    }

    /// The ledger with a new count, and without the claims that this has settled. None if the count is too old for it.
    pub fn settled(&self, count: &Count) -> Option<Self> {
        let blank = Self::default();
        let before = if self.namespace_uid == count.namespace_uid { self } else { &blank };
        if count.position < before.as_of {
            return None;
        }
        let total = |resource: &str| count.members.values().flatten().map(|it| amount(&it.used, resource)).sum();
        let mut after = Self {
            namespace_uid: count.namespace_uid.clone(),
            as_of: count.members.values().flatten().map(|it| it.version).fold(before.as_of, u64::max),
            used: count.resources.iter().map(|resource| (resource.clone(), total(resource))).collect(),
            claims: BTreeMap::new(),
        };
        for (namespace, claim) in &before.claims {
            let left = match count.members.get(namespace) {
                Some(Some(usage)) => claim.settled(usage),
                Some(None) if count.position < claim.version => claim.settled(&Usage::default()),
                // The quota has been deleted, or the namespace has left.
                _ => None,
            };
            after.claims.extend(left.map(|claim| (namespace.clone(), claim)));
        }
        Some(after)
    }
}
