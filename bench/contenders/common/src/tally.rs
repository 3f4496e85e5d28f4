use std::{
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::{GROUP_SIZE, MARK_LABEL, Subject};

const LIST_FOR: Duration = Duration::from_millis(300);

/// One line of a contender's output. An ordinary pass prints nothing.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// The first pass has begun.
    Started,
    /// Every object has had a pass.
    Synced,
    /// A pass met an object with [`MARK_LABEL`].
    Seen { mark: String, passes: usize, unix_nanos: u64 },
    /// The mean time of one list.
    Listed { by: ListBy, micros: f64 },
}

impl Report {
    pub fn print(&self) {
        println!("{}", serde_json::json!(self));
    }

    /// The one clock that two processes can compare.
    pub fn unix_nanos() -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
    }
}

/// How [`GROUP_SIZE`] Pods are picked out of the cache.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ListBy {
    /// By the value of [`GROUP_LABEL`](crate::GROUP_LABEL).
    Label,
    /// By `spec.nodeName`.
    Index,
}

impl ListBy {
    pub fn value(self, group: usize) -> String {
        match self {
            Self::Label => format!("group-{group}"),
            Self::Index => format!("node-{group}"),
        }
    }
}

/// Counts passes, and tells the benchmark of those that it waits for.
pub struct Tally {
    objects: usize,
    passes: AtomicUsize,
}

impl Tally {
    pub fn new(objects: usize) -> Self {
        Self { objects, passes: AtomicUsize::new(0) }
    }

    /// The whole work of a pass that reads one field. True if it completes the first sync.
    pub fn read(&self, object: &impl Subject) -> bool {
        black_box(object.one_field());
        self.count(object.labels().get(MARK_LABEL).map(String::as_str))
    }

    /// Counts one object, with its mark if it has one. True if it completes the first sync.
    pub fn count(&self, mark: Option<&str>) -> bool {
        let passes = self.passes.fetch_add(1, Relaxed) + 1;
        if passes == 1 {
            Report::Started.print();
        }
        if let Some(mark) = mark {
            Report::Seen { mark: mark.into(), passes, unix_nanos: Report::unix_nanos() }.print();
        }
        if passes == self.objects {
            Report::Synced.print();
        }
        passes == self.objects
    }

    /// Asks for each group in turn: once to warm up, and then again and again. `list` returns how many it found.
    pub fn time_lists(&self, list: impl Fn(ListBy, &str) -> Result<usize>) -> Result<()> {
        for by in [ListBy::Label, ListBy::Index] {
            let values: Vec<_> = (0..self.objects / GROUP_SIZE).map(|group| by.value(group)).collect();
            let round = || {
                values.iter().try_for_each(|value| {
                    let found = list(by, value)?;
                    ensure!(found == GROUP_SIZE, "{value} has {found} Pods, not {GROUP_SIZE}");
                    Ok(())
                })
            };
            round()?;
            let (start, mut lists) = (Instant::now(), 0);
            while start.elapsed() < LIST_FOR {
                round()?;
                lists += values.len();
            }
            Report::Listed { by, micros: start.elapsed().as_secs_f64() * 1e6 / lists as f64 }.print();
        }
        Ok(())
    }
}
