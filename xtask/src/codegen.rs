//! Generating `opdock.h` from the `opdock-abi` crate.

use std::fs;

use anyhow::{Context, Result, anyhow, ensure};

use crate::workspace::root;

const HEADER: &str = "crates/abi/include/opdock.h";

pub fn write() -> Result<()> {
    let header = generate()?;
    // An untouched file keeps its time stamp, so nothing is rebuilt.
    if !is_fresh(&header) {
        fs::write(root().join(HEADER), header).with_context(|| format!("cannot write {HEADER}"))?;
        eprintln!("wrote {HEADER}");
    }
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(
        is_fresh(&generate()?),
        "{HEADER} is out of date; run `cargo xtask codegen`"
    );
    Ok(())
}

fn is_fresh(header: &str) -> bool {
    // Git may have checked the file out with CRLF.
    fs::read_to_string(root().join(HEADER)).is_ok_and(|text| text.lines().eq(header.lines()))
}

fn generate() -> Result<String> {
    let abi = root().join("crates/abi");
    let config =
        cbindgen::Config::from_file(abi.join("cbindgen.toml")).map_err(|error| anyhow!(error))?;
    let bindings = cbindgen::Builder::new()
        .with_config(config)
        .with_src(abi.join("src/lib.rs"))
        .generate()
        .context("cbindgen cannot read opdock-abi")?;
    let mut header = Vec::new();
    bindings.write(&mut header);
    Ok(String::from_utf8(header)?
        .split_inclusive('\n')
        .map(without_dlpack_tags)
        .collect())
}

/// After `dlpack.h` the tensor types are aliases and have no struct tag. Only their own
/// definitions, which are then skipped, may use one.
fn without_dlpack_tags(line: &str) -> String {
    if line.starts_with("typedef struct") || line.contains("(*deleter)") {
        return line.to_owned();
    }
    line.replace("struct OpdockDL", "OpdockDL")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_header_matches_the_abi_crate() {
        super::check().unwrap();
    }
}
