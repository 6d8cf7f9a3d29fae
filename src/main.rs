//! The `martlet` binary. Its commands are in [`martlet::cli`].

fn main() -> std::process::ExitCode {
    martlet::cli::main()
}
