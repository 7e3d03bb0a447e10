//! The program's own names for its launches: Kokkos' labels, or NVTX ranges.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

use foldhash::HashMap;
use glob::Pattern;
use parking_lot::Mutex;

use super::job::Job;
use super::ranges;
use crate::nvidia::cupti::callbacks::{Launch, Work};
use crate::nvidia::demangle::demangled;
use crate::os::thread::{self, ThreadId};
use crate::results::{Kind, Name, short_names};
use crate::tools::ledger::{CUPTIE_MAX_REGIONS, family_of};

/// A kernel's labels that differ only in their numbers share one past this many, so that a kernel
/// under `step 1` to `step 1000` has enough launches to be estimated.
const MOST_OF_A_FAMILY: usize = 16;
const OTHERS: &str = "(other labels)";

/// The labels that Kokkos has begun on each thread, the innermost last.
static BEGUN: Mutex<BTreeMap<ThreadId, Vec<String>>> = Mutex::new(BTreeMap::new());

pub fn begin(label: &str) {
    BEGUN.lock().entry(thread::current()).or_default().push(label.into());
}

/// Returns the label that has ended, since Kokkos does not repeat it.
pub fn end() -> Option<String> {
    let (thread, mut begun) = (thread::current(), BEGUN.lock());
    let mut stack = begun.remove(&thread)?;
    let label = stack.pop();
    begun.extend((!stack.is_empty()).then_some((thread, stack)));
    label
}

/// The label of a launch that this thread is making.
fn current(names_by_range: bool) -> Option<String> {
    let begun = Some(BEGUN.lock()).filter(|begun| !begun.is_empty());
    let label = begun.and_then(|begun| begun.get(&thread::current())?.last().cloned());
    label.or_else(|| {
        let range = names_by_range.then(ranges::innermost)??;
        Some(short_names::without_counters(&range).into())
    })
}

pub struct Labels {
    names_by_range: bool,
    /// Those that choose or exclude kernels, which must not lose a label that they tell apart.
    patterns: Vec<Pattern>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    by_symbol: HashMap<CString, Kernel>,
    names: usize,
}

#[derive(Default)]
struct Kernel {
    demangled: String,
    names_by_label: HashMap<String, &'static CStr>,
    members_by_family: HashMap<String, usize>,
}

impl Labels {
    pub fn new(job: &Job, patterns: Vec<Pattern>) -> Self {
        Self { names_by_range: job.names_by_range, patterns, known: Mutex::default() }
    }

    /// A kernel's launch as that of another kernel, whose symbol is its labelled name. So whatever
    /// adds up launches keeps labels apart. `None` without a label.
    pub fn put_on<'a>(&self, launch: &Launch<'a>) -> Option<Launch<'a>> {
        let is_kernel = launch.work == Work::Kernel && !launch.symbol.is_empty();
        let label = is_kernel.then(|| current(self.names_by_range))??;
        let symbol = self.known.lock().name(launch.symbol, label, &self.patterns)?;
        Some(Launch { symbol, handle: symbol.as_ptr().addr(), ..*launch })
    }
}

impl Kernel {
    /// Whether the pattern matches the kernel under just one of the labels.
    fn tells_apart(&self, pattern: &Pattern, labels: [&str; 2]) -> bool {
        let differs_with = |kernel: &str| {
            let [one, other] = labels.map(|label| Name::of_kernel(label, kernel).matches(pattern));
            one != other
        };
        // This runs at each launch, and a kernel's name may have kilobytes. Only a pattern with one
        // of these marks can reach from the label into that name.
        let may_span = pattern.as_str().trim_matches('*').contains(['*', '?', '[', ' ', '@']);
        (may_span || differs_with("")) && differs_with(&self.demangled)
    }
}

impl Known {
    fn name(
        &mut self,
        symbol: &CStr,
        label: String,
        patterns: &[Pattern],
    ) -> Option<&'static CStr> {
        if let Some(name) = self.by_symbol.get(symbol).and_then(|it| it.names_by_label.get(&label))
        {
            return Some(name);
        }
        let new = || Kernel { demangled: demangled(symbol), ..Kernel::default() };
        let (kernel, family) =
            (self.by_symbol.entry(symbol.into()).or_insert_with(new), family_of(&label));
        let shared = if kernel.members_by_family.get(&family) >= Some(&MOST_OF_A_FAMILY) {
            Some(Name::new(&*family, Kind::Rest).to_string())
        } else {
            (self.names >= CUPTIE_MAX_REGIONS).then(|| OTHERS.into())
        };
        let is_chosen_alike =
            |shared: &String| !patterns.iter().any(|it| kernel.tells_apart(it, [shared, &label]));
        let label = shared.filter(is_chosen_alike).unwrap_or_else(|| {
            *kernel.members_by_family.entry(family).or_default() += 1;
            label
        });
        if !kernel.names_by_label.contains_key(&label) {
            let name = CString::new(Name::of_kernel(&label, &kernel.demangled).subject).ok()?;
            kernel.names_by_label.insert(label.clone(), Box::leak(name.into()));
            self.names += 1;
        }
        Some(kernel.names_by_label[&label])
    }
}

/// For samples, which tell their kernel but not their launch.
pub struct SoleLabels {
    names_by_range: bool,
    /// The demangled name and the label of each kernel whose launches have all had one label.
    by_symbol: Mutex<HashMap<CString, Option<(String, String)>>>,
}

impl SoleLabels {
    pub fn new(job: &Job) -> Self {
        Self { names_by_range: job.names_by_range, by_symbol: Mutex::default() }
    }

    pub fn note(&self, launch: &Launch) {
        let (label, mut by_symbol) = (current(self.names_by_range), self.by_symbol.lock());
        if let Some(known) = by_symbol.get_mut(launch.symbol) {
            known.take_if(|known| Some(&known.1) != label.as_ref());
        } else {
            by_symbol.insert(launch.symbol.into(), label.map(|it| (demangled(launch.symbol), it)));
        }
    }

    pub fn by_kernel(&self) -> BTreeMap<String, String> {
        self.by_symbol.lock().values().flatten().cloned().collect()
    }
}
