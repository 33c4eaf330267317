/// The C libraries' allocators keep much of the memory that a large fleet has freed, and musl's is
/// also slow.
#[cfg(target_pointer_width = "64")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    drupe::main()
}
