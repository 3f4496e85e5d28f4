//! kube-rs on mimalloc, which takes the least CPU.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    unwedge_bench_kube::main(unwedge_bench_kube::Goal::Cpu)
}
