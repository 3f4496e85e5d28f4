//! Notices whether a pass did something that can wake a controller, by whichever handle or raw client.

use std::cell::Cell;

tokio::task_local! {
    static HAD_EFFECT: Cell<bool>;
}

pub(crate) fn note_effect() {
    HAD_EFFECT.try_with(|had| had.set(true)).ok();
}

pub(crate) async fn with_effects<T>(work: impl Future<Output = T>) -> (T, bool) {
    HAD_EFFECT.scope(Cell::new(false), async { (work.await, HAD_EFFECT.with(Cell::get)) }).await
}
