//! An entry's name. Files have it as one text, which only [`Name::parse`] takes apart.

use std::fmt;

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// No kernel's own name has this.
const AFTER_LABEL: &str = " @ ";
const UNCOUNTED: &str = "(not counted)";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    /// What the program calls the kernel or region. Empty for a total and for [`Kind::Graphs`]. A
    /// kernel that was launched under a label is `LABEL @ KERNEL`.
    pub subject: String,
    pub kind: Kind,
    /// The calls of processes that had no counters, where others on their GPU had.
    pub is_uncounted: bool,
    /// Set if the subject has an entry for each GPU.
    pub gpu: Option<usize>,
}

/// Which calls an entry has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// All of the subject's calls.
    #[default]
    Whole,
    /// All launches of graphs, whose kernels cannot be counted apart.
    Graphs,
    /// A kernel's runs inside graphs. The entry of [`Kind::Graphs`] includes their time.
    InGraphs,
    /// The calls of names that differ only in their numbers, and got no entries of their own.
    Rest,
    /// A kernel's launches with this grid and block. Only reports on traces have such entries.
    OfSize([u64; 3], [u64; 3]),
}

impl Name {
    pub fn new(subject: impl Into<String>, kind: Kind) -> Self {
        Self { subject: subject.into(), kind, ..Self::default() }
    }

    pub fn of_kernel(label: &str, kernel: &str) -> Self {
        if label.is_empty() {
            kernel.into()
        } else {
            format!("{label}{AFTER_LABEL}{kernel}").into()
        }
    }

    /// For a kernel's name. The label may be empty.
    pub fn label_and_kernel(&self) -> (&str, &str) {
        self.subject.rsplit_once(AFTER_LABEL).unwrap_or(("", &self.subject))
    }

    /// A pattern for a kernel holds under any label, and one for a label with any kernel.
    pub fn matches(&self, pattern: &Pattern) -> bool {
        let any_case = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        let (label, kernel) = self.label_and_kernel();
        let parts = (!label.is_empty()).then_some([label, kernel]).into_iter().flatten();
        parts.chain([&*self.to_string()]).any(|text| pattern.matches_with(text, any_case))
    }

    pub fn on_gpu(self, device: usize) -> Self {
        // A program may itself have called a region "x on GPU 1".
        let name = if self.gpu.is_some() { self.to_string().into() } else { self };
        Self { gpu: Some(device), ..name }
    }

    /// The name that is written as `text`.
    pub fn parse(text: &str) -> Self {
        let numbered = text.rsplit_once("on GPU ").and_then(|(before, number)| {
            Some((before.strip_suffix(' ').unwrap_or(before), Some(number.parse().ok()?)))
        });
        let (rest, gpu) = numbered.unwrap_or((text, None));
        let before = rest.strip_suffix(UNCOUNTED).map(|it| it.strip_suffix(' ').unwrap_or(it));
        let (rest, is_uncounted) = (before.unwrap_or(rest), before.is_some());
        let of_kind = |kind: Kind| {
            let name = Self::new(rest.strip_suffix(&kind.to_string())?, kind);
            Some(Self { gpu, is_uncounted, ..name })
        };
        let name =
            [Kind::Graphs, Kind::InGraphs, Kind::Rest, Kind::Whole].into_iter().find_map(of_kind);
        name.filter(|name| name.to_string() == text).unwrap_or_else(|| text.into())
    }
}

impl From<String> for Name {
    fn from(subject: String) -> Self {
        Self::new(subject, Kind::Whole)
    }
}

impl From<&str> for Name {
    fn from(subject: &str) -> Self {
        Self::new(subject, Kind::Whole)
    }
}

/// The words that follow the subject.
impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Whole => Ok(()),
            Self::Graphs => write!(formatter, "(CUDA graph)"),
            Self::InGraphs => write!(formatter, " (in graphs)"),
            Self::Rest => write!(formatter, " (the rest)"),
            Self::OfSize(grid, block) => {
                write!(formatter, " <<<{},{}>>>", extent(grid), extent(block))
            }
        }
    }
}

/// Such as `32x64`, without the dimensions of 1 at the end.
fn extent(sizes: [u64; 3]) -> String {
    let last = sizes.iter().rposition(|&size| size != 1).unwrap_or(0);
    sizes.map(|size| size.to_string())[..=last].join("x")
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { subject, kind, is_uncounted, gpu } = self;
        let mut gap = if subject.is_empty() && *kind == Kind::Whole { "" } else { " " };
        write!(formatter, "{subject}{kind}")?;
        if *is_uncounted {
            write!(formatter, "{gap}{UNCOUNTED}")?;
            gap = " ";
        }
        gpu.iter().try_for_each(|gpu| write!(formatter, "{gap}on GPU {gpu}"))
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'a> Deserialize<'a> for Name {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        Ok(Self::parse(&String::deserialize(from)?))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn stored_names_have_their_kind_and_their_gpu() {
        let uncounted = |subject, kind| Name { is_uncounted: true, ..Name::new(subject, kind) };
        for (text, name) in [
            ("(not counted) on GPU 1", uncounted("", Kind::Whole).on_gpu(1)),
            ("axpy (in graphs) (not counted)", uncounted("axpy", Kind::InGraphs)),
            ("on GPU 1", Name::default().on_gpu(1)),
            ("(CUDA graph) on GPU 0", Name::new("", Kind::Graphs).on_gpu(0)),
            ("axpy(int) (in graphs)", Name::new("axpy(int)", Kind::InGraphs)),
            ("step # (the rest) on GPU 12", Name::new("step #", Kind::Rest).on_gpu(12)),
            ("solution GPU 1", "solution GPU 1".into()),
            ("copy on GPU 01", "copy on GPU 01".into()),
        ] {
            assert_eq!((Name::parse(text), name.to_string().as_str()), (name, text));
        }
    }

    proptest! {
        #[test]
        fn no_part_of_a_name_is_lost(text in "( |x|1|0|on GPU | \\(the rest\\)|\\(CUDA graph\\)|\\(not counted\\)){0,5}") {
            prop_assert_eq!(&Name::parse(&text).to_string(), &text);
            let on_gpu = Name::parse(&text).on_gpu(2).to_string();
            prop_assert!(on_gpu.starts_with(&text) && on_gpu.ends_with("on GPU 2"));
        }
    }
}
