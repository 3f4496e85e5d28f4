//! The queue, ingest and decode alone. The Pods are recorded from a real server first.

use std::{sync::LazyLock, time::Instant};

use divan::{
    Bencher,
    counter::{BytesCount, ItemsCount},
};
use k8s_openapi::api::core::v1::Pod;
use unwedge::{
    Key,
    internals::{Cache, Queue},
};
use unwedge_bench_common::{CHUNK_BYTES, Replay, SlimPod};

const OBJECTS: usize = 1000;

static PODS: LazyLock<Replay> = LazyLock::new(|| {
    let runtime = tokio::runtime::Runtime::new().expect("cannot start a runtime");
    let list = runtime.block_on(unwedge_bench::record_pods(1)).expect("cannot record Pods");
    Replay::new(&list).expect("cannot use the recording")
});

fn main() {
    LazyLock::force(&PODS);
    divan::main();
}

fn synced(pages: &[String]) -> Cache {
    let mut cache = Cache::of::<Pod>();
    for page in pages {
        cache.feed_page(page.as_bytes().chunks(CHUNK_BYTES)).expect("the cache refused a page");
    }
    cache
}

fn pages() -> Vec<String> {
    PODS.pages(OBJECTS).collect()
}

fn bytes(texts: &[String]) -> BytesCount {
    BytesCount::new(texts.iter().map(String::len).sum::<usize>())
}

/// Every key is woken, woken again, and given its pass.
#[divan::bench(args = [1, 10_000, 100_000], max_time = 2)]
fn queue(bencher: Bencher, keys: usize) {
    let keys: Vec<_> = (0..keys).map(|number| Key::namespaced("team", &format!("widget-{number}"))).collect();
    let (mut queue, now) = (Queue::default(), Instant::now());
    bencher.counter(ItemsCount::new(keys.len())).bench_local(|| {
        for is_backlog in [true, false] {
            keys.iter().for_each(|key| queue.wake(key, is_backlog, now));
        }
        std::iter::from_fn(|| queue.pass()).count()
    });
}

#[divan::bench(max_time = 2)]
fn ingest_list(bencher: Bencher) {
    let pages = pages();
    bencher.counter(ItemsCount::new(OBJECTS)).counter(bytes(&pages)).bench_local(|| synced(&pages));
}

#[divan::bench(max_time = 4)]
fn ingest_events(bencher: Bencher) {
    let (pages, lines) =
        (pages(), Vec::from_iter((0..OBJECTS).map(|number| PODS.event("MODIFIED", number, number + 2))));
    let bencher = bencher.counter(ItemsCount::new(OBJECTS)).counter(bytes(&lines));
    bencher.with_inputs(|| synced(&pages)).bench_local_refs(|cache| {
        lines.iter().try_for_each(|line| cache.feed_events(line.as_bytes())).expect("the cache refused an event");
    });
}

#[divan::bench(types = [Pod, SlimPod], max_time = 2)]
fn decode<T: serde::de::DeserializeOwned>(bencher: Bencher) {
    let names = (0..OBJECTS).map(|number| PODS.name(number));
    let keys: Vec<_> = names.map(|(namespace, name)| Key::namespaced(namespace, &name)).collect();
    let cache = synced(&pages());
    bencher.counter(ItemsCount::new(OBJECTS)).bench_local(|| {
        for key in &keys {
            divan::black_box(cache.decode::<T>(key).expect("cannot decode a Pod").expect("a Pod is missing"));
        }
    });
}
