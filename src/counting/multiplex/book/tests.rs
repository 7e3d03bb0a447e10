//! Whole runs on a model of a GPU, whose measuring costs what it did on an H100.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;
use crate::counting::multiplex::passes::{Combination, Formula, Pass};
use crate::counting::witness::Witness;
use crate::nvidia::cupti::activity::{Kernel, Stream};
use crate::results::Estimate;

const SET_UP_SECONDS: f64 = 0.29;
/// The starts and stops of all passes, which is the most that a change takes.
const BURST_SECONDS: f64 = 0.045;
const RANGE_SECONDS: f64 = 0.0013;
const PATCHED_SLOWDOWN: f64 = 110.0;

const BYTES: usize = 0;
const FLOPS: usize = 2;
const TENSOR: usize = 3;
const ALL: Account = Account(1);

struct Model {
    book: Book,
    budget: Budget,
    exclusions: Exclusions,
    elapsed: f64,
    kernel_seconds: f64,
    correlation: u32,
    is_in_burst: bool,
    bursts: u32,
    truth: [f64; 4],
    /// When each pass was used.
    measured: [Vec<f64>; 3],
}

impl Model {
    fn new() -> Self {
        Self::with_witness(Witness::PipeCycles)
    }

    fn with_witness(witness: Witness) -> Self {
        let pass = |metrics, patches_kernels, witnesses| Pass {
            metrics,
            joint: None,
            patches_kernels,
            witnesses,
        };
        let all = vec![
            pass(0..2, false, vec![]),
            pass(2..3, true, vec![]),
            pass(3..4, false, vec![witness]),
        ];
        let mut budget = Budget::default();
        budget.passes = all.len();
        let metrics =
            Vec::from(["bytes", witness.metrics()[0], "flops", "tensor"].map(String::from));
        let passes = Passes { counted: metrics.clone(), metrics, all };
        Self {
            book: Book::new(Arc::new(passes), Padding::default()),
            budget,
            exclusions: Exclusions::new(&[]).unwrap(),
            elapsed: 0.0,
            kernel_seconds: 0.0,
            correlation: u32::MAX - 100,
            is_in_burst: false,
            bursts: 0,
            truth: [0.0; 4],
            measured: Default::default(),
        }
    }

    /// Its bytes and FLOPs follow its time.
    fn launch(&mut self, blocks: u32, seconds: f64, tensor: f64) {
        self.correlation = self.correlation.wrapping_add(1);
        let (correlation, grid, block) = (self.correlation, [blocks, 1, 1], [32, 1, 1]);
        let (symbol, shape) = (c"kernel", Some(Shape { grid, block }));
        let launch = Launch {
            work: Work::Kernel,
            context: 1,
            correlation,
            symbol,
            shape,
            handle: 1,
            stream: None,
        };
        let class = self.book.classify(&launch, &self.exclusions);
        let choice = self.book.choose(class, &self.budget, self.elapsed);
        let pass = choice.map(|choice| choice.pass);
        if let Some(choice) = choice {
            let is_set_up = self.book.rotation.current.is_some();
            let goes_on = self.is_in_burst && self.book.rotation.current == pass;
            self.book.rotation.begin(choice, &mut self.budget, self.elapsed);
            let cost = RANGE_SECONDS
                + f64::from(!is_set_up) * SET_UP_SECONDS
                + f64::from(!goes_on) * BURST_SECONDS
                + f64::from(choice.pass == 1) * (PATCHED_SLOWDOWN - 1.0) * seconds;
            self.budget.spend(cost);
            self.bursts += u32::from(!goes_on);
            self.elapsed += cost;
            self.measured[choice.pass].push(self.elapsed);
        }
        self.is_in_burst = pass.is_some();
        if pass.is_none() {
            self.book.rotation.end_burst();
        }
        self.book.add_launch((correlation, class), Arc::new([ALL]), pass);
        let kernel = Kernel {
            symbol,
            grid,
            block,
            static_shared_bytes: 0,
            dynamic_shared_bytes: 0,
            registers: 0,
            cache_requested: 0,
            cache_executed: 0,
        };
        let activity = Activity::Kernel(Stream { device: 0, context: 1, id: 1 }, kernel);
        let record = Record { start: 1, end: 1 + (seconds * 1e9) as u64, correlation, activity };
        self.book.add_record(&record, &self.exclusions);
        let values = [2e12 * seconds, tensor, 1e13 * seconds, tensor];
        if let Some(pass) = pass {
            let values = Some(values[self.book.passes.all[pass].metrics.clone()].to_vec());
            self.book.add_sample(&Sample { correlation, pass, values });
        }
        if pass.is_some() || correlation.is_multiple_of(512) {
            self.book.review();
        }
        self.truth.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        self.elapsed += seconds;
        self.kernel_seconds += seconds;
    }

    fn estimate(&self, metric: usize) -> (f64, Estimate) {
        let terms = vec![(self.book.passes.metrics[metric].clone(), 1.0)];
        let formula = Formula { terms, combination: Combination::Sum, counts_copies: false };
        self.book.figures(ALL, &[formula]).values[0]
    }

    fn is_within(&self, metric: usize, share: f64) -> bool {
        (self.estimate(metric).0 - self.truth[metric]).abs() <= share * self.truth[metric]
    }

    fn overhead(&self) -> f64 {
        self.elapsed / self.kernel_seconds - 1.0
    }

    fn run_loop(&mut self, until: f64) {
        while self.kernel_seconds < until {
            for (blocks, seconds) in [(1, 1e-4), (2, 3e-4), (3, 1e-3)] {
                self.launch(blocks, seconds, 0.0);
            }
        }
    }
}

#[test]
fn a_loop_is_measured_all_through_within_the_budget() {
    let mut model = Model::new();
    model.run_loop(20.0);
    assert!(model.overhead() < 0.05, "{}", model.overhead());
    model.run_loop(100.0);
    assert!(model.overhead() < 0.04, "{}", model.overhead());
    assert!(model.is_within(BYTES, 1e-9) && model.is_within(FLOPS, 1e-9));
    assert!(model.measured[..2].iter().all(|times| times.last() > Some(&70.0)));
    assert_eq!(model.book.recent.len(), RECENT_LAUNCHES);
}

#[test]
fn ten_sizes_of_pure_arithmetic_stay_within_five_percent() {
    let mut model = Model::new();
    // The first launch sets the counters up.
    model.launch(1, 1e-4, 0.0);
    let set_up = model.elapsed;
    while model.kernel_seconds < 20.0 {
        (1..=10).for_each(|size| model.launch(size, 1e-4 * f64::from(size), 0.0));
    }
    assert!(model.elapsed - set_up < 1.05 * model.kernel_seconds, "{}", model.elapsed);
    assert!(model.is_within(BYTES, 1e-9) && model.is_within(FLOPS, 1e-9));
}

#[test]
fn the_tensor_pass_is_only_for_kernels_with_tensor_operations() {
    let mut model = Model::new();
    model.run_loop(1.0);
    assert!(model.measured[2].is_empty());
    let (value, estimate) = model.estimate(TENSOR);
    assert_eq!((value, estimate.left_out), (0.0, 0.0));
    (0..100).for_each(|_| model.launch(9, 1e-4, 512.0));
    assert_eq!(model.estimate(TENSOR).0, 51_200.0);
}

#[test]
fn launches_from_before_a_kernel_had_tensor_operations_count_as_none() {
    let mut model = Model::new();
    (0..300).for_each(|_| model.launch(1, 1.6e-5, 0.0));
    (0..1700).for_each(|_| model.launch(1, 2.4e-5, 512.0));
    let (value, estimate) = model.estimate(TENSOR);
    assert!((value - 1700.0 * 512.0).abs() <= estimate.uncertainty);
    assert!((value / (1700.0 * 512.0) - 1.0).abs() < 0.01);
}

#[test]
fn tensor_operations_that_only_a_witness_saw_have_no_value() {
    let mut model = Model::new();
    (0..2).for_each(|_| model.launch(1, 1e-5, 0.0));
    assert_eq!(model.estimate(TENSOR).0, 0.0);
    let witnessed = model.measured[0].len();
    while model.measured[0].len() == witnessed {
        model.launch(1, 1e-5, 512.0);
    }
    assert!(model.estimate(TENSOR).0.is_nan());

    let mut model = Model::with_witness(Witness::Dmma);
    [512.0, 0.0].into_iter().for_each(|tensor| model.launch(1, 2e-3, tensor));
    assert!(model.measured[2].len() == 1 && model.estimate(TENSOR).0.is_nan());
}

#[test]
fn a_zero_says_that_it_leaves_out_unlike_launches_that_were_not_measured() {
    let mut model = Model::new();
    (0..100).for_each(|_| model.launch(1, 1e-5, 0.0));
    model.budget.spend(1e9);
    model.book.rotation.end_burst();
    (0..100).for_each(|_| model.launch(1, 9e-5, 512.0));
    let (value, estimate) = model.estimate(TENSOR);
    assert!(value == 0.0 && (estimate.left_out - 0.9).abs() < 0.02, "{value} {estimate:?}");
}

#[test]
fn a_dgemm_has_its_tensor_operations_after_two_launches() {
    let mut model = Model::with_witness(Witness::Dmma);
    (0..2).for_each(|_| model.launch(9, 2e-3, 512.0));
    assert_eq!(model.estimate(TENSOR).0, 2.0 * 512.0);
    assert!(model.measured[1].is_empty());
    model.launch(9, 2e-3, 512.0);
    assert!(model.is_within(FLOPS, 1e-9));
}

#[test]
fn a_rare_long_kernel_gets_the_first_passes_and_no_value_for_the_rest() {
    let mut model = Model::new();
    model.run_loop(0.1);
    let before = model.estimate(FLOPS).0;
    model.launch(9, 0.3, 0.0);
    assert!(model.is_within(BYTES, 1e-9));
    let (flops, estimate) = model.estimate(FLOPS);
    assert_eq!(flops, before);
    assert!((estimate.left_out - 0.3 / model.kernel_seconds).abs() < 1e-6);
    // Patched, it would run for 19 s.
    model.launch(9, 0.3, 0.0);
    assert_eq!(model.estimate(FLOPS).0, before);
}

#[test]
fn a_long_kernel_gets_a_pass_for_each_launch_after_many_changes() {
    let mut model = Model::new();
    for blocks in 10..40 {
        (0..3).for_each(|_| model.launch(blocks, 1e-5, 0.0));
    }
    (0..3).for_each(|_| model.launch(9, 2e-3, 512.0));
    assert_eq!(model.estimate(TENSOR).0, 3.0 * 512.0);
    assert!(model.estimate(FLOPS).0 >= 1e13 * 3.0 * 2e-3);
}

#[test]
fn a_short_run_of_a_dozen_kernels_has_flops_for_all_that_repeat() {
    let mut model = Model::new();
    (0..4).for_each(|_| model.launch(1, 2e-6, 0.0));
    for _iteration in 0..8 {
        for blocks in [7, 8, 2, 3, 4, 5, 6, 7, 8, 9, 9] {
            model.launch(blocks, 3e-6, 0.0);
        }
    }
    for (blocks, launches, seconds) in [(10, 3, 1.3e-4), (11, 3, 1.2e-4), (12, 20, 1e-6)] {
        (0..launches).for_each(|_| model.launch(blocks, seconds, 0.0));
    }
    assert!(model.is_within(BYTES, 1e-9) && model.is_within(FLOPS, 1e-9));
    assert!(model.elapsed < 1.5, "{}", model.elapsed);
}

#[test]
fn a_lone_sample_is_doubted_less_the_more_launches_take_one_time() {
    let uncertainty = |launches| {
        let mut model = Model::new();
        (0..launches).for_each(|_| model.launch(1, 1e-2, 0.0));
        let (value, estimate) = model.estimate(FLOPS);
        assert_eq!(estimate.measured, 1);
        estimate.uncertainty / value
    };
    assert!(uncertainty(3) > 0.5);
    assert!((0.05..0.07).contains(&uncertainty(500)));
}

#[test]
fn hundreds_of_kernels_that_repeat_in_runs_do_not_change_the_pass_for_each() {
    let mut model = Model::new();
    for _step in 0..100 {
        (0..900).for_each(|launch| model.launch(launch / 3, 3e-5, 0.0));
    }
    assert!(model.is_within(BYTES, 1e-9) && model.is_within(FLOPS, 1e-9));
    // A change for each would be 600. The budget is 2 s for each pass, and 10% of the run.
    assert!(model.bursts < 60, "{}", model.bursts);
    assert!(model.elapsed - model.kernel_seconds < 6.0 + 0.1 * model.elapsed, "{}", model.elapsed);
}

#[test]
fn the_truth_is_within_the_uncertainty_for_work_that_varies_with_its_data() {
    let is_covered = |seed: &u8| {
        let (mut model, mut random) =
            (Model::new(), TestRng::from_seed(RngAlgorithm::ChaCha, &[*seed; 32]));
        (0..2000).for_each(|_| model.launch(1, random.random_range(2e-5..4e-4), 0.0));
        [BYTES, FLOPS].into_iter().all(|metric| {
            let uncertainty = model.estimate(metric).1.uncertainty / model.truth[metric];
            uncertainty < 1.0 && model.is_within(metric, uncertainty)
        })
    };
    assert!((0..20).filter(is_covered).count() >= 18);
}

#[test]
fn work_that_repeats_with_a_short_period_is_sampled_evenly() {
    for period in 2..6 {
        for large in 0..period {
            let mut model = Model::new();
            for launch in 0..600 {
                model.launch(1, if launch % period == large { 1e-4 } else { 1e-5 }, 0.0);
            }
            let seconds = model.book.figures(ALL, &[]).seconds.unwrap();
            assert!((seconds / model.kernel_seconds - 1.0).abs() < 0.03, "{period} {large}");
            assert!(model.is_within(FLOPS, 0.25), "{period} {large}: {:?}", model.estimate(FLOPS));
        }
    }
}

#[test]
fn heavy_launches_among_a_few_light_ones_are_sampled() {
    let mut model = Model::new();
    for launch in 0..40 {
        model.launch(1, if launch % 5 == 4 { 2e-4 } else { 1e-5 }, 0.0);
    }
    let (flops, estimate) = model.estimate(FLOPS);
    let of_light_ones = 1e13 * 1e-5 * 40.0;
    assert!(
        flops > 2.0 * of_light_ones && (flops - model.truth[FLOPS]).abs() < estimate.uncertainty
    );
}

#[test]
fn launch_sizes_past_the_limit_are_timed_and_left_out() {
    let mut model = Model::new();
    model.budget.passes = 0;
    model.budget.spend(1e9);
    let launches = MOST_CLASSES as u32 + 1000;
    (0..launches).for_each(|blocks| model.launch(blocks, 1e-5, 0.0));
    assert_eq!(model.book.classes.len(), MOST_CLASSES + 1);
    let figures = model.book.figures(ALL, &[]);
    assert_eq!(figures.launches, u64::from(launches));
    assert!((figures.seconds.unwrap() / model.kernel_seconds - 1.0).abs() < 1e-3);
    assert!(model.book.is_full() && model.estimate(BYTES).0.is_nan());
}
