//! Feeds unwedge's cache with recorded Pods, with no server, and prints what that cost.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, ensure};
use clap::Parser;
use k8s_openapi::api::core::v1::Pod;
use unwedge::{Key, internals::Cache};
use unwedge_bench_common::{CHUNK_BYTES, GROUP_LABEL, Growth, Memory, Replay, SlimPod};

/// A prime, so that edits reach every object, in an order that defeats the processor's caches.
const STRIDE: usize = 7919;

#[derive(Parser)]
struct Args {
    /// A list of Pods, as a server sent it
    recording: PathBuf,
    objects: usize,
    /// Memory is noted after each round of churn
    rounds: usize,
    events_per_round: usize,
}

struct Run {
    replay: Replay,
    cache: Cache,
    /// The objects that exist are the numbers from here.
    oldest: usize,
    events: usize,
    /// Only time inside the cache counts, and not the making of its input.
    spent: Duration,
}

fn main() -> Result<()> {
    let Args { recording, objects, rounds, events_per_round } = Args::parse();
    ensure!(objects > 0 && rounds > 0 && events_per_round > 0, "each number must be above zero");
    let list = std::fs::read_to_string(&recording).with_context(|| format!("cannot read {}", recording.display()))?;
    let (replay, cache) = (Replay::new(&list)?, Cache::of::<Pod>());
    let mut run = Run { replay, cache, oldest: 0, events: 0, spent: Duration::ZERO };
    run.cache.index_label(GROUP_LABEL);
    let rss = || Memory::of(std::process::id()).map(|memory| memory.now);

    // The allocator keeps the room for a page once it has made two, and that is not the cache's.
    run.replay.pages(objects).take(2).for_each(drop);
    let empty = rss()?;
    run.sync(objects)?;
    let sync_micros_per_object = std::mem::take(&mut run.spent).as_secs_f64() * 1e6 / objects as f64;
    let kib_per_object = (rss()? - empty) * 1024.0 / objects as f64;

    let mut rss_mib = Vec::new();
    for round in 1..=rounds {
        while run.events < round * events_per_round {
            run.churn(objects)?;
        }
        rss_mib.push(rss()?);
    }
    ensure!(run.cache.objects() == objects, "the cache holds {} objects, not {objects}", run.cache.objects());
    let micros_per_event = run.spent.as_secs_f64() * 1e6 / run.events as f64;
    let growth = Growth { sync_micros_per_object, kib_per_object, micros_per_event, rss_mib };
    println!("{}", serde_json::to_string(&growth)?);
    Ok(())
}

impl Run {
    fn sync(&mut self, objects: usize) -> Result<()> {
        for page in self.replay.pages(objects) {
            let start = Instant::now();
            self.cache.feed_page(page.as_bytes().chunks(CHUNK_BYTES)).map_err(Error::msg)?;
            self.spent += start.elapsed();
        }
        Ok(())
    }

    /// Ten events: the oldest object gives way to one with a new name, which is read, and eight others change.
    fn churn(&mut self, objects: usize) -> Result<()> {
        let newest = self.oldest + objects;
        self.event("DELETED", self.oldest)?;
        self.event("ADDED", newest)?;
        self.oldest += 1;
        let (namespace, name) = self.replay.name(newest);
        let read = self.cache.get::<SlimPod>(&Key::namespaced(namespace, &name)).map_err(Error::msg)?;
        ensure!(read.is_some(), "the cache lacks {name}, which was just added");
        (0..8).try_for_each(|_| self.event("MODIFIED", self.oldest + self.events * STRIDE % objects))
    }

    fn event(&mut self, kind: &str, number: usize) -> Result<()> {
        self.events += 1;
        let line = self.replay.event(kind, number, self.events + 1);
        let start = Instant::now();
        self.cache.feed_events(line.as_bytes()).map_err(Error::msg)?;
        self.spent += start.elapsed();
        Ok(())
    }
}
