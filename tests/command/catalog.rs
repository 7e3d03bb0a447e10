//! `list`, `describe` and `plan`, with the real catalog and no GPU.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::{assert_has, cuptie, real_cupti, text};

const FIVE_METRICS: &str = "sm__warps_launched.sum,smsp__inst_executed.sum,dram__bytes_read.sum,\
    sm__cycles_active.avg,sm__warps_active.avg.pct_of_peak_sustained_active";
const FMAS: &str = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum";

fn on_h100(arguments: &[&str]) -> Command {
    let mut command = cuptie(arguments);
    command.args(["--chip", "gH100"]).env("PAPI_CUDA_CUPTI", real_cupti("toolkit"));
    command
}

fn rows(command: &mut Command) -> Vec<Value> {
    serde_json::from_str(&text(command.args(["--format", "json"]), 0)).unwrap()
}

fn sets(command: &mut Command) -> Vec<Value> {
    rows(command).iter().map(|row| row["set"].clone()).collect()
}

#[test]
fn list_has_each_base_metric_once_and_described() {
    let listed = rows(&mut on_h100(&["list"]));
    let names: BTreeSet<_> = listed.iter().map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!((listed.len(), names.len()), (3660, 3660));
    let count = |kind| listed.iter().filter(|row| row["kind"] == kind).count();
    assert_eq!([count("counter"), count("ratio"), count("throughput")], [3399, 205, 56]);
    assert!(listed.iter().all(|row| row["description"] != ""));
}

#[test]
fn list_filters_by_part_or_by_wildcards_in_any_case() {
    let names = |pattern| {
        let listed = rows(&mut on_h100(&["list", pattern]));
        listed.iter().map(|row| row["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(names("cuda:::DRAM__bytes_*"), ["dram__bytes_read", "dram__bytes_write"]);
    let by_part = names("__warps_launched");
    assert!(by_part.len() > 2 && by_part.iter().all(|name| name.contains("__warps_launched")));
    assert_has(&text(&mut on_h100(&["list", "nothing["]), 1), &["no metric matches"]);
}

#[test]
fn csv_and_table_hold_what_json_holds() {
    let listed = rows(&mut on_h100(&["list", "ctc__"]));
    let csv = text(&mut on_h100(&["list", "ctc__", "--format", "csv"]), 0);
    let records: Vec<_> =
        csv::Reader::from_reader(csv.as_bytes()).into_records().flatten().collect();
    let table = text(&mut on_h100(&["list", "ctc__"]), 0);
    assert_eq!(records.len(), listed.len());
    for (record, row) in records.iter().zip(&listed) {
        assert_eq!((&row["name"], &row["description"]), (&json!(record[0]), &json!(record[3])));
        assert_has(&table, &[&record[0], &record[3]]);
    }
}

#[test]
fn describe_resolves_every_spelling() {
    for (name, metric, passes) in [
        ("dram__bytes_read", "dram__bytes_read.avg", 1),
        ("cuda:::dram__bytes_read:device=3:stat=sum", "dram__bytes_read.sum", 1),
        ("dram__bytes_read.per_second:stat=sum", "dram__bytes_read.sum.per_second", 1),
        ("lts__t_sector_hit_rate", "lts__t_sector_hit_rate.pct", 2),
        ("sm__throughput", "sm__throughput.avg.pct_of_peak_sustained_elapsed", 8),
        ("sm__throughput.max", "sm__throughput.max.pct_of_peak_sustained_elapsed", 8),
        ("CTC.TriageCompute.ctc__rx_bytes.sum", "CTC.TriageCompute.ctc__rx_bytes.sum", 1),
    ] {
        let described = &rows(&mut on_h100(&["describe", name]))[0];
        assert_eq!((&described["metric"], &described["passes"]), (&json!(metric), &json!(passes)));
    }
    let table = text(&mut on_h100(&["describe", "dram__bytes_read.sum.per_second"]), 0);
    assert_has(
        &table,
        &["byte/second", "bare name means avg", ":stat=sum", "[avg, max, min, sum]"],
    );
    let typo = text(&mut on_h100(&["describe", "dram_bytes_raed.sum"]), 1);
    assert_has(&typo, &["did you mean dram__bytes_read"]);
}

#[test]
fn plan_splits_into_sets_that_each_need_no_splitting() {
    let events = format!("{FMAS},{FIVE_METRICS},sm__throughput,{FMAS}:device=1");
    let plan = text(&mut on_h100(&["plan", "-e", &events]), 0);
    assert_has(
        &plan,
        &[
            "# Left out: cuda:::sm__throughput.avg.pct_of_peak_sustained_elapsed needs 8 passes",
            "PAPI_accum",
            "#   cuda:::sm__warps_active.avg.pct_of_peak_sustained_active",
        ],
    );
    let lists: Vec<_> = plan.lines().filter_map(|line| line.strip_prefix("PAPI_EVENTS=")).collect();
    assert_eq!(lists[0], format!("\"cuda:::{FMAS},cuda:::{FMAS}:device=1\""));
    assert_eq!(lists.len(), 2);
    assert_eq!(sets(&mut on_h100(&["plan", "-e", lists[1].trim_matches('"')])), vec![json!(1); 5]);
}

#[test]
fn plan_takes_lists_as_people_type_them() {
    let clean = text(&mut on_h100(&["plan", "-e", "dram__bytes_read.sum,sm__cycles_active"]), 0);
    let messy = " cuda:::dram__bytes_read:stat=sum ,,\r\ndram__bytes_read.sum,";
    assert_eq!(text(&mut on_h100(&["plan", "-e", messy, "-e", "sm__cycles_active.avg"]), 0), clean);
    assert_has(&text(&mut on_h100(&["plan", "-e", " , "]), 1), &["names no event"]);
    assert_has(&text(&mut on_h100(&["plan", "-e", "$(reboot)"]), 1), &["malformed"]);
    assert_has(&text(&mut on_h100(&["plan", "-e", &"x,".repeat(1025)]), 1), &["limit of 1024"]);
}

#[test]
fn a_metric_that_cupti_cannot_schedule_is_left_out() {
    let plan = text(&mut on_h100(&["plan", "-e", "CTC.TriageCompute.ctc__throughput"]), 0);
    assert_has(&plan, &["Left out", "in any number of passes"]);
}

#[test]
fn listing_and_planning_follow_the_backend() {
    assert_eq!(rows(on_h100(&["list"]).env("CUPTIE_BACKEND", "sampled")).len(), 1279);
    let planned = sets(on_h100(&["plan", "-e", FIVE_METRICS]).env("CUPTIE_BACKEND", "Sampled"));
    assert_eq!(planned.iter().filter_map(Value::as_u64).max(), Some(2));
}

#[test]
fn every_chip_that_cupti_knows_can_be_listed() {
    let on_chip = |chip| {
        let mut command = cuptie(&["list", "sm__cycles_elapsed"]);
        command.env("CUPTIE_CHIP", chip).env("PAPI_CUDA_CUPTI", real_cupti("toolkit"));
        command
    };
    let refusal = text(&mut on_chip("x1"), 1);
    let chips: Vec<_> = refusal.split_once("it knows").unwrap().1.split_whitespace().collect();
    assert_eq!(chips.len(), 30);
    for chip in chips {
        assert_has(&text(&mut on_chip(chip), 0), &["sm__cycles_elapsed"]);
    }
}

#[test]
fn each_release_of_cupti_gives_a_result_or_a_reason() {
    for (release, status, expected) in [
        ("11.7.101", 1, "knows no chip \"GH100\""),
        ("11.8.87", 0, "PAPI_EVENTS="),
        ("12.4.127", 0, "PAPI_EVENTS="),
        ("12.6.37", 0, "PAPI_EVENTS="),
        ("12.6.80", 0, "PAPI_EVENTS="),
        ("13.2.86", 1, "works only with a driver"),
        ("newest", 1, "works only with a driver"),
    ] {
        let mut command = on_h100(&["plan", "-e", FIVE_METRICS]);
        assert_has(&text(command.env("PAPI_CUDA_CUPTI", real_cupti(release)), status), &[expected]);
    }
}

#[test]
fn units_are_the_same_in_each_release() {
    for release in ["12.6.80", "toolkit", "13.1.115"] {
        for (metric, unit) in [
            ("dram__bytes.sum.per_second", "byte/second"),
            ("lts__t_sector_hit_rate", "percent"),
            ("sm__warps_active.avg.per_cycle_active", "warp"),
        ] {
            let mut command = on_h100(&["describe", metric]);
            let described = rows(command.env("PAPI_CUDA_CUPTI", real_cupti(release)));
            assert_eq!(described[0]["unit"], unit, "{release}");
        }
    }
}

#[test]
fn older_releases_list_and_plan() {
    let events = format!("{FIVE_METRICS},{FMAS},sm__throughput");
    for release in ["11.8.87", "12.4.127", "12.6.80"] {
        let cupti = real_cupti(release);
        assert!(rows(on_h100(&["list"]).env("PAPI_CUDA_CUPTI", &cupti)).len() > 3000);
        let planned = sets(on_h100(&["plan", "-e", &events]).env("PAPI_CUDA_CUPTI", &cupti));
        assert_eq!(Value::from(planned), json!([1, 1, 1, 1, 1, 2, null]), "{release}");
    }
    let mut command = on_h100(&["list"]);
    command.env("PAPI_CUDA_CUPTI", real_cupti("12.6.37")).env("CUPTIE_BACKEND", "range");
    assert_has(
        &text(&mut command, 1),
        &["Range Profiler needs CUPTI 12.6.80", "to use the Profiler API"],
    );
}

#[test]
fn the_oldest_release_on_pypi_lists_and_plans() {
    let events = format!("{FIVE_METRICS},{FMAS},sm__throughput");
    for chip in ["GV100", "GA100"] {
        let on_chip = |arguments: &[&str]| {
            let mut command = cuptie(arguments);
            command.env("CUPTIE_CHIP", chip).env("PAPI_CUDA_CUPTI", real_cupti("11.7.101"));
            command
        };
        assert!(rows(&mut on_chip(&["list"])).len() > 1000);
        let planned = sets(&mut on_chip(&["plan", "-e", &events]));
        assert_eq!(Value::from(planned), json!([1, 1, 1, 1, 1, 2, null]), "{chip}");
    }
}

#[test]
fn flops_are_additive_and_fit_one_pass_on_each_chip() {
    for (release, chip) in [
        ("11.7.101", "GV100"),
        ("12.4.127", "GA100"),
        ("toolkit", "GV100"),
        ("toolkit", "TU102"),
        ("toolkit", "GA100"),
        ("toolkit", "AD102"),
        ("toolkit", "GH100"),
        ("toolkit", "GB100"),
        ("toolkit", "GB202"),
    ] {
        let mut command =
            cuptie(&["plan", "-e", "flops_fp64,cuda:::flops_fp32,flops_fp16:scale=2"]);
        command.env("CUPTIE_CHIP", chip).env("PAPI_CUDA_CUPTI", real_cupti(release));
        let planned = rows(&mut command);
        let is_in_first_set = |row: &Value| row["set"] == 1 && row["additive"] == true;
        assert!(planned.len() == 3 && planned.iter().all(is_in_first_set), "{chip}: {planned:?}");
    }
}

#[test]
fn flops_are_listed_and_described_where_they_can_be_counted() {
    let listed = rows(&mut on_h100(&["list"]));
    assert!(listed[0]["name"].as_str().unwrap().starts_with("dram__"));
    assert_eq!(listed.iter().filter(|row| row["unit"] == "FLOP").count(), 10);
    let described = text(&mut on_h100(&["describe", "flops_fp16"]), 0);
    assert_has(&described, &["half-precision", "two numbers", ":device=0", ":scale=1"]);
    assert_has(&described, &["which flops_tensor_fp16 counts", "only load constants"]);
    let sampled = text(on_h100(&["describe", "flops_fp16"]).env("CUPTIE_BACKEND", "sampled"), 1);
    assert_has(&sampled, &["GH100 cannot count flops_fp16 when sampled"]);
}

#[test]
fn each_type_on_tensor_cores_fits_one_pass_or_names_its_dense_part() {
    // A star marks those whose counters need several passes.
    for (chip, expected) in [
        ("GV100", "fp16"),
        ("TU102", "fp16"),
        ("GA100", "bf16 fp16* fp16_dense fp64 tf32"),
        ("AD102", "bf16 fp16* fp16_dense fp64 fp8 tf32"),
        ("GH100", "bf16 fp16* fp16_dense fp64 fp8 tf32"),
        ("GB100", "bf16 fp16* fp16_dense fp4 fp64 fp8* fp8_dense tf32* tf32_dense"),
        ("GB202", "bf16 fp16* fp16_dense fp4 fp64 fp8* tf32"),
    ] {
        let on_chip = |arguments: &[&str]| on_chip_with(&real_cupti("toolkit"), chip, arguments);
        let listed = rows(&mut on_chip(&["list", "flops_tensor_*"]));
        let names: Vec<_> = listed.iter().map(|row| row["name"].as_str().unwrap()).collect();
        let planned = rows(&mut on_chip(&["plan", "-e", &names.join(",")]));
        let marked = |row: &Value| {
            let name = row["event"].as_str().unwrap().replace("cuda:::flops_tensor_", "");
            name + if row["passes"] == 1 { "" } else { "*" }
        };
        let found = Vec::from_iter(BTreeSet::from_iter(planned.iter().map(marked)));
        assert_eq!(found.join(" "), expected, "{chip}");
    }
    let described = text(&mut on_h100(&["describe", "flops_tensor_fp16"]), 0);
    assert_has(&described, &["flops_tensor_fp16_dense fits one pass"]);
}

#[test]
fn the_event_api_says_why_it_lists_no_named_chip() {
    for (release, chip, expected) in [
        ("11.8.87", "GP100", "only for a GPU that is present. List on the GPU itself"),
        ("12.6.80", "GV100", "only for a GPU that is present. Unset CUPTIE_BACKEND"),
        ("12.6.80", "GH100", "needs compute capability 7.0 or less"),
        ("toolkit", "GP100", "was removed in CUDA 13"),
    ] {
        let mut command = cuptie(&["list", "--chip", chip]);
        command.env("CUPTIE_BACKEND", "events").env("PAPI_CUDA_CUPTI", real_cupti(release));
        assert_has(&text(&mut command, 1), &["the Event API", expected]);
    }
}

#[test]
fn the_profiler_api_lists_what_the_range_profiler_lists() {
    let listing = |backend| {
        let listed = rows(on_h100(&["list"]).env("CUPTIE_BACKEND", backend));
        listed
            .iter()
            .map(|row| [&row["name"], &row["kind"], &row["description"]].map(Value::clone))
            .collect::<Vec<_>>()
    };
    assert!(listing("profiler") == listing("range"));
}

/// The folder of CUPTI 11.2, which has the metrics context and no evaluator.
fn cupti_11_2() -> Option<PathBuf> {
    let fetched = Command::new("scripts/fetch-cupti-11.2.sh").output().unwrap();
    if !fetched.status.success() {
        // The test harness would swallow `eprintln!`.
        std::io::stderr().write_all(b"skipped: CUPTI 11.2 could not be fetched\n").unwrap();
        return None;
    }
    Some(PathBuf::from(String::from_utf8(fetched.stdout).unwrap().trim()).join("lib"))
}

fn on_chip_with(cupti: &Path, chip: &str, arguments: &[&str]) -> Command {
    let mut command = cuptie(arguments);
    command.env("CUPTIE_CHIP", chip).env("PAPI_CUDA_CUPTI", cupti);
    command
}

#[test]
fn a_release_without_the_evaluator_lists_describes_and_plans() {
    let Some(cupti) = cupti_11_2() else { return };
    let events = format!("{FIVE_METRICS},{FMAS},flops_fp64,sm__throughput");
    for chip in ["GV100", "TU102", "GA100", "GA102"] {
        let listed = rows(&mut on_chip_with(&cupti, chip, &["list"]));
        for (kind, least) in [("counter", 1000), ("ratio", 100), ("throughput", 10)] {
            assert!(listed.iter().filter(|row| row["kind"] == kind).count() > least, "{chip}");
        }
        let planned = sets(&mut on_chip_with(&cupti, chip, &["plan", "-e", &events]));
        assert_eq!(Value::from(planned), json!([1, 1, 1, 1, 1, 2, 2, null]), "{chip}");
    }
    let describe = |name| on_chip_with(&cupti, "GV100", &["describe", name]);
    assert_has(
        &text(&mut describe("dram__bytes_read.per_second:stat=sum"), 0),
        &["dram__bytes_read.sum.per_second", "bytes/second", "[avg, max, min, sum]"],
    );
    assert_has(&text(&mut describe("dram__bytes_read.sum.per_cycle_in_frame"), 1), &["has no"]);
    assert_has(&text(&mut on_chip_with(&cupti, "GH100", &["list"]), 1), &["knows no chip"]);
}

#[test]
fn the_python_in_an_old_release_does_not_end_the_process() {
    let Some(cupti) = cupti_11_2() else { return };
    let list = || on_chip_with(&cupti, "GV100", &["list", "sm__warps_launched"]);
    let from_a_folder = text(list().stdin(std::fs::File::open("/").unwrap()), 1);
    assert_has(&from_a_folder, &["standard input is a folder"]);

    // A locale whose character set has no codec there. Its characters are all left at their defaults.
    let folder = tempfile::tempdir().unwrap();
    let [characters, definition] = ["map", "source"].map(|name| folder.path().join(name));
    let ascii = "<U0000>..<U007F> \\x00";
    std::fs::write(&characters, format!("<code_set_name> EUC-JP\nCHARMAP\n{ascii}\nEND CHARMAP\n"))
        .unwrap();
    std::fs::write(&definition, "LC_CTYPE\nEND LC_CTYPE\n").unwrap();
    let mut define = Command::new("localedef");
    define.args(["-c", "-f"]).arg(characters).arg("-i").arg(definition);
    define.arg(folder.path().join("odd")).output().unwrap();
    let odd = [("LOCPATH", folder.path()), ("LC_CTYPE", Path::new("odd"))];
    assert_has(&text(Command::new("locale").arg("charmap").env_clear().envs(odd), 0), &["EUC-JP"]);
    assert_has(&text(list().envs(odd), 0), &["sm__warps_launched"]);
}

#[test]
fn plan_and_describe_say_which_event_keeps_a_list_from_the_fast_read() {
    let plan = |events: &str| text(&mut on_h100(&["plan", "-e", events]), 0);
    assert_has(&plan(FIVE_METRICS), &["# Fast reads"]);
    let slow = plan("dram__bytes_read.sum,sm__warps_launched.max");
    assert_has(&slow, &["# Slow reads: sm__warps_launched.max is no sum or rate"]);
    let described = |name| rows(&mut on_h100(&["describe", name])).remove(0);
    assert_eq!(described("gr__ctas_launched.sum")["fast_read"], true);
    assert_eq!(described(FMAS)["fast_read"], false);
    assert_has(described(FMAS)["slow_because"].as_str().unwrap(), &[FMAS, "patching kernels"]);
}

#[test]
fn the_default_group_gets_the_fast_read() {
    let planned = rows(&mut on_h100(&["plan", "-g", "summary"]));
    assert!(!planned.is_empty() && planned.iter().all(|row| row["fast_read"] == true));
}

#[test]
fn plan_refuses_scopes_that_the_add_would() {
    let refusal = |events: &str| text(&mut on_h100(&["plan", "-e", events]), 1);
    assert_has(&refusal("dram__bytes.sum:scope=gpu,sm__warps_launched.sum"), &["the same scope"]);
    assert_has(&refusal(&format!("{FMAS}:scope=gpu")), &["needs the sampler"]);
}
