//! Notices changes to what an operator is built from, and to its samples.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use notify_debouncer_mini::{
    DebounceEventResult, DebouncedEvent, DebouncedEventBatch, DebouncedEventKind, Debouncer, new_debouncer,
    notify::{RecommendedWatcher, RecursiveMode},
};
use tokio::sync::mpsc;

use crate::package::Compiled;

/// An editor saves in several steps.
const QUIET: Duration = Duration::from_millis(200);
const CANNOT_WATCH: &str = "cannot watch the sources; on Linux, raise the limits in /proc/sys/fs/inotify";

pub struct Sources {
    debouncer: Debouncer<RecommendedWatcher>,
    events: mpsc::UnboundedReceiver<DebounceEventResult>,
    samples: PathBuf,
    files: BTreeSet<PathBuf>,
    trees: BTreeSet<PathBuf>,
    /// Whether something was saved before it was watched.
    has_missed_change: bool,
}

impl Sources {
    pub fn watch(compiled: &Compiled, samples: &Path) -> Result<Self> {
        let (sender, events) = mpsc::unbounded_channel();
        let debouncer = new_debouncer(QUIET, move |event| drop(sender.send(event))).context(CANNOT_WATCH)?;
        let (files, trees) = Default::default();
        let mut sources = Self { debouncer, events, samples: samples.into(), files, trees, has_missed_change: false };
        sources.follow(compiled)?;
        Ok(sources)
    }

    /// Watches what went into this build. Folders are watched rather than files, which editors replace.
    pub fn follow(&mut self, compiled: &Compiled) -> Result<()> {
        let (executable, now) = (real(&compiled.executable), SystemTime::now());
        let files = compiled.files.iter().map(|file| real(file)).filter(|file| !is_generated(file));
        let known = std::mem::replace(&mut self.files, files.collect());
        let trees = compiled.source_folders.iter().chain([&self.samples]).map(|folder| real(folder));
        self.trees = trees.filter(|tree| !executable.starts_with(tree)).collect();

        let parents = self.files.iter().chain(&self.trees).filter_map(|path| path.parent());
        let parents = parents.filter(|parent| !self.trees.iter().any(|tree| parent.starts_with(tree)));
        let mut folders: HashMap<_, _> = parents.map(|parent| (parent, RecursiveMode::NonRecursive)).collect();
        folders.extend(self.trees.iter().map(|tree| (tree.as_path(), RecursiveMode::Recursive)));
        for (folder, mode) in folders.into_iter().filter(|(folder, _)| folder.is_dir()) {
            let watched = self.debouncer.watcher().watch(folder, mode);
            watched.with_context(|| folder.display().to_string()).context(CANNOT_WATCH)?;
        }
        let is_newer = |file: &PathBuf| modified(file).is_some_and(|time| (compiled.started..now).contains(&time));
        // The build itself writes the lock file.
        self.has_missed_change = self.files.difference(&known).filter(|it| !it.ends_with("Cargo.lock")).any(is_newer);
        Ok(())
    }

    /// Returns once something has changed since it last returned.
    pub async fn changed(&mut self) {
        while !std::mem::take(&mut self.has_missed_change) {
            match self.events.recv().await {
                Some(Ok(DebouncedEventBatch::Events(events))) if !events.iter().any(|it| self.counts(it)) => {}
                // If events were lost, cargo will find out whether they mattered.
                Some(_) => break,
                None => std::future::pending().await,
            }
        }
        while self.events.try_recv().is_ok() {}
    }

    fn counts(&self, DebouncedEvent { path, kind, .. }: &DebouncedEvent) -> bool {
        // Another event follows once the file is quiet.
        if *kind == DebouncedEventKind::AnyContinuous {
            return false;
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_an_editors = name.starts_with(['.', '#']) || name.ends_with('~');
        self.files.contains(path) || (!is_an_editors && self.trees.iter().any(|tree| path.starts_with(tree)))
    }
}

pub fn modified(file: &Path) -> Option<SystemTime> {
    file.metadata().ok()?.modified().ok()
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// What a build script writes must not start the next build.
fn is_generated(file: &Path) -> bool {
    file.ancestors().any(|folder| folder.join("CACHEDIR.TAG").exists())
}
