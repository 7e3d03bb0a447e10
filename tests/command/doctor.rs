//! `doctor`, and through it the search for CUPTI and the reasons for being disabled.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::{assert_has, cuptie, real_cupti, text};

static SIMULATOR: LazyLock<PathBuf> = LazyLock::new(|| {
    text(Command::new("make").arg("simulator"), 0);
    std::path::absolute("build/sim").unwrap()
});

/// With the simulated driver, but no CUPTI.
fn with_driver() -> Command {
    let mut command = cuptie(&["doctor"]);
    command.env_remove("CUDA_VISIBLE_DEVICES").env("LD_LIBRARY_PATH", SIMULATOR.join("driver"));
    command
}

fn simulated() -> Command {
    let mut command = with_driver();
    command.env("PAPI_CUDA_CUPTI", SIMULATOR.join("cupti"));
    command
}

/// Copies the simulated CUPTI, under its versioned name alone.
fn install_cupti(folder: &Path) -> PathBuf {
    std::fs::create_dir_all(folder).unwrap();
    for file in ["libcupti.so.13", "libnvperf_host.so"] {
        std::fs::copy(SIMULATOR.join("cupti").join(file), folder.join(file)).unwrap();
    }
    folder.join("libcupti.so.13")
}

/// Such a machine hides the failures that two of these tests are about.
fn has_its_own(library: &str) -> bool {
    let is_installed = text(Command::new("/sbin/ldconfig").arg("-p"), 0).contains(library)
        || Path::new("/usr/local/cuda").exists();
    if is_installed {
        // The test harness would swallow `eprintln!`.
        let notice = format!("skipped: this machine has a {library}\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    is_installed
}

#[test]
fn a_working_gpu_counts_beside_one_that_is_too_old() {
    let report = text(simulated().env("SIM_GPUS", "GP100,GH100"), 0);
    assert_has(
        &report,
        &["compute capability 6.0) cannot count", "GH100 counts with", "can count here"],
    );
}

#[test]
fn each_gpu_shows_its_attributes_also_if_none_can_count() {
    let attributes = [
        "Simulated GP100, compute capability 6.0",
        "6 SMs at 1500 MHz, 2048 threads each, 4096 KiB of L2 cache",
        "16384 MiB of memory at 1000 MHz, on a 4096-bit bus",
    ];
    assert_has(&text(simulated().env("SIM_GPUS", "GP100"), 1), &attributes);
}

#[test]
fn it_says_whether_idle_reads_skip_the_hardware() {
    assert_has(&text(&mut simulated(), 0), &["skip the hardware, unless a tracer"]);
    let under_a_newer_driver = text(simulated().env("SIM_DRIVER", "13010"), 0);
    assert_has(&under_a_newer_driver, &["go to the hardware", "Use CUPTI 13.1"]);
    let without_callbacks = text(simulated().env("CUPTIE_CALLBACKS", "off"), 0);
    assert_has(&without_callbacks, &["go to the hardware, as CUPTIE_CALLBACKS"]);
}

#[test]
fn each_gpu_gets_the_newest_api_that_serves_it() {
    let mixed = || {
        let mut command = simulated();
        command.env("SIM_GPUS", "GP100,GV100,GH100").env("SIM_CUPTI", "24");
        command
    };
    let [pascal, volta, hopper] = [
        "sm_60 counts with the events backend",
        "GV100 counts with the profiler backend",
        "GH100 counts with the range backend",
    ];
    assert_has(&text(&mut mixed(), 0), &[pascal, volta, hopper]);
    assert_has(
        &text(mixed().env("CUPTIE_BACKEND", "range"), 0),
        &[
            "Range Profiler needs compute capability 7.5. Unset CUPTIE_BACKEND to use the Event API",
            "Unset CUPTIE_BACKEND to use the Profiler API",
            hopper,
        ],
    );
    for (variable, value) in
        [("CUPTIE_BACKEND", "events"), ("PAPI_CUDA_API", "legacy"), ("PAPI_CUDA_API", "EVENTS")]
    {
        let refusal = format!("7.0 or less. Unset {variable} to use the Range Profiler");
        let report = text(mixed().env(variable, value), 0);
        assert_has(&report, &[pascal, "sm_70 counts with the events backend", &refusal]);
    }
    let overruled = text(mixed().env("PAPI_CUDA_API", "LEGACY").env("CUPTIE_BACKEND", "auto"), 0);
    assert_has(&overruled, &[pascal, volta, hopper]);
}

#[test]
fn a_driver_from_580_on_has_no_event_api() {
    let on = |gpu| {
        let mut command = simulated();
        command.env("SIM_GPUS", gpu).env("SIM_CUPTI", "24").env("SIM_DRIVER", "13000");
        command
    };
    let refusal = "the Event API does not work with drivers from 580 on";
    assert_has(&text(&mut on("GP100"), 1), &[refusal, "Use a driver of branch 575 or earlier"]);
    assert_has(&text(&mut on("GV100"), 0), &["GV100 counts with the profiler backend"]);
    assert_has(
        &text(on("GV100").env("PAPI_CUDA_API", "LEGACY"), 1),
        &[refusal, "Unset PAPI_CUDA_API to use the Profiler API"],
    );
}

#[test]
fn a_set_up_that_allows_no_counting_is_named_however_cupti_reports_it() {
    for (obstacle, error, advice) in [
        (Some("vgpu"), "33", "passed through whole"),
        (Some("vgpu-off"), "40", "enabled for it on the host"),
        (Some("confidential"), "41", "confidential computing mode"),
        (Some("cmp"), "42", "crypto mining"),
        (None, "43", "MIG mode off"),
        (Some("sli"), "44", "Turn SLI off"),
        (Some("wsl"), "45", "WSL 2"),
    ] {
        if let Some(obstacle) = obstacle {
            let report = text(simulated().env("SIM_OBSTACLE", obstacle), 1);
            assert_has(&report, &[advice, "cuptiProfilerDeviceSupported"]);
        }
        let report = text(simulated().env("SIM_REFUSAL", error), 1);
        assert_has(&report, &[advice, &format!("= {error}")]);
        assert!(!report.contains("Use the CUPTI of"), "{report}");
    }
    let mut with_a_shorter_struct = simulated();
    with_a_shorter_struct.env("SIM_CUPTI", "18").env("SIM_OBSTACLE", "sli");
    assert_has(&text(&mut with_a_shorter_struct, 1), &["Turn SLI off"]);
}

#[test]
fn a_cupti_without_libnvperf_host_serves_the_event_api() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::remove_file(install_cupti(folder.path()).with_file_name("libnvperf_host.so")).unwrap();
    if !has_its_own("libnvperf_host.so") {
        let mut command = with_driver();
        command.env("PAPI_CUDA_CUPTI", folder.path()).env("SIM_CUPTI", "13");
        assert_has(
            &text(command.env("SIM_GPUS", "GV100,GA100"), 0),
            &["sm_70 counts with the events backend", "the Profiler API needs libnvperf_host"],
        );
    }
}

#[test]
fn plan_and_describe_take_a_context_for_the_event_api() {
    let on_pascal = |arguments| {
        let mut command = cuptie(arguments);
        command.env_remove("CUDA_VISIBLE_DEVICES").env("LD_LIBRARY_PATH", SIMULATOR.join("driver"));
        command.env("PAPI_CUDA_CUPTI", SIMULATOR.join("cupti"));
        text(command.env("SIM_GPUS", "GP100").env("SIM_CUPTI", "24"), 0)
    };
    let events = "event:warps_launched,flop_count_sp,metric:inst_executed,flop_sp_efficiency";
    let arguments = ["plan", "-e", events];
    assert_has(
        &on_pascal(&arguments),
        &[
            "\"cuda:::warps_launched,cuda:::metric:inst_executed\"",
            "\"cuda:::flop_count_sp\"",
            "Left out: cuda:::flop_sp_efficiency needs 2 passes",
        ],
    );
    let described = on_pascal(&["describe", "flop_sp_efficiency", "--format", "csv"]);
    assert_has(&described, &["ratio,percent,,2,false,false"]);
}

/// The real libraries cannot attach to the simulated driver, which they must say without a crash.
#[test]
fn real_releases_give_a_reason_for_each_generation_of_gpu() {
    for (release, gpu, expected) in [
        ("11.7.101", "GP100", "cuptiDeviceGetNumEventDomains failed"),
        ("12.6.80", "GP100", "cuptiDeviceGetNumEventDomains failed"),
        ("12.6.80", "GV100", "cuptiDeviceGetNumEventDomains failed"),
        ("12.6.80", "GH100", "the Range Profiler does not start"),
        ("toolkit", "GP100", "the Event API was removed in CUDA 13"),
    ] {
        let mut command = with_driver();
        command.env("SIM_DRIVER", if release == "toolkit" { "13000" } else { "12090" });
        command.env("SIM_GPUS", gpu).env("PAPI_CUDA_CUPTI", real_cupti(release));
        assert_has(&text(&mut command, 1), &[expected]);
    }
}

#[test]
fn a_driver_without_context_ids_counts() {
    let mut command = simulated();
    command.env("LD_LIBRARY_PATH", SIMULATOR.join("driver-11")).env("CUPTIE_BACKEND", "profiler");
    command.env("SIM_DRIVER", "11080").env("SIM_CUPTI", "18");
    assert_has(&text(&mut command, 0), &["supports CUDA 11.8", "can count here"]);
}

#[test]
fn each_obstacle_has_a_cause_and_a_remedy() {
    for (variable, value, expected) in [
        ("SIM_GPUS", "none", ["sees no GPU", "CUDA_VISIBLE_DEVICES"]),
        ("SIM_GPUS", "GP100", ["Event API was removed in CUDA 13", "CUDA 11 or 12"]),
        ("SIM_GPUS", "GV100", ["Profiler API lost Volta in CUDA 13", "CUDA 11 or 12"]),
        ("SIM_DRIVER", "12040", ["newer than the driver", "Update the driver"]),
        ("CUPTIE_CALLBACKS", "yes", ["CUPTIE_CALLBACKS is \"yes\"", "auto, on, off"]),
        ("CUPTIE_BACKEND", "fast", ["CUPTIE_BACKEND is \"fast\"", "sampled"]),
        ("PAPI_CUDA_API", "old", ["PAPI_CUDA_API is \"old\"", "LEGACY"]),
        ("CUPTIE_CHIP", "GH100", ["only lists and plans", "needs a GPU"]),
    ] {
        let report = text(simulated().env(variable, value), 1);
        assert_has(&report, &expected);
        assert_has(&report, &["cannot count here"]);
    }
}

#[test]
fn a_cupti_that_would_crash_under_an_old_driver_is_not_called() {
    let mut command = with_driver();
    command.env("SIM_DRIVER", "12080").env("PAPI_CUDA_CUPTI", real_cupti("13.2.86"));
    assert_has(&text(&mut command, 1), &["newer than the driver"]);
}

#[test]
fn no_driver_is_explained() {
    if !has_its_own("libcuda.so") {
        assert_has(&text(&mut cuptie(&["doctor"]), 1), &["no NVIDIA driver", "CUPTIE_CHIP"]);
    }
}

#[test]
fn no_cupti_is_explained_with_the_places_tried() {
    if !has_its_own("libcupti.so") {
        let mut command = with_driver();
        command.env("PAPI_CUDA_CUPTI", "README.md").env("CUDA_HOME", "/nowhere");
        let places = ["README.md (", "CUDA_HOME=/nowhere", "the linker's path", "/usr/local/cuda"];
        let report = text(&mut command, 1);
        assert_has(&report, &places);
        assert_has(&report, &["no CUPTI library", "set PAPI_CUDA_ROOT"]);
    }
}

#[test]
fn cupti_is_taken_from_the_first_place_that_has_it() {
    let scratch = tempfile::tempdir().unwrap();
    let at = |path| scratch.path().join(path);
    let preloaded = install_cupti(&at("loaded"));
    let places = [
        ("LD_PRELOAD", preloaded.clone(), preloaded),
        ("PAPI_CUDA_CUPTI", at("file/libcupti.so.13"), install_cupti(&at("file"))),
        ("PAPI_CUDA_ROOT", at("root"), install_cupti(&at("root/extras/CUPTI/lib64"))),
        ("CUDA_HOME", at("home"), install_cupti(&at("home/targets/x86_64-linux/lib"))),
    ];
    let on_linker_path = install_cupti(&at("linker"));
    let linker_path = std::env::join_paths([SIMULATOR.join("driver"), at("linker")]).unwrap();
    for first in 0..=places.len() {
        let mut command = with_driver();
        command.env("LD_LIBRARY_PATH", &linker_path).env("CUPTIE_LOG", "debug");
        command.envs(places[first..].iter().map(|(variable, value, _)| (variable, value)));
        let expected = places.get(first).map_or(&on_linker_path, |place| &place.2);
        let host = expected.with_file_name("libnvperf_host.so");
        let choices = [expected, &host].map(|file| format!("CUPTI: using {}", file.display()));
        assert_has(&text(&mut command, 0), &[&choices[0], &choices[1]]);
    }
}

#[test]
fn a_list_is_said_to_get_the_fast_read_or_what_is_in_the_way() {
    let report = |events| text(simulated().args(["-e", events]), 0);
    assert_has(&report("sm__warps_launched.sum,dram__bytes_read.sum"), &["fast, under a"]);
    assert_has(&report("sm__warps_launched.max"), &["slow,", "sm__warps_launched.max is no sum"]);
    assert_has(&text(simulated().env("SIM_NO_NVML", "1"), 0), &["slow,", "NVML"]);
}

#[test]
fn mps_is_named_with_what_works_under_it() {
    assert_has(&text(simulated().env("SIM_MPS", "1"), 0), &["MPS on GPU 0", ":scope=gpu"]);
    assert!(!text(&mut simulated(), 0).contains("MPS"));
}
