//! ONNX Runtime's providers and custom ops, and the models that scikit-learn exports.

use std::{env, fs};

use super::{Group, onnxruntime};

pub(super) const PROVIDERS: Group = Group {
    name: "providers",
    tests: &[
        "interop_providers",
        "interop_provider_check",
        "interop_webgpu",
    ],
    install: |setup| {
        (onnxruntime::ONNXRUNTIME.install)(setup)?;
        let exporters = [
            "numpy==2.4.6",
            "onnxruntime==1.32.0",
            "scikit-learn==1.9.1",
            "skl2onnx==1.20.0",
            "onnx==1.24.0",
        ];
        let exporters = setup.pypi("scikit-learn", &exporters)?;
        setup.set("OPDOCK_TEST_PYTHON", exporters.interpreter);
        let gpu = setup.pypi("onnxruntime-gpu", &["--no-deps", "onnxruntime-gpu==1.32.0"])?;
        setup.set("OPDOCK_TEST_ORT_GPU", onnxruntime::library(&gpu)?);

        let webgpu = setup.pypi("webgpu", &["--no-deps", "onnxruntime-ep-webgpu==0.4.0"])?;
        let provider = "onnxruntime_ep_webgpu/libonnxruntime_providers_webgpu.so";
        setup.set("OPDOCK_TEST_WEBGPU", webgpu.site_packages.join(provider));
        let mesa = setup.conda(
            "lavapipe",
            &["mesa-lavapipe=26.2.3", "libvulkan-loader=1.4.357.0"],
        )?;
        setup.set(
            "VK_DRIVER_FILES",
            mesa.join("share/vulkan/icd.d/lvp_icd.x86_64.json"),
        );
        setup.set("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1");
        // Only these go on the loader's path, as the others would also replace the compiler's.
        let chosen = setup.root.join("lavapipe-path");
        fs::create_dir_all(&chosen)?;
        for name in ["libvulkan.so.1", "libstdc++.so.6", "libgcc_s.so.1"] {
            fs::copy(mesa.join("lib").join(name), chosen.join(name))?;
        }
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let inherited = env::split_paths(&inherited).filter(|dir| dir.is_absolute());
        setup.set(
            "LD_LIBRARY_PATH",
            env::join_paths([chosen].into_iter().chain(inherited))?,
        );
        Ok(())
    },
};
