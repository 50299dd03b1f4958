/// Much of what one thread allocates, another frees. jemalloc reuses such memory where it was freed,
/// which saves a tenth of the daemon's CPU time against both mimalloc and the system's allocator.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// With one arena, any thread can use what another has freed. What lies unused for a second goes back
/// to the system. Huge pages, and a page of padding for each large buffer, would only add memory.
#[expect(unsafe_code, reason = "jemalloc reads its options from a C string of this name")]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &u8 =
    &c"narenas:1,dirty_decay_ms:1000,thp:never,cache_oblivious:false".to_bytes_with_nul()[0];

fn main() -> std::process::ExitCode {
    currier::main()
}
