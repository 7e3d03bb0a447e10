mod fake;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use fake::{CAPACITY, FakeBackend};

const GPU: Target = Target::Device(0);

struct Bench {
    session: Session,
    backend: &'static FakeBackend,
}

impl Bench {
    fn new() -> Self {
        Self { session: Session::new(0), backend: Box::leak(Box::default()) }
    }

    fn start(&mut self, metric: &str) -> Key {
        let request = Request {
            backend: self.backend,
            metrics: vec![metric.to_owned()],
            options: Options::BATCHED,
            extent: Extent::AnyWork,
            group: None,
            slack: Duration::ZERO,
        };
        let key = self.session.reserve(&request, GPU).unwrap();
        self.session.join(key, GPU).map(|()| key).unwrap()
    }

    fn pause(&mut self, key: Key) {
        self.session.halt(key, Phase::Paused).unwrap();
    }

    fn resume(&mut self, key: Key) {
        self.session.set_phase(key, Phase::Joining);
        self.session.join(key, GPU).unwrap();
    }

    fn launch(&self, warps: u32) {
        self.backend.0.lock().warps += warps;
    }

    fn read(&mut self, key: Key) -> Result<u32> {
        self.session.update().map_err(|error| self.session.fail(error))?;
        let tally = self.session.tally(key);
        tally.check_loss().map(|()| tally.values[0] as u32)
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(300)
    })]

    #[test]
    fn each_set_counts_only_the_work_launched_while_it_ran(
        steps in prop::collection::vec((0..3usize, 0..4, 1..1000u32), 0..60)
    ) {
        let mut bench = Bench::new();
        let keys = ["a", "a", "b"].map(|metric| bench.start(metric));
        let (mut expected, mut is_running) = ([0; 3], [true; 3]);
        for (set, action, warps) in steps {
            bench.launch(warps);
            (0..3).filter(|&each| is_running[each]).for_each(|each| expected[each] += warps);
            match action {
                0 => prop_assert_eq!(bench.read(keys[set]).unwrap(), expected[set]),
                1 => expected[set] = bench.session.reset(keys[set]).map(|()| 0).unwrap(),
                _ if is_running[set] => bench.pause(keys[set]),
                _ => bench.resume(keys[set]),
            }
            is_running[set] ^= action > 1;
        }
        prop_assert_eq!(keys.map(|key| bench.read(key).unwrap()), expected);
    }
}

#[test]
fn calls_are_collected_in_batches_and_need_one_setup() {
    let mut bench = Bench::new();
    let key = bench.start("a");
    for _ in 1..4 * CAPACITY {
        bench.launch(8);
        bench.pause(key);
        bench.resume(key);
    }
    let gpu = bench.backend.0.lock();
    assert_eq!((gpu.setups, gpu.collections), (1, 3));
}

#[test]
fn a_dropped_call_is_discarded_even_after_a_collection() {
    let mut bench = Bench::new();
    let key = bench.start("a");
    bench.launch(8);
    bench.pause(key);
    bench.resume(key);
    bench.launch(80);
    assert_eq!(bench.read(key).unwrap(), 88);
    assert!(bench.session.drop_call(key));
    assert_eq!(bench.read(key).unwrap(), 8);
}

#[test]
fn a_failed_collection_loses_only_the_sets_with_counts_in_it() {
    let mut bench = Bench::new();
    let (early, late) = (bench.start("a"), bench.start("a"));
    bench.launch(8);
    bench.pause(early);
    assert_eq!(bench.read(early).unwrap(), 8);
    bench.backend.0.lock().fails_to_collect = true;
    assert!(bench.read(late).is_err());
    assert_eq!(bench.read(late).unwrap_err().kind, ErrorKind::DataLost);
    assert_eq!(bench.read(early).unwrap(), 8);
}

#[test]
fn the_hardware_is_wanted_until_the_last_paused_set_has_ended() {
    let mut bench = Bench::new();
    let keys = ["a", "a", "b", "a"].map(|metric| bench.start(metric));
    keys.into_iter().for_each(|key| bench.pause(key));
    bench.session.remove(keys[0]);
    bench.session.set_phase(keys[2], Phase::Stopped);
    bench.resume(keys[1]);
    assert!(bench.session.is_active());
    bench.session.halt(keys[1], Phase::Stopped).unwrap();
    assert!(bench.session.is_wanted() && !bench.session.is_active());
    bench.session.remove(keys[3]);
    assert!(!bench.session.is_wanted());
}
