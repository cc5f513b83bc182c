//! The `pjrt` backend, on XLA's plugins for the CPU and for CUDA, against JAX.

use std::process::Command;

use anyhow::Result;

use super::{Group, Setup};
use crate::process::run;
use crate::workspace::root;

pub(super) const PJRT: Group = Group {
    name: "pjrt",
    tests: &["interop_pjrt", "interop_pjrt_check"],
    install: |setup| {
        cpu_and_jax(setup)?;
        let cuda = setup.pypi("pjrt-cuda", &["--no-deps", "jax-cuda12-pjrt==0.12.1"])?;
        let plugin = (cuda.site_packages).join("jax_plugins/xla_cuda12/xla_cuda_plugin.so");
        setup.set("OPDOCK_TEST_PJRT_CUDA", plugin);
        Ok(())
    },
};

/// Names the CPU's plugin in `OPDOCK_TEST_PJRT_CPU`, an interpreter with JAX in `OPDOCK_TEST_JAX`, and
/// the programs that it has exported in `OPDOCK_TEST_JAX_CASES`.
pub(super) fn cpu_and_jax(setup: &mut Setup) -> Result<()> {
    let script = std::fs::read_to_string(root().join("fixtures/pjrt/cases.py"))?;
    let requirements = ["jax==0.10.2", "numpy==2.4.6", "xla-cpu-pjrt==0.0.1"];
    let python = setup.pypi("pjrt", &requirements)?;
    let cases = setup.cached("jax-cases", &[&script, requirements[0]], |dir| {
        run(Command::new(&python.interpreter)
            .args(["-c", &script])
            .arg(dir))
    })?;
    let plugin = (python.site_packages).join("xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so");
    setup.set("OPDOCK_TEST_PJRT_CPU", plugin);
    setup.set("OPDOCK_TEST_JAX", python.interpreter);
    setup.set("OPDOCK_TEST_JAX_CASES", cases);
    Ok(())
}
