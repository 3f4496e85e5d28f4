//! Finds keys whose passes keep causing more passes, and slows them.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::key::Key;

/// A key is hot when it keeps up this many passes a second, each with an effect, for `WINDOW`.
const HOT_RATE: f64 = 3.0;
const WINDOW: Duration = Duration::from_secs(3);
const HOT_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than one round of a fight in which both sides are slowed.
const COOL_AFTER: Duration = Duration::from_millis(2500);

struct Spell {
    window_start: Instant,
    passes: u32,
    last: Instant,
    is_hot: bool,
    trigger: Option<String>,
}

#[derive(Default)]
pub(super) struct Heat {
    spells: HashMap<Key, Spell>,
    next_sweep: Option<Instant>,
}

impl Heat {
    /// Counts a pass that had an effect. If that makes the key hot, returns what last woke it, if anything did.
    pub fn count(&mut self, key: &Key, now: Instant) -> Option<Option<String>> {
        self.next_sweep.get_or_insert(now + HOT_INTERVAL);
        let new = Spell { window_start: now, passes: 0, last: now, is_hot: false, trigger: None };
        let spell = self.spells.entry(key.clone()).or_insert(new);
        (spell.passes, spell.last) = (spell.passes.saturating_add(1), now);
        let elapsed = now - spell.window_start;
        if spell.is_hot {
            return None;
        }
        if f64::from(spell.passes) < HOT_RATE * elapsed.as_secs_f64() {
            (spell.window_start, spell.passes) = (now, 1);
            return None;
        }
        spell.is_hot = elapsed >= WINDOW;
        spell.is_hot.then(|| spell.trigger.take())
    }

    pub fn note_trigger(&mut self, key: &Key, describe: impl FnOnce() -> String) {
        if let Some(spell) = self.spells.get_mut(key).filter(|spell| !spell.is_hot && spell.passes > 4) {
            spell.trigger = Some(describe());
        }
    }

    /// A hot key's next pass waits until then.
    pub fn held_until(&self, key: &Key, now: Instant) -> Option<Instant> {
        let spell = self.spells.get(key).filter(|spell| spell.is_hot)?;
        Some(spell.last + HOT_INTERVAL).filter(|until| *until > now)
    }

    pub fn next_sweep(&self) -> Option<Instant> {
        self.next_sweep
    }

    /// Forgets keys that have been calm for a while, and returns those of them that were hot.
    pub fn sweep(&mut self, is_busy: impl Fn(&Key) -> bool, now: Instant) -> Vec<Key> {
        if self.next_sweep.is_none_or(|at| at > now) {
            return Vec::new();
        }
        let calm =
            self.spells.extract_if(|key, spell| now - spell.last > COOL_AFTER && !(spell.is_hot && is_busy(key)));
        let cooled = calm.filter(|(_, spell)| spell.is_hot).map(|(key, _)| key).collect();
        self.spells.shrink_to(64);
        self.next_sweep = (!self.spells.is_empty()).then(|| now + HOT_INTERVAL);
        cooled
    }
}
