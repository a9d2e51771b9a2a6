use std::process::ExitCode;

fn main() -> ExitCode {
    gpoold::main()
}
