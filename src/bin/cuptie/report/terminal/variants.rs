//! Finds the kernel of a new run that took the place of an old one.

use std::collections::BTreeMap;

use cuptie::command_support::{Name, short_names};
use itertools::Itertools;

/// Of a kernel's variants in one run, as each is compared with all of the other run's.
const MOST_VARIANTS: usize = 300;
const MOST_WORDS: usize = 400;

/// Of the kernels that only one run has, pairs those that differ only in template arguments, or in
/// having a label. Each must be nearer to the other than to any third.
pub fn pair(sides: [Vec<&Name>; 2]) -> Vec<[&Name; 2]> {
    let mut families = BTreeMap::<_, [Vec<_>; 2]>::new();
    let mut numbers = BTreeMap::new();
    for (side, names) in sides.into_iter().enumerate() {
        for name in names {
            let family = (short_names::family(name), name.kind, name.is_uncounted, name.gpu);
            families.entry(family).or_default()[side].push(Variant::new(name, &mut numbers));
        }
    }
    let mut pairs = Vec::new();
    for [old, new] in
        families.into_values().filter(|it| it.iter().all(|it| it.len() <= MOST_VARIANTS))
    {
        let from = |old: &Variant| new.iter().map(|new| old.words_from(new)).collect_vec();
        let distances = old.iter().map(from).collect_vec();
        for (row, own) in distances.iter().enumerate() {
            let is_mutual = |&column: &usize| {
                new[column].nearest(&old, distances.iter().map(|it| it[column])) == Some(row)
            };
            let column = old[row].nearest(&new, own.iter().copied()).filter(is_mutual);
            pairs.extend(column.map(|column| [old[row].name, new[column].name]));
        }
    }
    pairs
}

/// A kernel's name, taken apart once for all its comparisons.
struct Variant<'a> {
    name: &'a Name,
    label: &'a str,
    kernel: &'a str,
    is_template: bool,
    words: Vec<&'a str>,
    /// Of the words, as numbers are quicker to compare.
    numbers: Vec<usize>,
}

impl<'a> Variant<'a> {
    fn new(name: &'a Name, known: &mut BTreeMap<&'a str, usize>) -> Self {
        let (label, kernel) = name.label_and_kernel();
        let is_template = kernel.split('(').next().is_some_and(|it| it.contains(['<', ' ']));
        let words = name.subject.split(|it: char| !it.is_alphanumeric() && it != '_');
        let words = words.filter(|word| !word.is_empty()).take(MOST_WORDS).collect_vec();
        let number = |word: &&'a str| {
            let next = known.len();
            *known.entry(word).or_insert(next)
        };
        Self {
            name,
            label,
            kernel,
            is_template,
            numbers: words.iter().map(number).collect(),
            words,
        }
    }

    /// The place of the one with the fewest other words, and then letters, unless another ties.
    fn nearest(
        &self,
        others: &[Self],
        words: impl Iterator<Item = Option<usize>>,
    ) -> Option<usize> {
        let known = words.enumerate().filter_map(|(place, it)| Some((place, it?)));
        let nearest = known.min_set_by_key(|it| it.1).into_iter().map(|it| it.0);
        let nearest = nearest.min_set_by_key(|&place| self.letters_from(&others[place]));
        nearest.into_iter().exactly_one().ok()
    }

    /// `None` if the two cannot be variants of one kernel.
    fn words_from(&self, other: &Self) -> Option<usize> {
        // One kernel under two labels is two pieces of work.
        if self.kernel == other.kernel {
            return (self.label.is_empty() || other.label.is_empty()).then_some(0);
        }
        (self.is_template && other.is_template)
            .then(|| strsim::generic_levenshtein(&self.numbers, &other.numbers))
    }

    /// Between the words that only one of the two has.
    fn letters_from(&self, other: &Self) -> usize {
        let own_letters = |own: &Self, other: &Self| {
            let words = own.words.iter().zip(&own.numbers);
            let words = words.filter(|(_, number)| !other.numbers.contains(number)).unique();
            words.flat_map(|(word, _)| word.chars()).take(MOST_WORDS).collect::<String>()
        };
        if self.kernel == other.kernel {
            return 0;
        }
        strsim::levenshtein(&own_letters(self, other), &own_letters(other, self))
    }
}
