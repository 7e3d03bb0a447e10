//! `cuptie doctor`

use std::process::ExitCode;

use clap::Args;
use cuptie::command_support::{diagnose, log_to_stderr, table};

use crate::Result;
use crate::choice::names_in;

const MEANWHILE: &str = "The times, launches and copies of `cuptie stat` need no counters.\n";

#[derive(Args)]
pub struct Doctor {
    /// Events, separated by commas or blanks: says whether they get the fast read here
    #[arg(short, long)]
    events: Vec<String>,
}

impl Doctor {
    pub fn run(self) -> Result<(String, ExitCode)> {
        log_to_stderr();
        // Warnings would repeat what the report says.
        if log::max_level() == log::LevelFilter::Warn {
            log::set_max_level(log::LevelFilter::Off);
        }
        let diagnosis = diagnose(&names_in(&self.events)?);
        let report = table(diagnosis.findings.into_iter().map(|finding| match finding.outcome {
            Ok(found) => vec!["ok".to_owned(), finding.subject, found],
            Err(error) => vec!["FAILED".to_owned(), finding.subject, error.message],
        }));
        let (verdict, status) = match diagnosis.can_count {
            true => ("can", ExitCode::SUCCESS),
            false => ("cannot", ExitCode::FAILURE),
        };
        let meanwhile = if diagnosis.lacks_times { "" } else { MEANWHILE };
        let request = diagnosis.request.map(|request| {
            format!("{meanwhile}\nA request to send to your administrator:\n\n{request}\n")
        });
        Ok((
            format!("{report}\ncuptie {verdict} count here.\n{}", request.unwrap_or_default()),
            status,
        ))
    }
}
