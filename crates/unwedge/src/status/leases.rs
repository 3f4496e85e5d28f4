//! The Leases by which replicas share out the work. Their names, the label and [`Bucket::of`] are stored data: replicas
//! of different releases must agree on them.

use serde::{Deserialize, Serialize};

use crate::key::Key;

/// The label of a bucket's Lease. Its value is the name of the install.
pub const LABEL: &str = "unwedge.dev/bucket-of";

/// One of the shares into which `--buckets` splits all keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bucket {
    /// How many there are.
    pub count: u16,
    /// From 1 to `count`.
    pub number: u16,
}

impl Bucket {
    /// The bucket of a key, in every controller: by the CRC-32 of its namespace, a slash and its name.
    ///
    /// ```
    /// use unwedge::{Key, status::Bucket};
    ///
    /// assert_eq!(Bucket::of(&Key::namespaced("shop", "cart"), 8).lease_name("greeter"), "greeter-bucket-4-of-8");
    /// assert_eq!(Bucket::of(&Key::from("node-1"), 1).lease_name("greeter"), "greeter-leader");
    /// ```
    pub fn of(key: &Key, count: u16) -> Self {
        if count <= 1 {
            return Self { count: 1, number: 1 };
        }
        let mut hasher = crc32fast::Hasher::new();
        [key.namespace().unwrap_or_default(), "/", key.name()].iter().for_each(|part| hasher.update(part.as_bytes()));
        Self { count, number: (hasher.finalize() % u32::from(count)) as u16 + 1 }
    }

    /// All of them, in order.
    pub fn all(count: u16) -> impl Iterator<Item = Self> {
        (1..=count).map(move |number| Self { count, number })
    }

    /// The name of its Lease, in the operator's namespace.
    pub fn lease_name(self, operator: &str) -> String {
        match self {
            Self { count: 1, .. } => format!("{operator}-leader"),
            Self { count, number } => format!("{operator}-bucket-{number}-of-{count}"),
        }
    }

    /// The bucket whose Lease has this name, if any has.
    pub fn named(operator: &str, lease_name: &str) -> Option<Self> {
        let numbers = lease_name.strip_prefix(operator)?.strip_prefix("-bucket-").unwrap_or("1-of-1");
        let (number, count) = numbers.split_once("-of-")?;
        let bucket = Self { count: count.parse().ok()?, number: number.parse().ok()? };
        ((1..=bucket.count).contains(&bucket.number) && bucket.lease_name(operator) == lease_name).then_some(bucket)
    }

    pub(crate) fn index(self) -> usize {
        usize::from(self.number - 1)
    }
}

/// One bucket, as one replica sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LeaseStatus {
    /// Which bucket it is.
    pub bucket: Bucket,
    /// The replica that its Lease names, if any.
    pub holder: Option<String>,
    /// Whether this replica works on its keys now.
    pub owned: bool,
}

/// Says in a few words what holding these buckets, in order, amounts to: `leader`, `standby` or `1-3,7 of 8`.
pub fn describe(buckets: &[Bucket]) -> String {
    let run = |run: &[Bucket]| match run {
        [first, .., last] => format!("{}-{}", first.number, last.number),
        _ => run[0].number.to_string(),
    };
    match buckets {
        [] => "standby".into(),
        [Bucket { count: 1, .. }] => "leader".into(),
        [Bucket { count, .. }, ..] => {
            let runs: Vec<_> = buckets.chunk_by(|a, b| a.number.checked_add(1) == Some(b.number)).map(run).collect();
            format!("{} of {count}", runs.join(","))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_names_are_buckets() {
        for bucket in [1, 2, 12].into_iter().flat_map(Bucket::all) {
            assert_eq!(Bucket::named("a", &bucket.lease_name("a")), Some(bucket));
        }
        let others = ["a", "a-b-leader", "ab-leader", "a-summary-1", "a-bucket-0-of-2", "a-bucket-3-of-2"];
        for name in others.into_iter().chain(["a-bucket-01-of-2", "a-bucket-1-of-1", "a-bucket-1-of-99999"]) {
            assert_eq!(Bucket::named("a", name), None, "{name}");
        }
    }

    /// Two releases that run side by side must agree on this.
    #[test]
    fn a_keys_lease_does_not_drift() {
        assert_eq!(Bucket::of(&Key::namespaced("shop", "web"), 251).lease_name("a"), "a-bucket-183-of-251");
        assert_eq!(Bucket::of(&Key::from("node"), 251).lease_name("a"), "a-bucket-239-of-251");
    }

    #[test]
    fn keys_that_are_much_alike_spread_evenly() {
        for count in [2, 3, 4, 8, 12, 16, 100, 256] {
            let mut sizes = vec![0; count.into()];
            for number in 0..u32::from(count) * 500 {
                sizes[Bucket::of(&Key::namespaced("shop", &format!("web-{number}")), count).index()] += 1;
            }
            assert!(sizes.iter().all(|size| (400..600).contains(size)), "{sizes:?}");
        }
    }

    #[test]
    fn a_share_reads_as_ranges() {
        let some = |numbers: &[u16]| numbers.iter().map(|&number| Bucket { count: 8, number }).collect::<Vec<_>>();
        assert_eq!(describe(&some(&[1, 2, 3, 5, 7, 8])), "1-3,5,7-8 of 8");
        assert_eq!((describe(&[]), describe(&[Bucket { count: 1, number: 1 }])), ("standby".into(), "leader".into()));
    }
}
