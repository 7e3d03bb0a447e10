//! The metrics of one chip, and how many passes they take.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::constants::CUptiResult;
use crate::cupti::chip::{Chip, Method, Metrics, Properties};
use crate::error::{Code, Error, Result};
use crate::event::{Event, Kind};
use crate::name::EventName;

/// Tools build the same few sets on every thread, and each answer costs CUPTI 2 ms.
const REMEMBERED_PASS_COUNTS: usize = 512;

const SUGGESTIONS: usize = 3;
const LEAST_SIMILARITY: f64 = 0.5;

pub struct Catalog {
    pub chip: Chip,
    bases: BTreeMap<String, Kind>,
    metrics: Mutex<Box<dyn Metrics>>,
    pass_counts: Mutex<BTreeMap<Vec<String>, Option<usize>>>,
}

impl Catalog {
    pub fn load(chip: Chip) -> Result<Self> {
        let metrics = match chip.metrics() {
            Err(error) if error.is(CUptiResult::CUPTI_ERROR_NOT_SUPPORTED) => {
                let (name, manner) = (&chip.name, manner(&chip));
                return Err(Code::Unsupported
                    .because(format!("CUPTI has no metrics for {name}{manner} ({error})")));
            }
            metrics => metrics?,
        };
        let mut bases = BTreeMap::new();
        for kind in [Kind::Counter, Kind::Ratio, Kind::Throughput] {
            bases.extend(metrics.base_metrics(kind)?.into_iter().map(|name| (name, kind)));
        }
        Ok(Self { chip, bases, metrics: Mutex::new(metrics), pass_counts: Mutex::default() })
    }

    pub fn base_names(&self) -> impl Iterator<Item = &str> {
        self.bases.keys().map(String::as_str)
    }

    /// Splits `base.rest`. Some base names have dots of their own.
    fn split<'a>(&self, metric: &'a str) -> Option<(&'a str, Kind, Option<&'a str>)> {
        let ends = metric.rmatch_indices('.').map(|(dot, _)| dot);
        [metric.len()].into_iter().chain(ends).find_map(|end| {
            let base = &metric[..end];
            Some((base, *self.bases.get(base)?, metric.get(end + 1..)))
        })
    }

    pub fn has(&self, name: &EventName) -> bool {
        self.split(name.metric).is_some()
    }

    pub fn resolve(&self, name: &EventName, device: usize) -> Result<Event> {
        let (base, kind, rest) =
            self.split(name.metric).ok_or_else(|| self.unknown(name.metric))?;
        let forms = self.forms(base, kind)?;
        let (dotted_stat, dotted_submetric) = match rest.map(split_first_word) {
            Some((first, others)) if forms.stats().any(|stat| stat == first) => {
                (Some(first), others)
            }
            _ => (None, rest),
        };
        let stat = agreed("stat", dotted_stat, name.stat)?.unwrap_or(kind.default_stat());
        let submetric = agreed("submetric", dotted_submetric, name.submetric)?;
        let submetric = submetric.or(kind.default_submetric());
        if !forms.allows(stat, submetric) {
            return Err(forms.refusal(base, stat, submetric));
        }
        Ok(Event {
            base: base.to_owned(),
            kind,
            stat: stat.to_owned(),
            submetric: submetric.map(str::to_owned),
            device,
            scale: name.scale.unwrap_or(1.0),
        })
    }

    fn unknown(&self, metric: &str) -> Error {
        let typed = metric.to_ascii_lowercase();
        let (stem, _) = split_first_word(&typed);
        let near = nearest(self.base_names(), |base| {
            let wanted = if base.contains('.') { &typed } else { stem };
            strsim::normalized_damerau_levenshtein(wanted, &base.to_ascii_lowercase())
        });
        let hint = near.unwrap_or_else(|| "`cuptie list` shows what there is".to_owned());
        let (name, manner) = (&self.chip.name, manner(&self.chip));
        Code::NoEvent.because(format!("{name} has no metric {metric:?}{manner}; {hint}"))
    }

    pub fn forms(&self, base: &str, kind: Kind) -> Result<Forms> {
        self.metrics.lock().suffixes(base, kind).map(Forms)
    }

    pub fn properties(&self, event: &Event) -> Result<Properties> {
        self.metrics.lock().properties(&event.metric())
    }

    /// `None` when CUPTI cannot count them in any number of passes.
    pub fn passes(&self, metrics: &[String]) -> Result<Option<usize>> {
        // Held throughout: CUPTI does not promise that configurations can be built in parallel.
        let mut known = self.pass_counts.lock();
        if let Some(&passes) = known.get(metrics) {
            return Ok(passes);
        }
        let passes = self.chip.passes(metrics)?;
        if known.len() == REMEMBERED_PASS_COUNTS {
            known.clear();
        }
        known.insert(metrics.to_vec(), passes);
        Ok(passes)
    }

    pub fn fit_one_pass(&self, metrics: &[String]) -> Result<bool> {
        Ok(self.passes(metrics)?.is_some_and(|passes| passes <= 1))
    }
}

fn manner(chip: &Chip) -> &'static str {
    if matches!(chip.method, Method::Samples) { " when sampled" } else { "" }
}

fn split_first_word(text: &str) -> (&str, Option<&str>) {
    text.split_once('.').map_or((text, None), |(first, rest)| (first, Some(rest)))
}

/// The value that a name gives after a dot, as a qualifier, or alike in both ways.
fn agreed<'a>(
    key: &str,
    dotted: Option<&'a str>,
    qualifier: Option<&'a str>,
) -> Result<Option<&'a str>> {
    match (dotted, qualifier) {
        (Some(dotted), Some(qualifier)) if dotted != qualifier => Err(Code::NoEvent
            .because(format!("the event says both .{dotted} and :{key}={qualifier}; keep one"))),
        _ => Ok(dotted.or(qualifier)),
    }
}

/// "did you mean …?" with the most similar candidates, if any is similar enough.
fn nearest<'a>(
    candidates: impl Iterator<Item = &'a str>,
    similarity: impl Fn(&str) -> f64,
) -> Option<String> {
    let scored = candidates.map(|candidate| (similarity(candidate), candidate));
    let mut near: Vec<_> = scored.filter(|&(score, _)| score >= LEAST_SIMILARITY).collect();
    near.sort_by(|left, right| right.0.total_cmp(&left.0));
    let names: Vec<_> = near.iter().take(SUGGESTIONS).map(|&(_, name)| name).collect();
    (!names.is_empty()).then(|| format!("did you mean {}?", names.join(", ")))
}

/// The statistics and submetrics of one base metric.
pub struct Forms(Vec<String>);

impl Forms {
    fn pairs(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|suffix| split_first_word(suffix.trim_start_matches('.')))
    }

    pub fn stats(&self) -> impl Iterator<Item = &str> {
        let mut stats: Vec<_> = self.pairs().map(|(stat, _)| stat).collect();
        stats.sort_unstable();
        stats.dedup();
        stats.into_iter()
    }

    pub fn submetrics(&self, stat: &str) -> impl Iterator<Item = &str> {
        self.pairs().filter(move |pair| pair.0 == stat).filter_map(|pair| pair.1)
    }

    fn allows(&self, stat: &str, submetric: Option<&str>) -> bool {
        self.pairs().any(|pair| pair == (stat, submetric))
    }

    fn refusal(&self, base: &str, stat: &str, submetric: Option<&str>) -> Error {
        let stats: Vec<_> = self.stats().collect();
        let choices = format!("its statistics are {}", stats.join(", "));
        Code::NoEvent.because(match submetric {
            Some(wrong) if stats.contains(&stat) => {
                let candidates = self.submetrics(stat).chain(self.stats());
                let near =
                    nearest(candidates, |name| strsim::normalized_damerau_levenshtein(wrong, name));
                let hint =
                    near.unwrap_or_else(|| format!("{choices}, and `cuptie describe` shows more"));
                format!("{base} has no {wrong:?}; {hint}")
            }
            _ => format!("{base} has no statistic {stat:?}; {choices}"),
        })
    }
}
