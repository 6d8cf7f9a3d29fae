//! The `martlet` binary. Its commands are in [`martlet::cli`].

/// A message is mostly freed on another thread than the one that received it, which is slow with the
/// system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    martlet::cli::main()
}
