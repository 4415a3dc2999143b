//! `tracestub doctor`: what this machine allows, and how to fix each lack.
//!
//! Every check tries the real thing where it can, since settings and versions mislead.

mod clients;
mod hardware;
mod ptrace;
mod report;
mod translator;

use std::io::Write;
use std::process::ExitCode;

use report::{Finding, Section};

/// Prints the report. It fails only if no program can be debugged here.
pub fn run() -> ExitCode {
    let ptrace = ptrace::check_ptrace();
    let can_debug = ptrace.is_ok();
    let debugging = vec![ptrace, ptrace::check_attach(), ptrace::check_aslr()];
    let (hardware_opens, hardware) = hardware::check();
    let translator = translator::check();
    let translator_runs = translator.iter().all(Finding::is_ok);
    let engine = auto_engine(hardware_opens, translator_runs);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let report = [
        Section("Debugging", debugging),
        Section("Engine `hardware`", hardware),
        Section("Engine `translate`", translator),
        Section("Engine `auto`", vec![engine]),
        Section("Clients", clients::check(&path)),
    ]
    .map(|section| section.to_string())
    .join("\n");
    let printed = std::io::stdout().write_all(report.as_bytes());
    if can_debug && printed.is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn auto_engine(hardware_opens: bool, translator_runs: bool) -> Finding {
    if hardware_opens {
        Finding::ok("picks `hardware`")
    } else if translator_runs {
        Finding::ok("picks `translate`, which needs no Intel PT hardware")
    } else {
        Finding::lack(
            "picks `step`, which is exact but very slow",
            "Fix what `hardware` or `translate` lacks, above",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_picks_the_fastest_engine_that_works() {
        for (hardware, translator, engine) in [
            (true, true, "picks `hardware`"),
            (true, false, "picks `hardware`"),
            (false, true, "picks `translate`"),
            (false, false, "picks `step`"),
        ] {
            let finding = auto_engine(hardware, translator).to_string();
            assert!(finding.contains(engine), "{finding}");
        }
    }
}
