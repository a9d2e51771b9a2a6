//! A list of checks, as `doctor` and `selftest` print it.

use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;

use crate::args::Format;
use crate::render::printable;

#[derive(Serialize)]
struct Check {
    check: &'static str,
    /// "ok", "warning", "failed" or "skipped".
    result: &'static str,
    /// What was found. For a failure, its cause and its fix.
    detail: String,
}

pub struct Checks {
    format: Format,
    done: Vec<Check>,
}

impl Checks {
    pub fn new(format: Format) -> Self {
        Self { format, done: Vec::new() }
    }

    pub fn add(&mut self, check: &'static str, found: anyhow::Result<String>) -> io::Result<()> {
        match found {
            Ok(detail) => self.note(Check { check, result: "ok", detail }),
            Err(error) => {
                self.note(Check { check, result: "failed", detail: format!("{error:#}") })
            }
        }
    }

    /// Something that changes what gpool can do, and does not fail the checks.
    pub fn warn(&mut self, check: &'static str, detail: String) -> io::Result<()> {
        self.note(Check { check, result: "warning", detail })
    }

    pub fn skip(&mut self, check: &'static str, why: &str) -> io::Result<()> {
        self.note(Check { check, result: "skipped", detail: why.into() })
    }

    /// `about` is the rest of the JSON.
    pub fn finish(self, mut about: serde_json::Value) -> anyhow::Result<ExitCode> {
        let passed = self.done.iter().all(|check| check.result != "failed");
        if self.format.json {
            (about["passed"], about["checks"]) = (passed.into(), serde_json::to_value(&self.done)?);
            self.format.print(&about, |_| String::new())?;
        }
        Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn note(&mut self, check: Check) -> io::Result<()> {
        if !self.format.json {
            let Check { check, result, detail } = &check;
            let result = if *result == "failed" { "FAILED" } else { result };
            writeln!(io::stdout(), "{result:8} {check:10} {}", printable(detail))?;
        }
        self.done.push(check);
        Ok(())
    }
}
