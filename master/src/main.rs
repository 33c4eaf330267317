/// The C libraries' own keep what a large fleet has freed, and musl's is slow too.
#[cfg(target_pointer_width = "64")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    drupe::main()
}
