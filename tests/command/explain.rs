//! `explain`, which gets no CUDA library here.

use crate::{assert_has, cuptie, text};

fn explain(arguments: &[&str], status: i32) -> String {
    text(cuptie(&["explain"]).args(arguments), status)
}

#[test]
fn a_number_gets_its_name_and_advice() {
    let expected =
        ["35 CUPTI_ERROR_INSUFFICIENT_PRIVILEGES", "NVreg_RestrictProfilingToAdminUsers"];
    assert_has(&explain(&["CUptiResult", "35"], 0), &expected);
    assert_has(
        &explain(&["cudaerror", "0x64"], 0),
        &["100 cudaErrorNoDevice", "CUDA_VISIBLE_DEVICES"],
    );
    assert_eq!(
        explain(&["CUpti_ActivityKind", "10"], 0),
        "10 CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL\n"
    );
}

#[test]
fn a_name_gets_its_number() {
    assert_eq!(explain(&["CUresult", "CUDA_ERROR_NOT_READY"], 0), "600 CUDA_ERROR_NOT_READY\n");
}

#[test]
fn types_and_values_are_listed() {
    assert_eq!(explain(&[], 0).lines().count(), 53);
    assert_eq!(explain(&["CUpti_ApiCallbackSite"], 0), "0 CUPTI_API_ENTER\n1 CUPTI_API_EXIT\n");
}

#[test]
fn what_is_unknown_is_named() {
    assert_has(&explain(&["CUptiResults"], 1), &["no enumeration \"CUptiResults\""]);
    assert_has(&explain(&["CUptiResult", "BUSY"], 1), &["CUptiResult has no value \"BUSY\""]);
    assert_has(&explain(&["CUptiResult", "4711"], 1), &["no name for 4711"]);
}
