//! Rules, on counts that follow from a kernel's arithmetic on a model of an H100.

use std::collections::BTreeMap;

use cuptie::command_support::{Entry, Estimate, Limit, Name, Scope, Verdict};

use super::*;

const SMS: f64 = 132.0;
const CYCLES_PER_MICROSECOND: f64 = 1755.0;
const PEAK_BYTES_PER_MICROSECOND: f64 = 3.35e6;
const CALLS: u64 = 8;

/// One call. By default a full grid that keeps no unit busy.
#[derive(Clone, Copy)]
struct Kernel {
    microseconds: f64,
    /// What measuring adds to them.
    padding: f64,
    /// The share of SMs that have work, on average.
    busy_sms: f64,
    blocks: f64,
    warps_per_block: f64,
    occupancy: f64,
    dram_percent: f64,
    /// Of each warp, as are the loads and stores.
    instructions: f64,
    /// How many, and the sectors of each.
    loads: (f64, f64),
    stores: (f64, f64),
    /// A part of a counter's name, and its percentage of the peak.
    unit: (&'static str, f64),
    /// The share of cycles that shared memory is busy, and of those that are conflicts.
    shared: (f64, f64),
}

const FULL_GRID: Kernel = Kernel {
    microseconds: 500.0,
    padding: 1.0,
    busy_sms: 0.97,
    blocks: 8192.0,
    warps_per_block: 8.0,
    occupancy: 85.0,
    dram_percent: 1.0,
    instructions: 100.0,
    loads: (1.0, 4.0),
    stores: (1.0, 4.0),
    unit: ("no unit", 0.0),
    shared: (0.0, 0.0),
};

/// 128³ threads, each of which touches three sectors of its own.
const STRIDED: Kernel = Kernel {
    microseconds: 70.0,
    dram_percent: 23.0,
    loads: (2.0, 32.0),
    stores: (1.0, 32.0),
    ..FULL_GRID
};

const EMPTY: Kernel = Kernel {
    microseconds: 1.2,
    blocks: 1.0,
    warps_per_block: 1.0,
    busy_sms: 1.0 / SMS,
    occupancy: 1.6,
    dram_percent: 0.0,
    instructions: 2.0,
    loads: (0.0, 0.0),
    stores: (0.0, 0.0),
    ..FULL_GRID
};

fn triad(sectors: f64) -> Kernel {
    Kernel { dram_percent: 90.0, loads: (2.0, sectors), stores: (1.0, sectors), ..FULL_GRID }
}

impl Kernel {
    fn count(&self, event: &str) -> f64 {
        let calls = CALLS as f64;
        let (blocks, warps) = (calls * self.blocks, calls * self.blocks * self.warps_per_block);
        let active = calls * self.microseconds * CYCLES_PER_MICROSECOND * self.busy_sms * SMS;
        let sectors = |(accesses, sectors): (f64, f64)| warps * accesses * sectors;
        let bytes = calls * self.microseconds * PEAK_BYTES_PER_MICROSECOND;
        match event {
            "dram__bytes_read.sum" => bytes * self.dram_percent / 100.0,
            "dram__bytes_write.sum" | "smsp__inst_executed_op_generic_st.sum" => 0.0,
            "dram__bytes.sum.peak_sustained" => PEAK_BYTES_PER_MICROSECOND / 1e3,
            "dram__cycles_elapsed.avg.per_second" => 1e9,
            "sm__ctas_launched.sum" => blocks,
            "sm__ctas_launched.avg" => blocks / SMS,
            "sm__warps_launched.sum" => warps,
            "smsp__inst_executed.sum" => warps * self.instructions,
            "sm__cycles_active.sum" => active,
            "sm__cycles_active.avg" => active / SMS,
            "sm__cycles_elapsed.sum" => 1e6 * self.seconds() * CYCLES_PER_MICROSECOND * SMS,
            "sm__cycles_elapsed.avg.per_second" => 1e6 * CYCLES_PER_MICROSECOND,
            "sm__warps_active.avg.pct_of_peak_sustained_active" => self.occupancy,
            "sm__warps_active.sum" => active * 64.0 * self.occupancy / 100.0,
            "sm__inst_executed_pipe_lsu.sum" => warps * (self.loads.0 + self.stores.0),
            "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum" => warps * self.loads.0,
            "smsp__inst_executed_op_global_st.sum" => warps * self.stores.0,
            "l1tex__t_sectors.sum" => sectors(self.loads) + sectors(self.stores),
            "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum" => sectors(self.loads),
            "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum" => sectors(self.stores),
            "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum" => active * self.shared.0,
            "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum" => {
                active * self.shared.0 * self.shared.1
            }
            _ if event.contains(self.unit.0) => self.unit.1,
            _ if event.contains("pct_of_peak") => 1.0,
            _ => panic!("the model has no {event}"),
        }
    }

    fn seconds(&self) -> f64 {
        CALLS as f64 * (self.microseconds + self.padding) / 1e6
    }

    /// `lost` is an event without a value.
    fn verdict_without(&self, lost: &str, chip: &str) -> Verdict {
        limits().judge(&self.entry_without(lost), chip).unwrap()
    }

    /// With what a multiplexed run knows of its launches. The SM has 64 Ki registers, 228 KiB of
    /// shared memory of which a block takes 1 more than its own, 64 warps and 32 blocks.
    fn verdict_with(&self, registers: f64, shared_kib: f64) -> Verdict {
        let (mut entry, threads) = (self.entry_without(""), 32.0 * self.warps_per_block);
        let room = [65_536.0 / (registers * threads), 228.0 / (shared_kib + 1.0), 2048.0 / threads];
        let room = room.map(f64::floor);
        let resident = room.into_iter().fold(32.0, f64::min);
        let values = [
            ("grid_size", self.blocks),
            ("block_size", threads),
            ("registers_per_thread", registers),
            ("shared_mem_per_block_static", 0.0),
            ("shared_mem_per_block_dynamic", 1024.0 * shared_kib),
            ("occupancy_limit_registers", room[0]),
            ("occupancy_limit_shared_mem", room[1]),
            ("occupancy_limit_warps", room[2]),
            ("occupancy_limit_blocks", 32.0),
            ("theoretical_occupancy", 100.0 * resident * threads / 2048.0),
            ("waves_per_multiprocessor", self.blocks / resident / SMS),
        ];
        entry.values.extend(values.map(|(name, value)| (format!("launch__{name}"), value)));
        limits().judge(&entry, "GH100").unwrap()
    }

    fn entry_without(&self, lost: &str) -> Entry {
        let selection = limits();
        let events = selection.events().into_iter().filter(|&event| event != lost);
        let counts = events.map(|event| (event.to_owned(), self.count(event))).collect();
        let seconds = Some(self.seconds()).filter(|_| lost != SECONDS);
        let counted = Entry::new(Scope::Kernel, "kernel", CALLS, seconds, counts);
        Entry { values: selection.evaluate(&counted), ..counted }
    }

    #[track_caller]
    fn is(&self, limit: Option<Limit>, words: &str) {
        let verdict = self.verdict_without("", "GH100");
        assert!(verdict.limit == limit && verdict.evidence.contains(words), "{verdict:?}");
        assert_eq!(verdict.advice.is_empty(), limit.is_none());
    }
}

fn limits() -> &'static Selection {
    static LIMITS: std::sync::LazyLock<Selection> = std::sync::LazyLock::new(|| {
        Selection::new(&[file::built_in("limits").unwrap()], &|_: &str| true).unwrap()
    });
    &LIMITS
}

#[test]
fn a_verdict_says_when_a_rough_estimate_decides_it() {
    let kernel = triad(4.0);
    let counts = limits().events().into_iter().map(|it| (it.to_owned(), kernel.count(it)));
    let seconds = Some(kernel.seconds());
    let counted = Entry::new(Scope::Kernel, "kernel", CALLS, seconds, counts.collect());
    let entry = Entry { values: limits().evaluate(&counted), ..counted };
    let with_spread = |name: &str, share: f64| {
        let (mut entry, mut estimate) = (entry.clone(), Estimate::default());
        estimate.uncertainty = share * entry.values[name];
        entry.estimates.insert(name.into(), estimate);
        let verdict = limits().judge(&entry, "GH100").unwrap();
        assert_eq!(verdict.limit, Some(Limit::Bandwidth));
        verdict.evidence.contains(&format!("rough estimate of {name}"))
    };
    assert!(!with_spread("dram_utilization", 0.1) && !with_spread("occupancy", 0.3));
    assert!(with_spread("dram_utilization", 0.9));
}

#[test]
fn too_few_blocks_or_warps_are_parallelism_however_they_read() {
    let one_warp =
        Kernel { microseconds: 148.0, instructions: 4000.0, loads: (512.0, 32.0), ..EMPTY };
    one_warp.is(Some(Limit::Parallelism), "Blocks in a call: 1, for 132 SMs");
    let busy_quarter =
        Kernel { blocks: 33.0, busy_sms: 0.25, unit: ("pipe_fma", 95.0), ..FULL_GRID };
    busy_quarter.is(Some(Limit::Parallelism), "33, for 132 SMs");
    Kernel { busy_sms: 0.1, ..FULL_GRID }.is(Some(Limit::Parallelism), "work for 10% of a call");
    let thin = Kernel { blocks: SMS, warps_per_block: 2.0, occupancy: 3.1, ..FULL_GRID };
    thin.is(Some(Limit::Parallelism), "only 2 warps");
    Kernel { blocks: 66.0, busy_sms: 0.5, ..triad(16.0) }.is(Some(Limit::Bandwidth), "90%");
}

#[test]
fn scattered_accesses_are_told_from_wide_ones() {
    STRIDED.is(Some(Limit::AccessPattern), "load touches 32 sectors");
    Kernel { loads: (1.0, 4.0), microseconds: 35.0, ..STRIDED }
        .is(Some(Limit::AccessPattern), "store touches 32 sectors");
    let gather = Kernel { loads: (2.0, 18.0), stores: (1.0, 4.0), microseconds: 150.0, ..STRIDED };
    gather.is(Some(Limit::AccessPattern), "load touches 18 sectors");
    Kernel { microseconds: 5e3, dram_percent: 1.0, ..gather }.is(Some(Limit::Latency), "No unit");
    triad(32.0).is(Some(Limit::AccessPattern), "32 sectors");
    for sectors in [4.0, 8.0, 16.0, 17.0] {
        // 90% of 3,350 GB/s, in 500 of 501 µs.
        triad(sectors).is(Some(Limit::Bandwidth), "3,009 GB/s, which is 90%");
    }
    let scattered_last_step = Kernel { loads: (100.0, 4.0), ..triad(32.0) };
    scattered_last_step.is(Some(Limit::Bandwidth), "DRAM");
    let bulk_copies = Kernel { loads: (0.0, 0.0), stores: (1e-4, 32.0), ..triad(0.0) };
    bulk_copies.is(Some(Limit::Bandwidth), "DRAM");
    for chip in ["GB100", "GV100"] {
        assert_eq!(triad(32.0).verdict_without("", chip).limit, None);
        assert_eq!(triad(16.0).verdict_without("", chip).limit, Some(Limit::Bandwidth));
    }
}

#[test]
fn each_unit_at_its_peak_is_named() {
    for (unit, limit, words) in [
        ("ops_path_tensor_src_fp64", Limit::Arithmetic, "FP64 arithmetic runs at 93%"),
        ("pipe_fp64", Limit::Arithmetic, "FP64 arithmetic runs at 93%"),
        ("pipe_tensor", Limit::Arithmetic, "Tensor cores work for 92%"),
        ("pipe_fma", Limit::Arithmetic, "FP32"),
        ("pipe_alu", Limit::Arithmetic, "Integer"),
        ("pipe_xu", Limit::Arithmetic, "Special"),
        ("executed_pipe_lsu", Limit::Bandwidth, "Loads and stores run at 92%"),
        ("lsu_wavefronts", Limit::Bandwidth, "L1 runs at 92%"),
        ("lts__", Limit::Bandwidth, "L2 runs at 92%"),
    ] {
        let like_a_gemm = Kernel { occupancy: 12.0, dram_percent: 22.0, ..FULL_GRID };
        Kernel { unit: (unit, 92.0), ..like_a_gemm }.is(Some(limit), words);
        Kernel { unit: (unit, 55.0), ..like_a_gemm }.is(None, "half busy");
    }
    Kernel { unit: ("pipe_fp64", 65.0), ..triad(8.0) }.is(Some(Limit::Bandwidth), "DRAM");
    Kernel { shared: (0.95, 31.0 / 32.0), ..FULL_GRID }.is(Some(Limit::AccessPattern), "97%");
    Kernel { shared: (0.95, 0.0), ..FULL_GRID }.is(Some(Limit::Bandwidth), "Shared memory");
}

#[test]
fn a_pointer_chase_is_latency_while_memory_is_far_from_full() {
    // One wave of warps, each of which waits 0.6 µs for each of 1,000 loads.
    let chase = Kernel {
        microseconds: 600.0,
        blocks: 8.0 * SMS,
        occupancy: 99.0,
        instructions: 3000.0,
        loads: (1000.0, 1.0),
        dram_percent: 27.0,
        ..FULL_GRID
    };
    chase.is(Some(Limit::Latency), "99% occupancy");
    Kernel { loads: (1000.0, 32.0), microseconds: 12e3, dram_percent: 43.0, ..chase }
        .is(Some(Limit::Latency), "99% occupancy");
    Kernel { occupancy: 12.5, ..chase }.is(Some(Limit::Latency), "holds only 13%");
}

#[test]
fn each_cause_of_a_low_occupancy_has_its_own_advice() {
    let at = |occupancy| Kernel { occupancy, ..FULL_GRID };
    // 256 blocks of 8 warps on 132 SMs of 64.
    let small_grid = Kernel { blocks: 256.0, dram_percent: 47.0, ..at(24.2) };
    let half_busy = Kernel { dram_percent: 55.0, ..small_grid };
    let one_warp = Kernel { warps_per_block: 1.0, ..at(48.0) };
    for (kernel, registers, shared_kib, limit, evidence, advice) in [
        (small_grid, 48.0, 2.0, Limit::Parallelism, "256 blocks is 0.39 waves", "larger grid: 660"),
        (half_busy, 48.0, 2.0, Limit::Parallelism, "where 63% would fit", "larger grid: 660"),
        (small_grid, 128.0, 2.0, Limit::Latency, "128 registers a thread", "Use fewer registers"),
        (at(24.0), 32.0, 100.0, Limit::Latency, "100 KiB of shared memory", "Use less shared"),
        (at(24.0), 128.0, 100.0, Limit::Latency, "each limit occupancy to 25%", "Use both"),
        (one_warp, 32.0, 0.0, Limit::Latency, "32 threads limit occupancy to 50%", "larger blocks"),
        (at(20.0), 32.0, 0.0, Limit::Latency, "20% where 100% would fit", "Even out"),
        (at(85.0), 32.0, 0.0, Limit::Latency, "at 85% occupancy", "independent loads"),
    ] {
        let verdict = kernel.verdict_with(registers, shared_kib);
        let has_words = verdict.evidence.contains(evidence) && verdict.advice.contains(advice);
        assert!(verdict.limit == Some(limit) && has_words, "{verdict:?}");
    }
    small_grid.is(Some(Limit::Parallelism), "All 256 blocks of a call run at once");
}

#[test]
fn a_users_metric_with_a_later_built_in_name_sways_no_built_in_rule() {
    let own = "include = ['limits']\n[[metric]]\nname = 'resident_warps'\nformula = '1e9'\n";
    let selection = Selection::new(&[file::parse("own", own).unwrap()], &|_: &str| true).unwrap();
    let mut entry = Kernel { occupancy: 12.5, ..FULL_GRID }.entry_without("");
    entry.values.insert("resident_warps".into(), 1e9);
    assert_eq!(selection.judge(&entry, "GH100").unwrap().limit, Some(Limit::Latency));
}

#[test]
fn a_kernel_that_multiplexing_missed_in_a_pass_is_told_what_to_do() {
    let mut entry = FULL_GRID.entry_without("");
    entry.values.remove("fp64_busy");
    assert_eq!(limits().judge(&entry, "GH100").unwrap().advice, "");
    entry.estimates.insert("fp64_busy".into(), Default::default());
    assert!(limits().judge(&entry, "GH100").unwrap().advice.contains("--rerun"));
}

#[test]
fn padding_changes_no_verdict() {
    for padding in [1.0, 4.0] {
        Kernel { padding, ..EMPTY }.is(Some(Limit::LaunchOverhead), "A call takes");
        Kernel { padding, blocks: SMS, busy_sms: 0.9, ..EMPTY }
            .is(Some(Limit::LaunchOverhead), "A call takes");
        Kernel { padding, microseconds: 5.0, instructions: 900.0, ..EMPTY }
            .is(Some(Limit::Parallelism), "Blocks");
        let short = Kernel { padding, microseconds: 5.0, blocks: 1056.0, ..triad(16.0) };
        short.is(Some(Limit::Bandwidth), "DRAM");
        let half_busy = Kernel { padding, blocks: 1056.0, unit: ("pipe_alu", 55.0), ..FULL_GRID };
        Kernel { microseconds: 4.0, ..half_busy }.is(Some(Limit::LaunchOverhead), "too short");
        Kernel { microseconds: 5.5, ..half_busy }.is(None, "half busy");
    }
    Kernel { blocks: 1e6, microseconds: 600.0, busy_sms: 0.7, ..EMPTY }
        .is(Some(Limit::LaunchOverhead), "after 2 instructions");
}

#[test]
fn a_missing_value_never_gives_another_limit() {
    let dgemm = Kernel { unit: ("src_fp64", 92.0), occupancy: 12.0, ..FULL_GRID };
    for kernel in [STRIDED, EMPTY, FULL_GRID, triad(8.0), triad(32.0), dgemm] {
        let whole = kernel.verdict_without("", "GH100").limit.unwrap();
        for lost in limits().events().into_iter().chain([SECONDS]) {
            let limit = kernel.verdict_without(lost, "GH100").limit;
            assert!(limit.is_none_or(|limit| limit == whole), "{whole:?} without {lost}");
        }
    }
    let verdict = triad(8.0).verdict_without("dram__bytes_read.sum", "GH100");
    assert_eq!(verdict, Verdict::none("There is no value for dram_utilization."));
    Kernel { blocks: 0.0, busy_sms: 0.0, ..EMPTY }.is(None, "no work");
}

const OWN: &str = "[[metric]]\nname = 'a'\nformula = 'x__y.sum'\n\
    [[rule]]\nlimit = 'latency'\nwhen = ['a / calls >= 2']\nevidence = 'It is {a / 3}.'\n";

fn judge_own(text: &str, scope: Scope, name: &str, a: f64) -> Option<Verdict> {
    let selection = Selection::new(&[file::parse("own", text).unwrap()], &|_: &str| true).unwrap();
    let entry = Entry::new(scope, Name::parse(name), 2, None, BTreeMap::from([("a".into(), a)]));
    selection.judge(&entry, "GH100")
}

#[test]
fn a_users_rules_come_before_included_ones_and_judge_single_kernels() {
    let with_limits = format!("include = ['limits']\n{OWN}");
    let verdict = judge_own(&with_limits, Scope::Kernel, "k", 4.0).unwrap();
    assert_eq!((verdict.limit, &*verdict.evidence), (Some(Limit::Latency), "It is 1.3."));
    let below = |text| judge_own(text, Scope::Kernel, "k", 3.9).unwrap();
    assert_eq!(below(OWN), Verdict::none("No rule fits its figures."));
    assert_eq!(below(&with_limits), Verdict::none("There is no value for blocks."));
    assert_eq!(judge_own(OWN, Scope::Region, "k", 4.0), None);
    assert_eq!(judge_own(OWN, Scope::Kernel, "(CUDA graph)", 4.0).unwrap().limit, None);
    let elsewhere = format!("{OWN}not_on = [' gh']\n");
    assert_eq!(judge_own(&elsewhere, Scope::Kernel, "k", 4.0).unwrap().limit, None);
}

#[test]
fn a_bad_rule_is_refused_by_its_line() {
    for (from, to, expected) in [
        ("[[rule]]", "[rule]", "line 4: write [[rule]]"),
        ("'latency'", "'memory'", "line 5: there is no limit \"memory\"; there are bandwidth"),
        ("limit = 'latency'\n", "", "missing field `limit`"),
        (">= 2", "= 2", "line 6: a condition is two formulas"),
        (">= 2", "> 2 > 1", "line 6: a condition is two formulas"),
        (">= 2", ">= 2%", "line 6: the formula \"2%\" has an unexpected"),
        (">= 2", ">= 2,5", "line 6: the formula \"2,5\""),
        ("a / calls", "x__y.sum", "line 6: a rule names x__y.sum, which is no metric"),
        ("['a / calls >= 2']", "[]", "line 5: a rule needs a condition"),
        ("when", "if", "line 6: unknown field `if`"),
        ("{a / 3}", "{b}", "line 7: a rule names b"),
        ("{a / 3}", "{a", "line 7: a brace"),
        ("{a / 3}", "a}", "line 7: a brace"),
        ("It is {a / 3}.", " ", "line 7: evidence is empty"),
        ("when", "not_on = ['GB*']\nwhen", "line 6: not_on takes"),
    ] {
        let error = file::parse("own", &OWN.replace(from, to)).err().expect(to).to_string();
        assert!(error.contains(expected), "{error}");
    }
}
