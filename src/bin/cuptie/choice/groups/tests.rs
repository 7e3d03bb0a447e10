use std::collections::BTreeMap;

use cuptie::command_support::{Entry, Scope};

use super::selection::Events;
use super::*;

impl<F: Fn(&str) -> bool> Events for F {
    fn chip(&self) -> Result<String, String> {
        Ok("GH100".into())
    }

    fn has(&self, name: &str) -> Result<bool, String> {
        Ok(self(name))
    }

    fn why_missing(&self, name: &str) -> String {
        format!("no {name}")
    }

    fn addends(&self, name: &str) -> Result<Vec<String>, String> {
        Ok(vec![name.to_owned()])
    }
}

/// Selects for a made-up chip with the events that `has` accepts.
fn select(groups: &[Group], has: impl Fn(&str) -> bool) -> Result<Selection> {
    Selection::new(groups, &has)
}

fn built_in(names: &str) -> Selection {
    select(&Group::load(&[names.into()]).unwrap(), |_| true).unwrap()
}

fn evaluate(
    selection: &Selection,
    seconds: Option<f64>,
    count: impl Fn(&str) -> Option<f64>,
) -> BTreeMap<String, f64> {
    let events = selection.events().into_iter();
    let values = events.filter_map(|name| Some((name.to_owned(), count(name)?))).collect();
    selection.evaluate(&Entry::new(Scope::Total, "", 4, seconds, values))
}

fn one_metric(name: &str, formula: &str) -> String {
    format!("[[metric]]\nname = \"{name}\"\nformula = {formula}\n")
}

#[test]
fn the_summary_follows_from_its_counters() {
    let count = |event: &str| match event {
        "dram__bytes_read.sum" => Some(3e9),
        "dram__bytes_write.sum" => Some(1e9),
        "smsp__inst_executed.sum" => Some(600.0),
        "sm__cycles_active.sum" => Some(400.0),
        "sm__cycles_elapsed.sum" => Some(1600.0),
        _ => None,
    };
    let values = evaluate(&built_in("summary"), Some(0.5), count);
    let names = ["dram_bytes", "dram_bandwidth", "ipc", "sm_activity"];
    assert_eq!(names.map(|name| values[name]), [4e9, 8.0, 1.5, 25.0]);
    assert!(!values.contains_key("warps"));
    let untimed = evaluate(&built_in("summary"), None, count);
    assert!(untimed.contains_key("dram_bytes") && !untimed.contains_key("dram_bandwidth"));
}

#[test]
fn the_roofline_follows_from_counts_peaks_and_clocks() {
    let values = evaluate(&built_in("roofline"), Some(2.0), |event| {
        Some(match event {
            "sm__cycles_elapsed.avg.per_second" => 1.5e9,
            "dram__cycles_elapsed.avg.per_second" => 2e9,
            "flops_fp32" => 4e9,
            _ if event.ends_with("peak_sustained") => 100.0,
            _ => 1e9,
        })
    });
    let names = ["flops_fp64", "flops_fp32", "flops_fp16", "rate_fp32", "intensity_fp32"];
    assert_eq!(names.map(|name| values[name]), [1e9, 4e9, 1e9, 2.0, 2.0]);
    let names = ["peak_fp64", "peak_fp32", "peak_fp16", "peak_tensor_bf16", "peak_dram_bandwidth"];
    assert_eq!(names.map(|name| values[name]), [300.0, 300.0, 600.0, 150.0, 200.0]);
}

#[test]
fn no_work_is_0_everywhere_and_no_counts_are_no_values() {
    for group in Group::all_built_in().unwrap() {
        let selection = built_in(&group.name);
        let idle = evaluate(&selection, Some(0.0), |_| Some(0.0));
        let zeros = selection.metrics().into_iter().map(|metric| (metric.name, 0.0));
        assert_eq!(idle, zeros.collect());
        assert_eq!(evaluate(&selection, Some(1.0), |_| None), BTreeMap::new());
        assert!(group.definitions.iter().all(|each| !each.explanation.is_empty()));
    }
}

#[test]
fn additive_metrics_and_no_others_double_with_the_work() {
    let selection = select(&Group::all_built_in().unwrap(), |_| true).unwrap();
    let [once, twice] = [1.0, 2.0].map(|times| {
        let is_count = |event: &str| {
            event.ends_with(".sum") || event.ends_with(".avg") || event.starts_with("flops_")
        };
        let count = |event: &str| (event.into(), if is_count(event) { times * 8.0 } else { 8.0 });
        let counts = selection.events().into_iter().map(count).collect();
        selection.evaluate(&Entry::new(Scope::Total, "", times as u64, Some(times), counts))
    });
    for Metric { name, additive, .. } in selection.metrics() {
        assert_eq!(twice[&name] / once[&name], if additive { 2.0 } else { 1.0 }, "{name}");
    }
}

#[test]
fn a_chip_gets_the_first_variant_that_it_has() {
    let text = one_metric("a", r#"["x__new.sum", "2 * x__old.sum"]"#)
        + &one_metric("b", r#""a / calls""#)
        + &one_metric("c", r#""x__any.sum""#);
    let strict = [file::parse("own", &text).unwrap()];
    let old = select(&strict, |name| name != "x__new.sum").unwrap();
    assert_eq!(old.events(), ["x__old.sum", "x__any.sum"]);
    assert_eq!((evaluate(&old, None, |_| Some(10.0))["b"], old.note()), (5.0, None));

    let has_neither = |name: &str| name == "x__any.sum";
    let refusal = select(&strict, has_neither).err().unwrap();
    assert_eq!(refusal.to_string(), "own, line 3: no x__new.sum");
    let optional = [file::parse("own", &format!("optional = true\n{text}")).unwrap()];
    assert!(select(&optional, has_neither).unwrap().note().unwrap().ends_with("for a, b"));
    assert!(select(&optional, |_| false).is_err());
}

#[test]
fn a_name_has_one_meaning() {
    let names: Vec<_> = built_in("summary, Memory DRAM").metrics();
    assert_eq!(names.iter().filter(|metric| metric.name == "dram_bytes").count(), 1);
    let own = file::parse("own", &one_metric("ipc", r#""x__y.sum""#)).unwrap();
    let refusal = select(&[file::built_in("summary").unwrap(), own], |_| true).err().unwrap();
    assert!(refusal.to_string().starts_with("own, line 3: ipc has another meaning in summary"));
}

#[test]
fn totals_add_tensor_operations_unless_cupti_cannot_see_them() {
    let count = |event: &str| Some(if event.contains("tensor") { 100.0 } else { 1.0 });
    let totals = |has: fn(&str) -> bool| {
        let flops = select(&[file::built_in("flops").unwrap()], has).unwrap();
        let values = evaluate(&flops, None, count);
        ["fp64", "fp32", "fp16"].map(|of| values.get(&format!("flops_total_{of}")).copied())
    };
    assert_eq!(totals(|_| true), [Some(101.0); 3]);
    let volta = totals(|event| !event.contains("tensor_") || event.ends_with("fp16"));
    assert_eq!(volta, [Some(1.0), Some(1.0), Some(101.0)]);
    assert_eq!(totals(|event| !event.contains("tensor")), [None; 3]);
}

#[test]
fn a_users_metric_takes_the_place_of_an_overridable_one() {
    for name in file::OVERRIDABLE {
        let home =
            ["roofline", "limits"].into_iter().find(|it| built_in(it).has(name)).expect(name);
        let group = || file::built_in(home).unwrap();
        assert!(!group().uses(name), "{name}");
        let text = one_metric(name, r#""7""#) + &one_metric("twice", &format!("'2 * {name}'"));
        let own = || file::parse("own", &text).unwrap();
        let including = || file::parse("own", &format!("include = ['{home}']\n{text}")).unwrap();
        for groups in [
            vec![including()],
            vec![group(), including()],
            vec![group(), own()],
            vec![own(), group()],
        ] {
            let values = evaluate(&select(&groups, |_| true).unwrap(), None, |_| Some(1.0));
            assert_eq!([values[name], values["twice"]], [7.0, 14.0]);
        }
        let user = format!("include = ['{home}']\n{}", one_metric("user", &format!("'{name}'")));
        assert!(select(&[file::parse("user", &user).unwrap(), own()], |_| true).is_err());
    }
}

#[test]
fn main_metrics_are_listed_or_else_the_files_own_come_first() {
    let main = |opening: &str| {
        let text = format!("{opening}\n{}{}", one_metric("a", "'x'"), one_metric("b", "'1'"));
        let groups = [file::parse("own", &text).unwrap()];
        let selection = select(&groups, |event| event != "x").unwrap();
        let event = Metric { name: "event".into(), unit: String::new(), additive: true };
        selection.main_among(&[vec![event], selection.metrics()].concat())
    };
    let opening = "optional = true\ninclude = ['dram']";
    assert_eq!(main(opening), ["event", "b", "dram_bandwidth", "dram_bytes"]);
    let listed = format!("{opening}\nmain = ['dram_bytes_read', 'a', 'b', 'b']");
    assert_eq!(main(&listed), ["event", "dram_bytes_read", "b"]);
    let both = built_in("cache,dram");
    let in_turn = ["l1_hit_rate", "dram_bandwidth", "l2_hit_rate", "dram_bytes"];
    assert_eq!(both.main_among(&both.metrics()), in_turn);
}

#[test]
fn a_file_without_main_metrics_gets_those_of_its_group() {
    // No file of `limits` lacks them.
    for (name, _) in file::BUILT_IN.into_iter().filter(|(name, _)| *name != "limits") {
        let (selection, metrics) = (built_in(name), built_in(name).metrics());
        assert_eq!(guess_main_metrics(&metrics).unwrap(), selection.main_among(&metrics), "{name}");
    }
    let event = Metric { name: "flops_fp64".into(), unit: "FLOP".into(), additive: true };
    assert_eq!(guess_main_metrics(&[event]).unwrap(), ["flops_fp64"]);
}

#[test]
fn mistakes_in_a_file_name_their_line() {
    let good = one_metric("a", r#""1""#);
    for (text, expected) in [
        (format!("{good}units = \"x\""), "line 4: unknown field `units`"),
        (format!("{good}{good}"), "line 5: a is already defined (own, line 3)"),
        (format!("{good}[[metric]]\nname = \"b\""), "line 4: missing field `formula`"),
        (one_metric("a", "x + 1"), "line 3"),
        (one_metric("a", "1"), "line 3: a formula is a text in quotes"),
        (one_metric("a", "[]"), "line 3: the list of formulas is empty"),
        (one_metric("a", r#""1 +""#), "line 3: the formula \"1 +\" is incomplete"),
        (one_metric("a b", r#""1""#), "line 2: a metric's name"),
        (one_metric("seconds", r#""1""#), "line 2: formulas already have seconds"),
        ("\ninclude = [\"flop\"]".into(), "line 2: there is no group \"flop\""),
        (format!("main = [\n'a',\n'b']\n{good}"), "line 3: main names \"b\", which is no metric"),
        (format!("main = []\n{good}"), "line 1: main names no metric"),
        (String::new(), "has no [[metric]]"),
        (good.repeat(1025), "limit of 1024"),
    ] {
        let message = file::parse("own", &text).err().unwrap().to_string();
        assert!(message.starts_with("own") && message.contains(expected), "{message}");
    }
}

#[test]
fn an_events_dependents_are_found_through_any_depth_of_metrics() {
    let first = [one_metric("m0", "'x__a.sum'"), one_metric("m1", "'x__b.sum'")];
    let sum = |n: usize| one_metric(&format!("m{n}"), &format!("'m{} + m{}'", n - 1, n - 2));
    let text = String::from_iter(first.into_iter().chain((2..100).map(sum)));
    let selection = select(&[file::parse("own", &text).unwrap()], |_| true).unwrap();
    assert_eq!(selection.dependents_of("x__a.sum").count(), 99);

    let earlier = evaluate(&selection, None, |_| Some(1.0));
    let counts = BTreeMap::from([("x__b.sum".to_owned(), 2.0)]);
    let counted = Entry::new(Scope::Total, "", 1, None, counts);
    let again = selection.evaluate_again("x__b.sum", &counted, &earlier);
    assert_eq!((again.get("m0"), again["m4"]), (None, 8.0));
}
