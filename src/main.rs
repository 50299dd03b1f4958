/// With the system's allocator, a fifth of the daemon's CPU time goes to allocation. Huge pages are
/// off (`no_thp`), since they double its memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    currier::main()
}
