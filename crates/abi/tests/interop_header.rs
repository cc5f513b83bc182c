//! `opdock.h` beside DLPack's own header.

use std::fmt::Write;
use std::process::Command;

use opdock_fixtures::{Cc, Folder, installed, source};

#[test]
#[ignore = "needs dlpack.h; run by cargo xtask test-interop"]
fn the_two_headers_go_together_in_either_order_and_agree() {
    let include = format!("-I{}", installed("DLPACK_INCLUDE").display());
    let mut checks = String::new();
    let structs = [
        ("DLDevice", "device_type device_id"),
        ("DLDataType", "code bits lanes"),
        (
            "DLTensor",
            "data device ndim dtype shape strides byte_offset",
        ),
        ("DLPackVersion", "major minor"),
        (
            "DLManagedTensorVersioned",
            "version manager_ctx deleter flags dl_tensor",
        ),
    ];
    let mut same = |ours: String, theirs: String| {
        writeln!(checks, "if ({ours} != {theirs}) puts(\"{ours}\");").unwrap()
    };
    for (name, fields) in structs {
        same(format!("sizeof(Opdock{name})"), format!("sizeof({name})"));
        for field in fields.split(' ') {
            same(
                format!("offsetof(Opdock{name}, {field})"),
                format!("offsetof({name}, {field})"),
            );
        }
    }
    let codes = "INT=kDLInt UINT=kDLUInt FLOAT=kDLFloat BFLOAT=kDLBfloat BOOL=kDLBool CPU=kDLCPU CUDA=kDLCUDA \
                 OPENCL=kDLOpenCL ROCM=kDLROCM EXT_DEV=kDLExtDev READ_ONLY=DLPACK_FLAG_BITMASK_READ_ONLY \
                 OPAQUE=kDLOpaqueHandle COMPLEX=kDLComplex F8E4M3FN=kDLFloat8_e4m3fn F8E5M2=kDLFloat8_e5m2 \
                 F8E8M0=kDLFloat8_e8m0fnu F4E2M1=kDLFloat4_e2m1fn PADDED=DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED";
    for (ours, theirs) in codes.split(' ').filter_map(|pair| pair.split_once('=')) {
        same(format!("OPDOCK_DL_{ours}"), theirs.to_owned());
    }

    let folder = Folder::new();
    let (ours, theirs) = ("#include \"opdock.h\"\n", "#include <dlpack/dlpack.h>\n");
    let alias = "const DLTensor *first(const OpdockCall *call) { return call->tensors[0]; }\n";
    for head in [format!("{ours}{theirs}"), format!("{theirs}{ours}{alias}")] {
        let file = folder.write(
            "both.c",
            format!("#include <stdio.h>\n{head}int main(void) {{\n{checks}}}\n"),
        );
        let c = Cc::new(file).args([&include, "-Wall", "-Werror"]);
        for program in [
            c.clone().args(["-std=c99"]).build("c"),
            c.cxx().build("cxx"),
        ] {
            let output = Command::new(program).output().unwrap();
            assert!(
                output.status.success() && output.stdout.is_empty(),
                "{output:?}"
            );
        }
    }

    let both = format!("{theirs}#include {:?}\n", source("cpp/probe.cpp"));
    let probe = Cc::new(folder.write("probe.cpp", both)).strict_cxx();
    assert!(probe.args([&include, "-c"]).build("probe.o").exists());
}
