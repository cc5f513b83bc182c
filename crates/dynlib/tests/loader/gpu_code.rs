//! Listing the GPU code in a library.

use opdock_dynlib::gpu::architectures;
use opdock_fixtures::{Cc, Folder};

/// A container with machine code for each of these compute capabilities.
fn fatbin(capabilities: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0x50, 0xED, 0x55, 0xBA, 1, 0, 16, 0];
    bytes.extend((72 * capabilities.len() as u64).to_le_bytes());
    for &capability in capabilities {
        let mut entry = [0; 72];
        (entry[0], entry[4], entry[8], entry[28]) = (2, 64, 8, capability);
        bytes.extend(entry);
    }
    bytes
}

fn bundle(names: &[&str]) -> Vec<u8> {
    let mut bytes = b"__CLANG_OFFLOAD_BUNDLE__".to_vec();
    bytes.extend((names.len() as u64).to_le_bytes());
    for name in names {
        bytes.extend([512, 8, name.len() as u64].map(u64::to_le_bytes).concat());
        bytes.extend(name.bytes());
    }
    bytes.resize(512, 0);
    bytes.extend(b"machine!");
    bytes.resize(8192, 0);
    bytes
}

#[test]
fn every_container_of_both_vendors_is_listed_and_damage_only_shortens_the_list() {
    let (host, amd) = (
        "host-x86_64-unknown-linux-gnu-",
        "hipv4-amdgcn-amd-amdhsa--",
    );
    let nvidia = [fatbin(&[100, 75]), vec![0; 8], fatbin(&[75, 80])].concat();
    let bundles =
        ["gfx90a:xnack-", "gfx1100"].map(|target| bundle(&[host, &format!("{amd}{target}")]));
    let (folder, mut source) = (Folder::new(), String::new());
    for (name, bytes) in [(".nv_fatbin", &nvidia), (".hip_fatbin", &bundles.concat())] {
        source += &format!(
            "__attribute__((used, section({name:?}))) const unsigned char {}[] = ",
            &name[1..]
        );
        source += &format!("{bytes:?};\n").replace('[', "{").replace(']', "}");
    }
    let library = Cc::new(folder.write("code.c", source)).library("code");
    let mut found = architectures(&library).unwrap();
    assert_eq!(found.split_off(2), ["sm_75", "sm_80", "sm_100"]);
    found.sort();
    assert_eq!(found, ["gfx1100", "gfx90a:xnack-"]);

    let whole = std::fs::read(library).unwrap();
    // A compressed bundle may have any architecture, so the one before it settles nothing.
    let second = whole.windows(8192).position(|bytes| bytes == bundles[1]);
    let mut mixed = whole.clone();
    mixed[second.unwrap()..][..4].copy_from_slice(b"CCOB");
    let found = architectures(folder.write("mixed.so", mixed)).unwrap();
    assert_eq!(found, ["sm_75", "sm_80", "sm_100"]);

    for header in [&nvidia[..88], &bundles[0][..160]] {
        let start = whole
            .windows(header.len())
            .position(|bytes| bytes == header)
            .unwrap();
        for (at, value) in (start..start + header.len()).flat_map(|at| [(at, 0), (at, 0xFF)]) {
            let mut damaged = whole.clone();
            damaged[at..at + 8].fill(value);
            let found = architectures(folder.write("damaged.so", damaged)).unwrap();
            assert!(
                found
                    .iter()
                    .any(|name| name == "sm_80" || name == "gfx1100")
            );
        }
    }
}
