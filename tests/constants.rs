//! The typed constants.

use std::process::Command;

use cuptie::constants::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn the_tables_are_what_the_headers_give() {
    assert!(
        Command::new("scripts/generate-constants.py").arg("--check").status().unwrap().success()
    );
}

#[test]
fn every_name_parses_to_its_number() {
    assert_eq!(ENUMERATIONS.len(), 53);
    for enumeration in ENUMERATIONS {
        assert!(enumeration.numbers().next().is_some());
        for number in enumeration.numbers() {
            assert_eq!(
                Some(enumeration.text_of(number).as_str()),
                enumeration.names_of(number).next()
            );
            for name in enumeration.names_of(number) {
                assert_eq!(enumeration.parse(name), Ok(number));
            }
        }
    }
}

#[test]
fn sentinels_are_left_out_but_values_that_look_like_them_are_not() {
    assert!("CUPTI_ERROR_FORCE_INT".parse::<CUptiResult>().is_err());
    assert!("CUPTI_ACTIVITY_KIND_COUNT".parse::<CUpti_ActivityKind>().is_err());
    assert!("CU_DEVICE_ATTRIBUTE_MAX".parse::<CUdevice_attribute>().is_err());
    assert_eq!("CUPTI_EVENT_GROUP_ATTR_INSTANCE_COUNT".parse(), Ok(CUpti_EventGroupAttribute(5)));
}

#[test]
fn a_name_of_cuda_11_parses_and_is_shown_as_in_cuda_13() {
    let attribute: CUdevice_attribute =
        "CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_MEM_OPS".parse().unwrap();
    assert_eq!(attribute.name(), Some("CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_MEM_OPS_V1"));
    assert_eq!(CUdevice_attribute::all().filter(|&each| each == attribute).count(), 1);
}

#[test]
fn flags_combine_and_keep_unknown_bits() {
    let flags = CUpti_LinkFlag::CUPTI_LINK_FLAG_PEER_ACCESS | CUpti_LinkFlag(0x101);
    assert_eq!(flags.to_string(), "CUPTI_LINK_FLAG_PEER_ACCESS | 0x101");
    assert_eq!(u32::from(flags & CUpti_LinkFlag(3)), 3);
    assert!(!flags.contains(CUpti_LinkFlag(6)));
    assert!("CUDA_SUCCESS | 1".parse::<CUresult>().is_err());
}

#[test]
fn serde_goes_by_name() {
    let values = [cudaMemcpyKind::cudaMemcpyHostToDevice, cudaMemcpyKind(77)];
    let json = serde_json::to_string(&values).unwrap();
    assert_eq!(json, r#"["cudaMemcpyHostToDevice","77"]"#);
    assert_eq!(serde_json::from_str::<[cudaMemcpyKind; 2]>(&json).unwrap(), values);
    assert!(serde_json::from_str::<cudaMemcpyKind>("\"sideways\"").is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_number_survives_its_text(number in prop_oneof![0..1024_u32, any::<u32>()]) {
        for enumeration in ENUMERATIONS {
            prop_assert_eq!(enumeration.parse(&enumeration.text_of(number)), Ok(number));
        }
    }
}
