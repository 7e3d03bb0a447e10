//! Whole runs on a model of a GPU, held to the arithmetic of their kernels.

mod model;
mod shapes;

use model::{ALL, BYTES, FLOPS, LOADS, Model, WARPS};
use shapes::{Launch, Program};

use super::book::{Account, Value};
use super::need::Need;
use super::schedule::{Budget, Candidate, Schedule, Step};

const PROGRAMS: u64 = 1000;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn run(launches: impl IntoIterator<Item = Launch>) -> Model {
    let mut model = Model::new(1);
    launches.into_iter().for_each(|launch| model.launch(launch));
    model.finish()
}

fn is_inside(value: Value, truth: f64) -> bool {
    (value.best - truth).abs() <= value.estimate.uncertainty + 1e-9 * truth
}

#[track_caller]
fn check_total(model: &Model, metric: usize, error: f64, uncertainty: f64) {
    let (value, truth) = (model.values(ALL)[metric], model.truth(ALL)[metric]);
    let is_near = (value.best - truth).abs() <= error * truth;
    let is_sharp = value.estimate.uncertainty <= uncertainty * truth;
    assert!(is_inside(value, truth) && is_near && is_sharp, "{value:?} for {truth}");
}

#[test]
fn intervals_hold_the_truth_of_generated_programs_and_are_narrow() {
    let (mut intervals, mut misses, mut widths) = ([0; 4], [0; 4], Vec::new());
    let (mut good_totals, mut useless) = (0, 0);
    for seed in 0..PROGRAMS {
        let mut model = Model::new(seed);
        let program = Program::generate(seed);
        program.launches.iter().for_each(|&launch| model.launch(launch));
        let model = model.finish();
        for (name, share, values, truths) in model.entries() {
            for (metric, (&value, truth)) in values.iter().zip(truths).enumerate() {
                assert!(value.is_useless || value.best >= 0.0, "{seed}: {value:?}");
                useless += u32::from(value.is_useless);
                intervals[metric] += u32::from(!value.is_useless);
                if !value.is_useless && !is_inside(value, truth) {
                    misses[metric] += 1;
                    println!("{seed} {:?}: {name}, {metric}: {truth} {value:?}", program.shapes);
                }
                if name.starts_with("kernel") && share > 0.05 && truth > 0.0 {
                    let width =
                        if value.is_useless { 1.0 } else { value.estimate.uncertainty / truth };
                    widths.push((metric, width));
                }
            }
        }
        let is_near =
            |it: usize| (model.values(ALL)[it].best / model.truth(ALL)[it] - 1.0).abs() < 0.05;
        // No sass counter sees a graph's kernels.
        let has_graph = program.launches.iter().any(|launch| launch.is_graph);
        let is_good = is_near(WARPS) && (has_graph || is_near(FLOPS));
        good_totals += u64::from(is_good);
    }
    println!(
        "{misses:?} of {intervals:?} missed, {useless} had no value, {good_totals} totals were near"
    );
    for metric in [WARPS, BYTES, LOADS, FLOPS] {
        let width = median(widths.iter().filter(|it| it.0 == metric).map(|it| it.1).collect());
        println!("the median half-width of metric {metric} is {width}");
        assert!(100 * misses[metric] <= intervals[metric] && width < 0.1);
    }
    assert!(50 * useless < intervals.iter().sum() && 100 * good_totals > 95 * PROGRAMS);
}

#[test]
fn a_rare_heavy_launch_is_found() {
    let rebuild = |step| Launch::of(1, if step % 100 == 0 { 1 << 26 } else { 0 }, 64);
    let model = run((0..3000).flat_map(|step| [Launch::of(0, 1 << 24, 4), rebuild(step)]));
    check_total(&model, FLOPS, 0.01, 0.1);
    check_total(&model, LOADS, 0.01, 0.1);
}

#[test]
fn more_arithmetic_in_the_same_time_is_noticed() {
    let model =
        run((0..10_000).map(|step| Launch::of(0, 1 << 26, if step < 2000 { 2 } else { 8 })));
    check_total(&model, FLOPS, 0.01, 0.1);
}

#[test]
fn a_launch_after_a_warm_up_is_not_patched_and_has_its_pipes_arithmetic() {
    let model = run([Launch::of(0, 1024, 8), Launch::of(0, 1 << 28, 2000)]);
    check_total(&model, FLOPS, 0.05, 1.05);
    assert!(model.seconds < 1.0, "{}", model.seconds);
}

#[test]
fn three_launches_after_a_warm_up_give_their_bytes() {
    let real = Launch::of(0, 1 << 28, 2);
    check_total(&run([Launch::of(0, 1024, 8), real, real, real]), BYTES, 0.02, 0.15);
}

#[test]
fn a_graph_that_is_launched_once_is_in_the_bulk_count_whenever_it_comes() {
    let (one, other) = (Launch::of(0, 1 << 22, 8), Launch::of(1, 1 << 22, 8));
    for place in 0..24 {
        let mut launches = [one, other].repeat(12);
        launches.insert(place, Launch { is_graph: true, ..Launch::of(2, 1 << 28, 2) });
        check_total(&run(launches), BYTES, 0.01, 0.01);
    }
}

#[test]
fn a_kernel_too_long_to_patch_is_in_the_total() {
    let round =
        [vec![Launch::of(0, 1 << 28, 60_000)], vec![Launch::of(1, 1 << 26, 4); 50]].concat();
    let model = run(round.repeat(4));
    check_total(&model, FLOPS, 0.05, 1.05);
    assert!(model.seconds < 2.0 * model.unmeasured_seconds, "{}", model.seconds);
}

#[test]
fn steady_kernels_cost_little_and_their_counts_of_the_bulk_pass_are_nearly_exact() {
    let sized = |step: u32| Launch {
        blocks: 1056 * (1 + step % 10),
        ..Launch::of(0, (1 + step as u64 % 10) << 18, 7000)
    };
    let model = run((0..36_000).map(sized));
    check_total(&model, WARPS, 0.0, 0.0);
    check_total(&model, BYTES, 0.001, 0.001);
    check_total(&model, FLOPS, 0.001, 0.05);
    assert!(
        model.seconds < 1.043 * model.unmeasured_seconds,
        "{} {}",
        model.seconds,
        model.unmeasured_seconds
    );
}

#[test]
fn a_region_of_another_phase_does_not_get_the_mean() {
    let launch =
        |region, fmas| Launch { region: Some(Account(region)), ..Launch::of(0, 1 << 26, fmas) };
    let model = run([vec![launch(2, 2); 3000], vec![launch(3, 8); 3000]].concat());
    for region in [Account(2), Account(3)] {
        assert!(is_inside(model.values(region)[FLOPS], model.truth(region)[FLOPS]));
    }
}

#[test]
fn regions_of_launches_too_short_to_differ_in_time_do_not_get_each_others_work() {
    let level = |level: u64, times| {
        vec![
            Launch { region: Some(Account(2 + level)), ..Launch::of(0, 1 << (26 - 3 * level), 8) };
            times
        ]
    };
    let down = (0..6).flat_map(|it| level(it, 2)).chain(level(6, 50));
    let cycle = Vec::from_iter(down.chain((0..6).rev().flat_map(|it| level(it, 2))));
    for seed in 0..8 {
        let mut model = Model::new(seed);
        model.cold_seconds_per_byte = 1e-12;
        cycle.repeat(200).into_iter().for_each(|launch| model.launch(launch));
        let model = model.finish();
        for region in (2..9).map(Account) {
            let (value, truth) = (model.values(region)[FLOPS], model.truth(region)[FLOPS]);
            assert!(
                value.is_useless || (is_inside(value, truth) && truth < 20.0 * value.best),
                "{seed} {region:?}: {truth} {value:?}"
            );
        }
    }
}

#[test]
fn four_launches_of_each_of_many_kernels_fill_three_passes() {
    const KERNELS: usize = 16;
    let (mut schedule, budget) = (Schedule::default(), Budget::default());
    let mut samples = [[0; 3]; KERNELS];
    for number in 0..4 * KERNELS {
        if number < KERNELS {
            schedule.add_class((0..3).map(|_| Need::new(false, true)).collect());
        }
        let launch = Candidate {
            class: number % KERNELS,
            seconds: 2e-4,
            may_be_measured: true,
            may_leave_bulk: true,
            may_be_patched: true,
        };
        let step = schedule.choose(launch, &budget);
        schedule.note(launch, step, &budget);
        if let Step::Measure(pass) = step {
            samples[launch.class][pass] += 1;
        }
    }
    assert_eq!(samples, [[2, 1, 1]; KERNELS]);
}

#[test]
fn work_without_a_scale_is_in_the_value_and_no_zero_is_proved_beside_it() {
    // Each sample is far shorter than the last kernel, whose only launch goes to the bulk pass.
    let (short, long) = (Launch::of(0, 1 << 16, 2), Launch::of(1, 1 << 25, 2));
    let model = run([vec![short; 2000], vec![long]].concat());
    let loads = model.values(ALL)[LOADS];
    let of_short = 2000.0 * (short.elements / 32) as f64;
    assert!(loads.estimate.left_out > 0.0 && loads.best > of_short, "{loads:?}");

    let model = run([vec![Launch { elements: 0, ..short }; 2000], vec![long]].concat());
    let loads = model.values(ALL)[LOADS];
    assert!(loads.best == 0.0 && is_inside(loads, model.truth(ALL)[LOADS]), "{loads:?}");
}

#[test]
fn samples_of_zero_prove_nothing_of_other_launches() {
    let idle = Launch::of(0, 0, 2);
    let model =
        run((0..2000).map(|step| Launch { elements: 32 * u64::from(step == 1000), ..idle }));
    let (loads, flops) = (model.values(ALL)[LOADS], model.values(ALL)[FLOPS]);
    assert_eq!((model.truth(ALL)[LOADS], model.truth(ALL)[FLOPS]), (1.0, 128.0));
    assert!(is_inside(loads, 1.0) && is_inside(flops, 128.0), "{loads:?} {flops:?}");
    assert!(!loads.estimate.is_rough(loads.best));

    // The only launch is its own sample.
    let bytes = run([idle]).values(ALL)[BYTES];
    assert_eq!((bytes.best, bytes.estimate.uncertainty), (0.0, 0.0));
}

#[test]
fn a_count_that_only_samples_of_zero_leave_to_an_unsampled_graph_is_not_proved() {
    let idle = Launch::of(0, 0, 2);
    let graph = Launch { is_graph: true, ..Launch::of(1, 0, 2) };
    let rare = (0..2000).map(|step| Launch { elements: 32 * u64::from(step == 1000), ..idle });
    let model = run(rare.chain([graph]));
    for (name, _, values, truths) in model.entries() {
        assert!(is_inside(values[BYTES], truths[BYTES]), "{name}: {:?}", values[BYTES]);
    }
    check_total(&model, BYTES, 0.0, 0.0);
}

#[test]
fn a_programs_own_collections_leave_the_budget_for_later_kernels() {
    let (mut model, later) = (Model::new(1), Account(2));
    for _ in 0..1000 {
        model.launch(Launch::of(0, 1 << 20, 2));
        model.check(true);
    }
    (0..20).for_each(|_| model.launch(Launch { region: Some(later), ..Launch::of(1, 1 << 24, 8) }));
    let model = model.finish();
    assert_eq!(model.values(later)[FLOPS].best, model.truth(later)[FLOPS]);
}

#[test]
fn samples_do_not_pile_up_over_many_starts_with_varying_work() {
    let mut model = Model::new(1);
    for start in 0..2000 {
        model.restart();
        model.launch(Launch::of(0, (1 << 24) + 1000 * start, 2));
        model.check(true);
    }
    // The times span two or three quarter octaves, and there are three passes.
    let measured = model.values(ALL)[BYTES].estimate.measured;
    assert!(measured > 1000 && model.kept_samples() <= 3 * 3 * 12, "{measured}");
    check_total(&model, BYTES, 0.001, 0.001);
}
