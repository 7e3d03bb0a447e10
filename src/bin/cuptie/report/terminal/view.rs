//! What a table shows, in which order, and how much room it has.

use std::io::IsTerminal;
use std::os::fd::AsFd;

use clap::Args;
use cuptie::command_support::{Format, Metric, Scope, printable};
use itertools::Itertools;

use crate::Result;
use crate::report::merged::{Figure, MergedEntry};

const TOP_ON_A_TERMINAL: usize = 20;

#[derive(Args, Clone, Default)]
pub struct View {
    /// Show the first N kernels or regions, or `all` [default: 20 on a terminal, all elsewhere and with --full]
    #[arg(long, value_name = "N", value_parser = top)]
    pub top: Option<usize>,
    /// Sort by time, calls, per_call, imbalance, name or a metric, which then gets a column [default: time]
    #[arg(long, value_name = "KEY")]
    sort: Option<String>,
    /// Show whole names and every metric, in a block for each entry
    #[arg(long)]
    pub full: bool,
}

fn top(text: &str) -> Result<usize, &'static str> {
    let number = if text == "all" { Some(usize::MAX) } else { text.parse().ok() };
    number.filter(|&number| number > 0).ok_or("give a number from 1 up, or `all`")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Key<'a> {
    Time,
    Calls,
    PerCall,
    Imbalance,
    Name,
    Metric(&'a str),
}

const KEYS: [(&str, Key); 5] = [
    ("time", Key::Time),
    ("calls", Key::Calls),
    ("per_call", Key::PerCall),
    ("imbalance", Key::Imbalance),
    ("name", Key::Name),
];

impl Key<'_> {
    /// Over all processes: a sum if the quantity is a time or additive, and else a mean.
    pub fn figure(self, entry: &MergedEntry) -> Option<Figure> {
        let figure = match self {
            Self::Time => entry.time()?,
            Self::Calls => Figure::exact(entry.calls()?),
            Self::PerCall => entry.time_per_call()?,
            Self::Imbalance => Figure::exact(entry.column(|it| it.seconds).spread()?.imbalance()?),
            Self::Name => return None,
            Self::Metric(name) => {
                entry.figure(entry.metrics.iter().position(|it| it.name == name)?)?
            }
        };
        figure.value.is_finite().then_some(figure)
    }
}

/// The entries that share a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Totals,
    Regions,
    /// With copies and memsets.
    Kernels,
}

impl Section {
    pub const ALL: [Self; 3] = [Self::Totals, Self::Regions, Self::Kernels];

    /// Lines belong under their kernels, and so are in no section.
    pub fn has(self, scope: Scope) -> bool {
        match self {
            Self::Totals => scope == Scope::Total,
            Self::Regions => scope == Scope::Region,
            Self::Kernels => matches!(scope, Scope::Kernel | Scope::Copy | Scope::Memset),
        }
    }

    pub fn heading(self) -> &'static str {
        match self {
            Self::Totals => "total",
            Self::Regions => "region",
            Self::Kernels => "kernel",
        }
    }
}

/// The default is the room of a file, which hides nothing for lack of room.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub width: Option<usize>,
    is_terminal: bool,
}

impl Room {
    pub fn of(stream: impl AsFd + IsTerminal) -> Self {
        let asked = std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
        let own = rustix::termios::tcgetwinsize(&stream).ok().map(|size| size.ws_col);
        let width = [asked, own].into_iter().flatten().find(|&width| width > 0);
        Self { width: width.map(usize::from), is_terminal: stream.is_terminal() }
    }
}

impl View {
    pub fn key(&self) -> Key<'_> {
        let Some(text) = self.sort.as_deref() else { return Key::Time };
        KEYS.iter().find(|(name, _)| *name == text).map_or(Key::Metric(text), |&(_, key)| key)
    }

    pub fn check_key(&self, metrics: &[Metric]) -> Result<()> {
        let names = metrics.iter().map(|metric| metric.name.as_str());
        match self.key() {
            Key::Metric(name) if !names.clone().any(|known| known == name) => {
                let keys = KEYS.iter().map(|key| key.0).chain(names).map(printable).join(", ");
                Err(format!("cannot sort by {name:?}; there are {keys}").into())
            }
            _ => Ok(()),
        }
    }

    pub fn check_format(&self, format: Format) -> Result<()> {
        match format {
            Format::Table => Ok(()),
            Format::Csv | Format::Json => self.refuse("CSV and JSON always have everything"),
        }
    }

    /// Fails if any option was given, as the option would do nothing.
    pub fn refuse(&self, why: &str) -> Result<()> {
        let given =
            [("--top", self.top.is_some()), ("--sort", self.sort.is_some()), ("--full", self.full)];
        match given.iter().find(|(_, is_given)| *is_given) {
            Some((option, _)) => {
                Err(format!("{option} is for tables, and {why}; drop it, or use --format table"))?
            }
            None => Ok(()),
        }
    }

    /// Sorts the items, those without a figure last, and returns how many of them to show.
    pub fn arrange<T>(
        &self,
        items: &mut Vec<T>,
        room: Room,
        name: impl Fn(&T) -> &str,
        figure: impl Fn(&T) -> Option<f64>,
    ) -> usize {
        if self.key() == Key::Name {
            items.sort_by_cached_key(|item| name(item).to_lowercase());
        } else {
            let keyed = items.drain(..).map(|it| (figure(&it).unwrap_or(f64::NEG_INFINITY), it));
            let mut keyed: Vec<_> = keyed.collect();
            keyed.sort_by(|left, right| right.0.total_cmp(&left.0));
            items.extend(keyed.into_iter().map(|(_, item)| item));
        }
        let usual = (room.is_terminal && !self.full).then_some(TOP_ON_A_TERMINAL);
        self.top.or(usual).unwrap_or(usize::MAX).min(items.len())
    }

    /// The `measured` metrics that get a column: the key of the sort, and then the `main` metrics.
    pub fn columns<'a, 'm>(
        &'a self,
        main: impl IntoIterator<Item = &'a String>,
        measured: &[&'m Metric],
    ) -> Vec<&'m Metric> {
        let key = self.sort.iter().filter(|name| self.key() == Key::Metric(name));
        let names = key.chain(main).unique();
        names.filter_map(|name| measured.iter().find(|it| it.name == *name).copied()).collect()
    }
}
