//! Has the C++ compiler compare our declarations with NVIDIA's headers.

use std::fmt::Write;
use std::process::Command;

use super::{Field, callbacks, cuda, host, nvperf, profiler, range, sampling};

const HEADERS: [&str; 6] = [
    "cupti.h",
    "cupti_target.h",
    "cupti_profiler_host.h",
    "cupti_range_profiler.h",
    "cupti_pmsampling.h",
    "nvperf_host.h",
];

#[test]
fn declarations_match_the_headers() {
    let mut source = HEADERS.map(|header| format!("#include <{header}>\n")).concat();
    let fields = [
        callbacks::FIELDS,
        host::FIELDS,
        nvperf::FIELDS,
        profiler::FIELDS,
        range::FIELDS,
        sampling::FIELDS,
    ];
    for Field { owner, name, offset, size } in fields.into_iter().flatten() {
        writeln!(source, "static_assert(offsetof({owner}, {name}) == {offset});").unwrap();
        writeln!(source, "static_assert(sizeof({owner}::{name}) == {size});").unwrap();
    }
    let constants = [
        callbacks::CONSTANTS,
        cuda::CONSTANTS,
        host::CONSTANTS,
        profiler::CONSTANTS,
        range::CONSTANTS,
        sampling::CONSTANTS,
    ];
    for (name, value) in constants.into_iter().flatten() {
        writeln!(source, "static_assert({name} == {value});").unwrap();
    }

    let fetch = Command::new("scripts/fetch-nvidia.sh").arg("toolkit").output().unwrap();
    assert!(fetch.status.success(), "{fetch:?}");
    let toolkit = String::from_utf8(fetch.stdout).unwrap();
    let file = tempfile::Builder::new().suffix(".cpp").tempfile().unwrap();
    std::fs::write(&file, source).unwrap();
    let compiled = Command::new("c++")
        .args(["-std=c++17", "-fsyntax-only"])
        .arg(format!("-I{}/include", toolkit.trim()))
        .arg(file.path())
        .status();
    assert!(compiled.unwrap().success());
}

#[test]
fn struct_size_ends_with_the_last_field() {
    assert_eq!(range::CUpti_RangeProfiler_SetConfig_Params::default().structSize, 90);
    assert_eq!(profiler::CUpti_Profiler_Initialize_Params::default().structSize, 16);
}
