use std::process::ExitCode;

fn main() -> ExitCode {
    let mut failed = false;
    gpool_conformance::run_each(|outcome| {
        println!("{outcome}");
        failed |= outcome.failed();
    });
    if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
