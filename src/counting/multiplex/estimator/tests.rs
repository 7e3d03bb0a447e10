use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestRng};

use super::*;

/// Launches as their seconds and their values.
type Launches = Vec<(f64, f64)>;

fn population_of(launches: &[(f64, f64)]) -> Population {
    let mut times = Times::default();
    launches.iter().for_each(|&(seconds, _)| times.add(None, seconds));
    Population { launches: times.count, measured: 0, times }
}

fn predict(launches: &[(f64, f64)], is_measured: impl Fn(usize) -> bool) -> Option<Prediction> {
    let (mut samples, mut so_far) = (Samples::default(), Times::default());
    for (index, &(seconds, value)) in launches.iter().enumerate() {
        so_far.add(None, seconds);
        if is_measured(index) {
            samples.add(so_far, seconds, value);
        }
    }
    samples.sum(Population { measured: samples.count, ..population_of(launches) })
}

fn truth(launches: &[(f64, f64)]) -> f64 {
    launches.iter().map(|(_, value)| value).sum()
}

fn covers(prediction: Prediction, truth: f64) -> bool {
    (prediction.value - truth).abs() <= prediction.uncertainty() + 1e-9 * truth
}

/// In how many of 200 seeded runs the truth lies within the uncertainty of the first 16 launches.
fn coverage(launch: impl Fn(f64) -> (f64, f64)) -> usize {
    let run = |seed: &u8| {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[*seed; 32]);
        let launches: Launches = (0..500).map(|_| launch(random.random())).collect();
        covers(predict(&launches, |index| index < 16).unwrap(), truth(&launches))
    };
    (0..200).filter(run).count()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(20), cases: 64, failure_persistence: None, ..Config::default() })]

    #[test]
    fn measuring_every_launch_is_exact(
        launches in prop::collection::vec((1e-6..1e-2, 0.0..1e12), 1..50)
    ) {
        let prediction = predict(&launches, |_| true).unwrap();
        prop_assert_eq!(prediction.uncertainty(), 0.0);
        prop_assert!(covers(prediction, truth(&launches)));
    }

    #[test]
    fn equal_launches_scale_exactly(value in 0.0..1e12, all in 2..5000_usize, few in 2..9_usize) {
        let prediction = predict(&vec![(1e-4, value); all], |index| index < few).unwrap();
        prop_assert_eq!(prediction, Prediction { value: value * all as f64, noise: 0.0, bias: 0.0 });
    }

    #[test]
    fn work_that_follows_the_time_is_right_however_unevenly_it_was_sampled(
        early in 4..100_usize, late in 4..5000_usize, factor in 2.0..50.0_f64
    ) {
        let launch = |work: f64| (5e-6 + 1e-4 * work, 1e6 * work);
        let launches = [vec![launch(1.0); early], vec![launch(factor); late]].concat();
        let prediction = predict(&launches, |index| index < early + 2).unwrap();
        prop_assert!((prediction.value / truth(&launches) - 1.0).abs() < 1e-9);
    }

    #[test]
    fn a_change_that_no_sample_saw_is_within_the_uncertainty(
        early in 4..100_usize, late in 100..5000_usize, factor in 0.1..50.0_f64
    ) {
        prop_assume!((factor - 1.0).abs() > 0.3);
        let launches = [vec![(1e-4, 1e6); early], vec![(1e-4 * factor, 1e6 * factor); late]].concat();
        prop_assert!(covers(predict(&launches, |index| index < 4).unwrap(), truth(&launches)));
    }
}

#[test]
fn no_sample_gives_no_value_and_one_gives_a_doubtful_one() {
    let launches = [(1e-4, 10.0); 5];
    assert_eq!(predict(&launches, |_| false), None);
    let lone = predict(&launches, |index| index == 0).unwrap();
    // Four launches went unmeasured, and five of one time are too few to show that they are alike.
    assert_eq!(lone.value, 50.0);
    assert!((0.95 * 40.0..=40.0).contains(&lone.uncertainty()));
}

#[test]
fn the_uncertainty_covers_work_that_varies_with_its_data() {
    let unrelated_to_time = |uniform| (1e-4, 1e6 * uniform);
    let skewed = |uniform: f64| -(1.0 - uniform).ln();
    let seldom_heavy = |uniform| if uniform < 0.03 { 30.0 } else { 1.0 };
    let timed = |work: f64| (3e-6 + 1e-4 * work, 1e6 * work);
    assert!(coverage(unrelated_to_time) >= 194);
    assert!(coverage(|uniform| timed(skewed(uniform))) >= 190);
    assert!(coverage(|uniform| timed(seldom_heavy(uniform))) >= 190);
}

#[test]
fn misleading_stand_ins_widen_the_uncertainty_of_a_part() {
    let (small, large) = ((1e-5, 1e3), (8e-5, 8e3));
    let mut samples = Samples { has_stand_ins: true, ..Samples::default() };
    // The first two followed a small launch, and the others a mix.
    (0..2).for_each(|_| samples.add(Times::default(), small.0, large.1));
    (0..46).for_each(|index| samples.add(Times::default(), 4.5e-5, [small, large][index % 2].1));
    for (seconds, value) in [small, large] {
        let mut times = Times::default();
        (0..300).for_each(|_| times.add(None, seconds));
        let prediction = samples.sum(Population { launches: 300, measured: 24, times }).unwrap();
        assert!(covers(prediction, 300.0 * value));
        assert!((prediction.value / (300.0 * value) - 1.0).abs() < 0.1);
    }
}

#[test]
fn one_huge_launch_among_tiny_ones_is_within_the_uncertainty() {
    let launch = |work: f64| (1e-6 + 1e-8 * work, work);
    let launches = [vec![launch(1e6)], vec![launch(100.0); 300]].concat();
    // The huge one may or may not be among the launches that lend the samples their times.
    for stand_ins in [[2e-6, 2e-6], [1e-2, 2e-6]] {
        let mut samples = Samples { has_stand_ins: true, ..Samples::default() };
        (0..12).for_each(|index| samples.add(Times::default(), stand_ins[index % 2], 100.0));
        assert!(covers(samples.sum(population_of(&launches)).unwrap(), truth(&launches)));
    }
}

#[test]
fn stand_ins_that_are_too_short_give_no_more_than_the_largest_sample() {
    let launches = [(2e-6, 1.0), (1e-4, 100.0)].repeat(200);
    let mut samples = Samples { has_stand_ins: true, ..Samples::default() };
    launches[..48].iter().for_each(|&(_, value)| samples.add(Times::default(), 1e-5, value));
    let prediction = samples.sum(population_of(&launches)).unwrap();
    assert!(prediction.value <= 400.0 * 100.0 && covers(prediction, truth(&launches)));
}

#[test]
fn samples_of_zero_leave_out_the_launches_that_take_another_time() {
    let left_out = |launches: &[(f64, f64)], sampled_after: usize| {
        let (mut samples, so_far) = (Samples::default(), population_of(&launches[..sampled_after]));
        (0..4).for_each(|_| samples.add(so_far.times, 2e-5, 0.0));
        samples.left_out(population_of(launches))
    };
    let woken = [vec![(2e-5, 0.0); 100], vec![(6e-5, 1.0); 300]].concat();
    assert!((left_out(&woken, 4) - 18.0 / 20.0).abs() < 1e-9);
    assert_eq!(left_out(&woken[..100], 4), 0.0);
    // These launches overlap others, so they take less time whenever they are measured.
    let overlapping = [vec![(2e-5, 0.0); 4], vec![(4e-5, 0.0); 400]].concat();
    assert_eq!(left_out(&overlapping, 128), 0.0);
}

#[test]
fn work_that_gives_way_to_another_kind_is_within_the_uncertainty() {
    let launches = [vec![(1.6e-5, 1e6); 30], vec![(2.4e-5, 0.0); 170]].concat();
    assert!(covers(predict(&launches, |index| index < 14).unwrap(), truth(&launches)));
    // The same time, so only the order of the samples shows the change.
    let launches = [vec![(2e-5, 1e6); 30], vec![(2e-5, 0.0); 20_000]].concat();
    let is_measured = |index| index < 13 || (128..175).contains(&index);
    assert!(covers(predict(&launches, is_measured).unwrap(), truth(&launches)));
}

#[test]
fn a_steep_fit_allows_for_samples_that_measuring_slowed() {
    let launches = [vec![(1.6e-5, 0.0); 30], vec![(2.27e-5, 1e6); 20_000]].concat();
    let mut samples = Samples::default();
    for (seconds, value) in [(1.6e-5, 0.0), (2.36e-5, 1e6)].repeat(12) {
        samples.add(Times::default(), seconds, value);
    }
    assert!(covers(samples.sum(population_of(&launches)).unwrap(), truth(&launches)));
}

#[test]
fn a_graphs_kernels_add_up_to_one_launchs_time() {
    let (mut whole, mut pieces) = (Times::default(), Times::default());
    for seconds in [1.0, 3.0] {
        whole.add(None, seconds);
        pieces.add(None, seconds / 4.0);
        pieces.add(Some(seconds / 4.0), 3.0 * seconds / 4.0);
    }
    assert_eq!((pieces.count, pieces.mean(), pieces.squares), (2, Some(2.0), 10.0));
    assert_eq!(pieces.variation(), whole.variation());
}
