//! Processor features and the ranking of builds.

use opdock_dynlib::cpu::{level, rank, supports};

#[test]
fn an_unknown_name_differs_from_an_absent_feature() {
    assert_eq!(supports("avx1024"), None);
    assert_eq!(supports("neon"), Some(cfg!(target_arch = "aarch64")));
    assert_eq!(supports("X86_64"), Some(cfg!(target_arch = "x86_64")));
    assert_eq!(supports(level()), Some(true));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn features_agree_with_the_standard_library() {
    assert_eq!(supports("sse4_2"), Some(is_x86_feature_detected!("sse4.2")));
    assert_eq!(supports("avx2"), Some(is_x86_feature_detected!("avx2")));
    let recent = [
        ("avxvnni", is_x86_feature_detected!("avxvnni")),
        ("avxifma", is_x86_feature_detected!("avxifma")),
        ("avxvnniint8", is_x86_feature_detected!("avxvnniint8")),
        ("avxneconvert", is_x86_feature_detected!("avxneconvert")),
    ];
    for (name, is_present) in recent {
        assert_eq!(supports(name), Some(is_present), "{name}");
    }
    assert!(supports("x86-64-v4") <= Some(is_x86_feature_detected!("avx512vl")));
}

#[test]
fn more_demanding_builds_rank_higher() {
    let ascending: [&[&str]; 8] = [
        &[],
        &["x86-64"],
        &["x86-64-v2"],
        &["avx2"],
        &["avx2", "fma"],
        &["x86-64-v3"],
        &["x86-64-v4"],
        &["x86-64-v4", "avx512vnni"],
    ];
    assert!(ascending.map(rank).is_sorted_by(|a, b| a < b));
    assert_eq!(rank(["x86-64-v3", "avx2"]), rank(["x86-64-v3"]));
    assert!(rank(["avx"]) < rank(["avx2"]));
}
