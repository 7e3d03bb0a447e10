//! What `report` puts beside a verdict: roofs, copies, host time and notes.

use serde_json::{Value, json};

use crate::report::{Job, entry, kernel, rank_file};
use crate::{assert_has, text, words};

fn table(file: &Value, options: &[&str]) -> String {
    text(&mut Job::of([file.clone()]).report(options), 0)
}

/// A second at 10% of the FP32 roof and 30% of DRAM's, under L2 at 200 GB/s and L1 at 1,000.
fn with_units(name: &str, limit: &str, more: Value) -> Value {
    let mut entry = kernel(name, 1.0, 1e11, 3e10);
    let usual = json!({"l2_traffic": 4e10, "l1_traffic": 5e10, "sm_activity": 50, "ipc": 0.4,
        "peak_l2_bandwidth": 200, "peak_l1_bandwidth": 1000});
    for values in [usual, more] {
        entry["values"].as_object_mut().unwrap().extend(values.as_object().unwrap().clone());
    }
    if !limit.is_empty() {
        (entry["limit"], entry["advice"]) = (limit.into(), "Try this.".into());
    }
    entry
}

fn file_with_units(entries: Value) -> Value {
    let mut file = rank_file(0, entries);
    file["metrics"][1]["unit"] = "inst/cycle".into();
    for (name, unit) in [
        ("l2_traffic", "byte"),
        ("l1_traffic", "byte"),
        ("peak_l2_bandwidth", "GB/s"),
        ("peak_l1_bandwidth", "GB/s"),
        ("l1_wavefronts_busy", "%"),
        ("sm_activity", "%"),
    ] {
        let metric = json!({"name": name, "unit": unit, "additive": unit == "byte"});
        file["metrics"].as_array_mut().unwrap().push(metric);
    }
    file
}

#[test]
fn an_entry_far_below_every_roof_is_not_said_to_be_bound_by_one() {
    let page = Job::of([file_with_units(json!([with_units("a", "", json!({}))]))]).page();
    assert_has(&page, &[">no verdict<", "30.0%"]);
    assert!(!page.contains(">memory<"));
}

#[test]
fn the_nearest_roof_is_that_of_the_verdict() {
    let mut named = with_units("e", "bandwidth", json!({"dram_bytes": 6.2e10, "l1_traffic": 7e11}));
    named["roof"] = "DRAM".into();
    let file = file_with_units(json!([
        with_units("a", "", json!({"l2_traffic": 1.6e11})),
        with_units("b", "access-pattern", json!({"l1_traffic": 5e11, "l1_wavefronts_busy": 82})),
        with_units("c", "arithmetic", json!({"ipc": 3, "dram_bytes": 8e10})),
        // Half of the SMs issue at 80%.
        with_units("d", "parallelism", json!({"ipc": 3.2})),
        named,
    ]));
    let job = Job::of([file.clone()]);
    let keys = ["bound_by", "roof", "percent_of_roof", "level", "flop_per_level_byte"];
    let report = job.json();
    let points = report["rooflines"][0]["points"].as_array().unwrap().iter();
    let expected = json!([
        ["memory", "L2", 80.0, "L2", 1e11 / 1.6e11],
        ["memory", "L1", 82.0, "L1", 1e11 / 8.2e11],
        ["arithmetic", "issue", 75.0, "DRAM", 1.25],
        ["neither", "issue", 40.0, "DRAM", 1e11 / 3e10],
        ["memory", "DRAM", 62.0, "DRAM", 1e11 / 6.2e10],
    ]);
    assert_eq!(Value::from_iter(points.map(|it| json!(keys.map(|key| &it[key])))), expected);
    assert_has(&words(&table(&file, &[])), &["access-pattern L1 82.0%", "arithmetic issue 75.0%"]);
    let page = job.page();
    assert_has(&page, &["L2 <b>200 GB/s", "L1 <b>1,000 GB/s"]);
    assert_eq!(page.matches(">memory<").count(), 1, "only the kernel without a verdict");
}

#[test]
fn the_page_opens_with_the_longest_work_and_lists_copies_among_kernels() {
    let judged = with_units("k", "latency", json!({}));
    let mut file = file_with_units(json!([judged, entry("copy", "HtoD", 0.25, json!({}))]));
    file["notes"] = json!(["a warning"]);
    let page = Job::of([file.clone()]).page();
    let lead = "takes the most GPU time: 80.0% of 1.25 s. Its limit is <b>latency</b>. Try this.";
    let parts = [lead, "copies 20.0%", "a warning", "Roofline"].map(|it| page.find(it).expect(it));
    assert!(parts.is_sorted(), "{parts:?}");
    assert!(!page.contains("not fully counted") && !page.contains("flops_fp16<"));
    assert_has(&words(&table(&file, &[])), &["copy HtoD 20.0% 250 ms 10 25.0 ms"]);
}

#[test]
fn a_region_has_its_host_time_beside_its_gpu_time() {
    let mut token = entry("region", "token", 0.025, json!({}));
    token["host_seconds"] = 0.16.into();
    let file = rank_file(0, json!([token]));
    assert_has(&words(&table(&file, &[])), &["time host calls", "token 25.0 ms 160 ms 10"]);
    assert_has(&table(&file, &["--format", "csv"]), &["region,token,host_seconds,s,1,,0.16,"]);
    assert_has(&Job::of([file]).page(), &["On the host", ">160 ms<"]);
}

#[test]
fn hidden_kernels_of_a_graph_have_their_share() {
    let times =
        [("(CUDA graph)", 10.0), ("a (in graphs)", 6.0), ("b (in graphs)", 4.0), ("c", 10.0)];
    let file =
        rank_file(0, times.map(|(name, time)| entry("kernel", name, time, json!({}))).into());
    assert_has(&table(&file, &["--top", "3"]), &["1 more entry, with 20.0%", "graphs' share too"]);
    assert_has(&table(&file, &["--top", "2"]), &["2 more entries, with 50.0%"]);
    let without_graphs = table(&file, &["--top", "1", "--sort", "name"]);
    assert_has(&without_graphs, &["3 more entries, with 100.0%"]);
}

#[test]
fn a_table_has_three_notes_at_most_and_none_on_hidden_entries() {
    let partial = |name, seconds| {
        let mut entry = entry("kernel", name, seconds, json!({"ipc": 1, "dram_utilization": 120}));
        entry["estimates"] =
            json!({"ipc": {"measured": 1, "launches": 10, "uncertainty": 9, "left_out": 0.5}});
        entry
    };
    let entries = json!([partial("void a::shown<int>(int)", 2.0), partial("void unseen()", 1.0)]);
    let mut file = rank_file(0, entries);
    file["notes"] = json!(["the program crashed"]);
    let brief = table(&file, &["--top", "1"]);
    let notes = Vec::from_iter(brief.lines().filter(|line| line.starts_with("Note: ")));
    assert!(notes.len() == 3 && !brief.contains("unseen") && !brief.contains("a::"), "{brief}");
    for (note, part) in notes.iter().zip(["crashed", "has dram_utilization", "50.0% of the time"]) {
        assert_has(note, &[part]);
    }
    assert_has(&brief, &["2 more notes: see --full."]);
    assert_eq!(table(&file, &["--full"]).matches("Note: ").count(), 6);
}

#[test]
fn a_slow_count_of_each_launch_gets_a_hint() {
    let hint = |kernel_seconds: f64| {
        let mut file = rank_file(0, json!([entry("kernel", "k", kernel_seconds, json!({}))]));
        file["run"] = json!({
            "has_ended": true, "began": "2026-01-02T03:04:05Z", "saved": "2026-01-02T03:04:19Z",
            "activity": {"wall_seconds": 14, "counted_gpus": 1, "measuring_seconds": 13},
        });
        table(&file, &[])
    };
    assert_has(&hint(1.0), &["by itself took 12.0 s. --multiplex"]);
    assert!(!hint(12.0).contains("--multiplex"));
}

#[test]
fn a_brief_kernels_clock_raises_no_roof() {
    let mut brief = with_units("brief", "", json!({"peak_l2_bandwidth": 204}));
    brief["seconds"] = 0.001.into();
    let file = file_with_units(json!([with_units("long", "", json!({})), brief]));
    assert_eq!(Job::of([file]).json()["rooflines"][0]["levels"][1]["peak_gb_per_second"], 200.0);
}

#[test]
fn tensor_operations_get_a_note_only_beside_an_entry_that_has_them() {
    let with =
        |name, seconds, flops| entry("kernel", name, seconds, json!({"flops_tensor": flops}));
    let mut file = rank_file(0, json!([with("stencil", 2.0, 0), with("gemm", 1.0, 64)]));
    file["metrics"] = json!([{"name": "flops_tensor", "unit": "FLOP", "additive": true}]);
    file["notes"] = json!(["tensor operations, such as a GEMM's, are left out of flops_fp64"]);
    assert_has(&table(&file, &[]), &["a GEMM's"]);
    assert!(!table(&file, &["--top", "1"]).contains("GEMM"));
}

#[test]
fn a_kernel_that_the_rules_could_not_judge_has_no_bound_on_the_roofline() {
    let mut undecided = with_units("k", "", json!({}));
    undecided["evidence"] = "There is no value for ipc.".into();
    let page = Job::of([file_with_units(json!([undecided]))]).page();
    assert!(page.contains("<td class=\"\">no verdict<") && !page.contains(">memory<"), "{page}");
}
