/// Much of what one thread allocates, another frees. jemalloc reuses such memory where it was freed,
/// which saves a tenth of the daemon's CPU time against both mimalloc and the system's allocator.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[expect(unsafe_code, reason = "jemalloc reads its options from a C string of this name")]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &u8 = &concat!(
    // With one arena for all sizes, any thread can use what another has freed.
    "narenas:1,oversize_threshold:0,",
    // What lies unused for a second is unmapped, so that it does not count against `LimitDATA`.
    "dirty_decay_ms:1000,retain:false,",
    // Huge pages, and a page of padding for each large buffer, would only add memory.
    "thp:never,cache_oblivious:false\0",
)
.as_bytes()[0];

// Each program that a tool runs starts this binary again, as its supervisor. With the unwinder linked
// in, there is no `libgcc_s` to load, which saves 0.1 ms of each launch.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "the block is empty, and only names a library")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

fn main() -> std::process::ExitCode {
    currier::main()
}
