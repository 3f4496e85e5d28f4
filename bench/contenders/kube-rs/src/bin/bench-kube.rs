//! kube-rs on the system's allocator, which holds the least memory.

fn main() -> anyhow::Result<()> {
    unwedge_bench_kube::main(unwedge_bench_kube::Goal::Memory)
}
