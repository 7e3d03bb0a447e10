//! The page's annotated source: each kernel's sampled lines.

use std::collections::BTreeMap;

use cuptie::command_support::{Scope, printable, readable};
use maud::{Markup, html};

use super::grid::tenths;
use super::merge::{Merged, MergedEntry};
use super::names;
use super::stalls::{reasons_of, summed};
use super::view::Key;

const SHOWN_KERNELS: usize = 10;
const SHOWN_LINES: usize = 30;
const SHOWN_REASONS: usize = 3;

struct Line<'a> {
    entry: &'a MergedEntry,
    samples: f64,
}

struct Kernel<'a> {
    name: &'a str,
    samples: f64,
    /// The hottest first.
    lines: Vec<Line<'a>>,
}

/// The one with the most samples first.
fn kernels(merged: &Merged) -> Vec<Kernel<'_>> {
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for entry in merged.entries.iter().filter(|entry| entry.scope == Scope::Line) {
        let line =
            Key::Metric("samples").figure(merged, entry).map(|it| Line { entry, samples: it });
        lines.entry(entry.kernel().unwrap_or_default()).or_default().extend(line);
    }
    let entries = merged.entries.iter().filter(|entry| entry.scope == Scope::Kernel);
    let own =
        entries.filter_map(|it| Some((&*it.name, Key::Metric("samples").figure(merged, it)?)));
    let own = BTreeMap::from_iter(own);
    let mut kernels = Vec::new();
    for (name, mut lines) in lines {
        lines.sort_by(|left, right| right.samples.total_cmp(&left.samples));
        // A kernel's own entry also has the samples that belong to no line.
        let of_lines: f64 = lines.iter().map(|line| line.samples).sum();
        let samples = own.get(name).map_or(of_lines, |&all| all.max(of_lines));
        kernels.extend((of_lines > 0.0).then_some(Kernel { name, samples, lines }));
    }
    kernels.sort_by(|left, right| right.samples.total_cmp(&left.samples));
    kernels
}

impl Line<'_> {
    fn file_and_number(&self) -> (&str, Option<u64>) {
        let name = self.entry.name.as_str();
        let parts = name.rsplit_once(':').and_then(|(file, it)| Some((file, it.parse().ok()?)));
        parts.map_or((name, None), |(file, number)| (file, Some(number)))
    }

    fn text(&self) -> Option<String> {
        Some(printable(&self.entry.source.as_ref()?.text.as_ref()?.replace('\t', "    ")))
    }

    /// Such as `global memory 80%, an earlier result 15%`.
    fn reasons(&self, merged: &Merged) -> String {
        let reasons = summed(merged, self.entry).as_ref().map(reasons_of).unwrap_or_default();
        let shown = reasons.iter().take(SHOWN_REASONS).filter(|(percent, _)| *percent >= 1.0);
        Vec::from_iter(shown.map(|(percent, words)| format!("{words} {percent:.0}%"))).join(", ")
    }
}

pub fn annotated(merged: &Merged) -> Markup {
    let kernels = kernels(merged);
    let short = names::short(&Vec::from_iter(kernels.iter().map(|it| (Scope::Kernel, it.name))));
    html! {
        @if !kernels.is_empty() {
            section {
                h2 { "Source" }
                p.aside {
                    "Where warps were when they were sampled, and what they waited for. The wait \
                     for a load shows on the line that first uses its value."
                }
                @for (kernel, short) in kernels.iter().zip(&short).take(SHOWN_KERNELS) {
                    h3.name title=(printable(kernel.name)) {
                        (short) span { (readable(kernel.samples)) " samples" }
                    }
                    (listing(kernel, merged))
                }
                (more(kernels.len(), SHOWN_KERNELS, "kernels"))
            }
        }
    }
}

/// The hottest lines, in the order of their files.
fn listing(kernel: &Kernel, merged: &Merged) -> Markup {
    let mut lines = Vec::from_iter(kernel.lines.iter().take(SHOWN_LINES));
    lines.sort_by_key(|line| line.file_and_number());
    let files = lines.chunk_by(|left, right| left.file_and_number().0 == right.file_and_number().0);
    html! {
        .scroll { table.source {
            tr { th.number { "Line" } th {} th.number { "Samples" } th.number { "Share" } th {} th { "Waiting for" } }
            @for lines in files {
                tr { td.file colspan="6" { (printable(lines[0].file_and_number().0)) } }
                @for line in lines {
                    @let share = 100.0 * line.samples / kernel.samples;
                    tr.hottest[line.samples == kernel.lines[0].samples] {
                        td.number { @if let Some(number) = line.file_and_number().1 { (number) } }
                        @match line.text() {
                            Some(text) => td.name title=(text) { (text) },
                            None => td.name.absent { "the file could not be read" },
                        }
                        td.number { (readable(line.samples)) }
                        td.number { (tenths(share)) "%" }
                        td.bar { div style={ "width:" (format!("{share:.1}%")) } {} }
                        td.words { (line.reasons(merged)) }
                    }
                }
            }
        } }
        (more(kernel.lines.len(), SHOWN_LINES, "lines"))
    }
}

fn more(all: usize, shown: usize, things: &str) -> Markup {
    html! {
        @if all > shown {
            p.aside { "The JSON report has the other " (things) ": " (readable((all - shown) as f64)) "." }
        }
    }
}
