//! What a process holds, and whether that stays flat.

use std::{fmt, fs, time::Duration};

use anyhow::{Context, Result};
use serde::Serialize;
use unwedge_testkit::TestOperator;

use crate::report::Verdict;

/// Each with the growth that is allowed: a share, or an amount if that is more.
const FIGURES: [(&str, f64, u64); 4] =
    [("Memory, KiB", 0.1, 512), ("Tasks", 0.0, 4), ("Threads", 0.0, 2), ("Sockets", 0.0, 2)];

#[derive(Clone, Debug, Serialize)]
pub struct Usage {
    seconds: u64,
    /// In the order of [`FIGURES`].
    figures: [u64; 4],
}

impl Usage {
    pub async fn of(operator: &TestOperator, elapsed: Duration) -> Result<Self> {
        let tasks = operator.metric("unwedge_tasks", &[]).await?.context("unwedge_tasks is not served")?;
        let folder = format!("/proc/{}", operator.pid()?);
        let status = fs::read_to_string(format!("{folder}/status"))?;
        let field = |name: &str| {
            let number =
                status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
            number.with_context(|| format!("{folder}/status has no {name}"))
        };
        let files = fs::read_dir(format!("{folder}/fd"))?.filter_map(|file| fs::read_link(file.ok()?.path()).ok());
        let sockets = files.filter(|target| target.to_string_lossy().starts_with("socket:")).count();
        // The program's own pages come and go with the machine's needs, and cannot leak.
        let figures = [field("RssAnon:")?, tasks as u64, field("Threads:")?, sockets as u64];
        Ok(Self { seconds: elapsed.as_secs(), figures })
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [memory, tasks, threads, sockets] = self.figures;
        write!(f, "{memory} KiB, {tasks} tasks, {threads} threads, {sockets} sockets")
    }
}

/// Rows and verdicts. The first quarter is for warming up. A leak raises the floor, so the least of each quarter counts.
pub fn judge(samples: &[Usage]) -> (Vec<Vec<String>>, Vec<Verdict>) {
    let quarter = samples.len() / 4;
    let (early, late) = (&samples[quarter..2 * quarter], &samples[samples.len() - quarter..]);
    let judged = FIGURES.into_iter().enumerate().map(|(index, (name, share, amount))| {
        let least = |samples: &[Usage]| samples.iter().map(|usage| usage.figures[index]).min();
        let (early, late, peak) = (least(early), least(late), samples.iter().map(|usage| usage.figures[index]).max());
        let limit = early.map(|early| early + amount.max((early as f64 * share) as u64));
        let verdict = Verdict::of(late.zip(limit).is_some_and(|(late, limit)| late <= limit));
        let shown = |figure: Option<u64>| figure.map_or("-".into(), |figure| figure.to_string());
        let target = format!("at most {}", shown(limit));
        (vec![name.into(), shown(early), shown(late), shown(peak), target, verdict.to_string()], verdict)
    });
    judged.unzip()
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    #[test]
    fn a_leak_is_a_miss_and_warming_up_or_a_spike_is_not() {
        let sample = |n: u64| Usage { seconds: n, figures: [n.min(9) * 1000, 20 + n / 4, 3 + n % 2 * 9, 5 + n / 5] };
        assert_eq!(judge(&Vec::from_iter((0..40).map(sample))).1, [Pass, Miss, Pass, Miss]);
        assert_eq!(judge(&[]).1, [Miss; 4]);
    }
}
