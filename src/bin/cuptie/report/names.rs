//! Short names for entries. No two entries of a table get the same one.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use cuptie::command_support::{IN_GRAPHS, Scope, printable, stem};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const CUT: char = '…';

/// Without return types, namespaces, template arguments and parameters. Kernels that are alike
/// without those keep the words in which they differ, as in `map[Axpy]`.
pub fn short(entries: &[(Scope, &str)]) -> Vec<String> {
    let shown = |&(scope, name): &(Scope, &str)| match scope {
        Scope::Kernel | Scope::Region => printable(name),
        _ => scope.title(name),
    };
    let names: Vec<_> = entries.iter().map(shown).collect();
    let parts = names.iter().zip(entries).map(|(name, &(scope, _))| match scope {
        Scope::Kernel => split_ending(name),
        _ => ("", name.as_str()),
    });
    let mut alike = BTreeMap::<_, BTreeSet<_>>::new();
    for (function, _) in parts.clone() {
        alike.entry(stem(function)).or_default().insert(function);
    }
    let mut short = BTreeMap::new();
    for (stem, functions) in alike {
        let functions = Vec::from_iter(functions);
        for (&function, words) in functions.iter().zip(differences(&functions)) {
            let marks = (!words.is_empty()).then(|| format!("[{}]", words.join(",")));
            short.insert(function, stem.to_owned() + &marks.unwrap_or_default());
        }
    }
    parts.map(|(function, ending)| short[function].clone() + ending).collect()
}

/// Splits off what cuptie has appended to a kernel's name.
fn split_ending(name: &str) -> (&str, &str) {
    let starts = [" <<<", " on GPU ", " (the rest)", IN_GRAPHS].map(|ending| name.find(ending));
    name.split_at(starts.into_iter().flatten().min().unwrap_or(name.len()))
}

/// Words, and the marks between them. Without `everything`, only the words that name no namespace.
fn tokens(function: &str, everything: bool) -> Vec<&str> {
    let is_letter = |each: char| each.is_alphanumeric() || "_-".contains(each);
    let (mut tokens, mut rest) = (Vec::new(), function);
    while let Some(first) = rest.chars().next() {
        let letters = rest.find(|each| !is_letter(each)).unwrap_or(rest.len());
        let (token, after) = rest.split_at(letters.max(first.len_utf8()));
        let is_namespace = after.starts_with("::") || ["anonymous", "namespace"].contains(&token);
        let is_wanted = if everything { first != ' ' } else { letters > 0 && !is_namespace };
        tokens.extend(is_wanted.then_some(token));
        rest = after;
    }
    tokens
}

/// For each function, the tokens at which it parts from the others.
fn differences<'a>(functions: &[&'a str]) -> Vec<Vec<&'a str>> {
    let mut found = vec![Vec::new(); functions.len()];
    let mut alike = vec![Vec::from_iter(0..functions.len())];
    for everything in [false, true] {
        alike.retain(|group| group.len() > 1);
        if alike.is_empty() {
            break;
        }
        let tokens: Vec<_> = functions.iter().map(|each| tokens(each, everything)).collect();
        let mut open: Vec<_> = alike.drain(..).map(|group| (group, 0)).collect();
        while let Some((group, from)) = open.pop() {
            let longest = group.iter().map(|&each| tokens[each].len()).max().unwrap_or(0);
            let differs = |&at: &usize| {
                group.iter().any(|&each| tokens[each].get(at) != tokens[group[0]].get(at))
            };
            let Some(at) = (from..longest).find(differs) else {
                alike.push(group);
                continue;
            };
            let mut parts = BTreeMap::<_, Vec<_>>::new();
            for each in group {
                found[each].extend(tokens[each].get(at));
                parts.entry(tokens[each].get(at)).or_default().push(each);
            }
            open.extend(parts.into_values().map(|part| (part, at + 1)));
        }
    }
    found
}

/// Cuts names to this width. Those that would then look alike show where they differ.
pub fn fit(names: &[&str], width: usize) -> Vec<String> {
    let mut fitted: Vec<_> = names.iter().map(|name| cut_middle(name, width)).collect();
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (place, name) in fitted.iter().enumerate() {
        alike.entry(name.clone()).or_default().push(place);
    }
    for mut group in alike.into_values().filter(|group| group.len() > 1) {
        // In this order, each name is next to the one that it has most in common with.
        group.sort_by_key(|&place| names[place]);
        for (ordinal, &place) in group.iter().enumerate() {
            let name = names[place];
            let beside = [ordinal.wrapping_sub(1), ordinal + 1].map(|other| group.get(other));
            let common = beside.iter().flatten().map(|&&other| common_bytes(name, names[other]));
            if name.width() > width {
                fitted[place] = cut_around(name, common.max().unwrap_or(0), width);
            }
        }
    }
    number_repeats(&mut fitted, width);
    fitted
}

fn number_repeats(names: &mut [String], width: usize) {
    let (mut taken, mut numbers) = (HashSet::new(), BTreeMap::new());
    for name in names {
        let original = name.clone();
        while !taken.insert(name.clone()) {
            let number = numbers.entry(original.clone()).or_insert(1_usize);
            *number += 1;
            let mark = format!(" #{number}");
            *name = cut_middle(&original, width.saturating_sub(mark.len())) + &mark;
        }
    }
}

fn common_bytes(left: &str, right: &str) -> usize {
    let same = left.chars().zip(right.chars()).take_while(|(left, right)| left == right);
    same.map(|(character, _)| character.len_utf8()).sum()
}

/// How many bytes of these characters fit the width.
fn bytes_within(characters: impl Iterator<Item = char>, width: usize) -> usize {
    let mut used = 0;
    let fitting = characters.take_while(|character| {
        used += character.width().unwrap_or(0);
        used <= width
    });
    fitting.map(char::len_utf8).sum()
}

/// Keeps more of the end if that is in brackets, since it tells the kernel from others.
fn cut_middle(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.to_owned();
    }
    let room = width.saturating_sub(1);
    let marks = [name.find('['), name.find(" <<<")].into_iter().flatten().min();
    let tail = marks.map_or(room / 3, |start| name[start..].width().min(room * 2 / 3));
    let head = &name[..bytes_within(name.chars(), room - tail)];
    format!("{head}{CUT}{}", &name[name.len() - bytes_within(name.chars().rev(), tail)..])
}

/// The name's start, and what surrounds the byte `at`.
fn cut_around(name: &str, at: usize, width: usize) -> String {
    let head = bytes_within(name.chars(), width / 3);
    let from = at - bytes_within(name[..at].chars().rev(), width / 4);
    let rest =
        if from > head { format!("{}{CUT}{}", &name[..head], &name[from..]) } else { name.into() };
    if rest.width() <= width {
        return rest;
    }
    format!("{}{CUT}", &rest[..bytes_within(rest.chars(), width.saturating_sub(1))])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn of_kernels(names: &[&str]) -> Vec<String> {
        short(&names.iter().map(|&name| (Scope::Kernel, name)).collect::<Vec<_>>())
    }

    #[test]
    fn a_kernel_is_known_by_its_function() {
        for (name, expected) in [
            ("void a::b<int>::c<float, d<e> >(int, f<g>)", "c"),
            ("void lib::(anonymous namespace)::part<int>(int const*)", "part"),
            ("std::enable_if<(3)>(2), void>::type pick<3>(int)", "pick"),
            ("void each<main::{lambda(int)#1}>(main::{lambda(int)#1})", "each"),
            ("triad(double*) on GPU 1", "triad on GPU 1"),
            ("(CUDA graph)", "(CUDA graph)"),
            ("solve_$F1L20_2", "solve_$F1L20_2"),
            ("a\u{1b}(int)", "a\\u{1b}"),
        ] {
            let name = of_kernels(&[name]).remove(0);
            assert!(name == expected, "{name} for {expected}");
        }
        assert_eq!(short(&[(Scope::Region, "aten::add(x)")]), ["aten::add(x)"]);
    }

    #[test]
    fn kernels_keep_the_words_in_which_they_differ() {
        let names = [
            "void map<4, at::(anonymous namespace)::Add<float> >(int)",
            "void map<4, at::Fill<float> >(int)",
            "void map<4, at::Fill<double> >(int)",
            "fluid::step(int)",
            "solid::step(int)",
        ];
        let expected =
            ["map[Add]", "map[Fill,float]", "map[Fill,double]", "step[fluid]", "step[solid]"];
        assert_eq!(of_kernels(&names), expected);
        let deep = |end| format!("void deep<{}int{}, {end}>()", "l<".repeat(900), ">".repeat(900));
        assert_eq!(of_kernels(&[&deep(111), &deep(222)]), ["deep[111]", "deep[222]"]);
    }

    #[test]
    fn a_cut_spares_the_difference() {
        let gemm = |tile| format!("sm90_xmma_gemm_f64f64_nn_tilesize{tile}_stage3_execute_cublas");
        let fitted = fit(&[&gemm("128x64"), &gemm("64x32"), "elementwise_kernel[FillFunctor]"], 24);
        let expected =
            ["sm90_xmm…lesize128x64_s…", "sm90_xmm…lesize64x32_st…", "elementwis…[FillFunctor]"];
        assert_eq!(fitted, expected);
    }

    proptest! {
        #[test]
        fn names_fit_and_differ(
            names in prop::collection::vec("(x{20})?[ab界 :<>()#2\\[]{0,12}(y{20})?", 1..20),
            width in 8..30_usize,
        ) {
            let short = of_kernels(&names.iter().map(String::as_str).collect::<Vec<_>>());
            let fitted = fit(&short.iter().map(String::as_str).collect::<Vec<_>>(), width);
            prop_assert!(fitted.iter().all(|name| name.width() <= width), "{fitted:?}");
            prop_assert_eq!(fitted.iter().collect::<HashSet<_>>().len(), names.len());
        }
    }
}
