//! The ops of torchvision's and torchaudio's wheels, and the shim's ATen ops, against real PyTorch.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code, reason = "describes strided tensors, and is a device")]

mod wheels;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::{fs, ptr};

use opdock_device::{
    Context, DeviceInfo, Devices, Driver, DriverError, Handle, Place, Unavailable,
};
use opdock_fixtures::{Folder, installed, torch::double};
use opdock_registry::{Op, Registry};
use opdock_schema::Value;
use opdock_tensor::{DType, DeviceId, DeviceKind, RawParts, Tensor};
use opdock_torch::Options;
use serde_json::Value as Json;
use wheels::{add, extension};

const LIBRARIES: [&str; 3] = [
    "torchvision/_C_stable.so",
    "torchvision/image_stable.so",
    "torchaudio/lib/libtorchaudio.so",
];
const GPU: DeviceId = DeviceId::new(DeviceKind::CUDA, 0);

/// The calls that PyTorch made, and the folder that some of them use.
static CASES: LazyLock<(Vec<Json>, Folder)> = LazyLock::new(|| {
    let (site, folder) = (installed("TORCH_WHEELS"), Folder::new());
    // A PyTorch for the CPU lacks these, and the wheels are built for CUDA.
    for soname in ["libc10_cuda.so", "libtorch_cuda.so"] {
        folder.copy(double(soname), soname);
    }
    let bundled = fs::read_dir(site.join("torchvision.libs"))
        .unwrap()
        .map(|it| it.unwrap().path());
    for runtime in bundled.filter(|path| path.to_string_lossy().contains("/libcudart")) {
        folder.copy(runtime, "libcudart.so.13");
    }
    let mut python = Command::new(installed("TORCH_PYTHON"));
    python.arg(opdock_fixtures::source("torch/reference.py"));
    python
        .args([&site, &extension(14), folder.path()])
        .env("LD_LIBRARY_PATH", folder.path());
    let printed = opdock_fixtures::printed_by(&mut python);
    (
        printed
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect(),
        folder,
    )
});

fn tensor(described: &Json) -> Tensor {
    let numbers = |key: &str| {
        described[key]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it.as_i64().unwrap())
    };
    let shape: Vec<_> = numbers("shape").map(|size| size as usize).collect();
    let (strides, hex) = (
        numbers("strides").collect::<Vec<_>>(),
        described["bytes"].as_str().unwrap(),
    );
    let bytes: Vec<_> = (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
        .collect();
    let whole = Tensor::from_bytes(&bytes, DType::U8, &[bytes.len()]).unwrap();
    let dtype: DType = described["dtype"].as_str().unwrap().parse().unwrap();
    let mut parts = RawParts::new(whole.raw_parts().data, dtype, DeviceId::CPU, &shape);
    (parts.strides, parts.byte_offset) = (
        Some(&strides[..]),
        described["offset"].as_u64().unwrap() as usize * dtype.size(),
    );
    // SAFETY: the bytes are all of the storage that PyTorch's tensor had.
    unsafe { Tensor::from_raw(parts, whole) }.unwrap()
}

/// The results and then the written inputs, on the CPU, or else the error's text.
fn call(op: &Op, case: &Json, devices: &Devices, device: DeviceId) -> Result<Vec<Tensor>, String> {
    let moved = |x: Tensor, to| {
        if x.device() == to {
            x
        } else {
            devices.copy(&x, to).unwrap()
        }
    };
    let list = |it: &Json| {
        it.as_array()
            .unwrap()
            .iter()
            .map(|it| moved(tensor(it), device))
            .collect()
    };
    let mut inputs: Vec<Vec<Tensor>> = case["inputs"]
        .as_array()
        .unwrap()
        .iter()
        .map(list)
        .collect();
    let attrs = op.signature().attrs().iter().filter_map(|attr| {
        let given = case["attrs"].get(attr.name())?;
        let parsed = || Value::parse(attr.ty(), &given.to_string()).unwrap();
        Some((
            attr.name(),
            given
                .as_str()
                .map_or_else(parsed, |text| Value::String(text.into())),
        ))
    });
    let (attrs, params) = (attrs.collect::<Vec<_>>(), op.signature().inputs());
    let mut call = op.call();
    for (param, tensors) in params.iter().zip(&mut inputs) {
        match (param.list_len(), param.is_mut()) {
            (Some(_), _) => call.input_list(tensors.iter().map(|it| &**it)),
            (None, true) => call.input_mut(&mut tensors[0]),
            (None, false) => call.input(&tensors[0]),
        };
    }
    for (name, value) in &attrs {
        call.attr(name, value);
    }
    let results = call.run().map_err(|error| error.to_string())?;
    drop(call);
    let written = params
        .iter()
        .zip(inputs)
        .filter(|(param, _)| param.is_mut())
        .flat_map(|(_, it)| it);
    Ok(results
        .into_iter()
        .chain(written)
        .map(|it| devices.copy(&it, DeviceId::CPU).unwrap())
        .collect())
}

fn floats(x: &Tensor) -> Option<(Vec<f64>, f64)> {
    let halves = || {
        x.as_bytes()
            .unwrap()
            .as_chunks()
            .0
            .iter()
            .map(|&it| u16::from_ne_bytes(it))
    };
    Some(match x.dtype() {
        DType::F16 => (
            halves().map(|it| half::f16::from_bits(it).into()).collect(),
            1e-2,
        ),
        DType::Bf16 => (
            halves()
                .map(|it| half::bf16::from_bits(it).into())
                .collect(),
            5e-2,
        ),
        DType::F32 => (
            x.as_slice::<f32>()
                .unwrap()
                .iter()
                .map(|&it| it.into())
                .collect(),
            1e-5,
        ),
        DType::F64 => (x.to_vec().unwrap(), 1e-13),
        _ => return None,
    })
}

/// How the outcome differs from PyTorch's, if it does.
fn difference(case: &Json, outcome: Result<Vec<Tensor>, String>) -> Option<String> {
    let (found, theirs) = match (outcome, case["error"].as_str()) {
        (Ok(found), None) => (
            found,
            ["results", "written"].map(|key| case[key].as_array().unwrap()),
        ),
        (Ok(_), Some(error)) => return Some(format!("it succeeds, but PyTorch says {error}")),
        (Err(error), None) => return Some(error),
        (Err(ours), Some(theirs)) => {
            // Where PyTorch itself refused, the words are its own. The call that failed is the same.
            let own = theirs
                .rsplit_once("(originally from")
                .map_or(theirs, |(_, call)| call);
            return (!ours.contains(own.trim()))
                .then(|| format!("it says {ours}, but PyTorch says {theirs}"));
        }
    };
    let expected: Vec<_> = theirs.into_iter().flatten().map(tensor).collect();
    // The strides of some ATen ops' results are left out of the comparison.
    if found.len() != expected.len() && case["op"] != "ext::call" {
        return Some(format!(
            "it has {} results, and not {}",
            found.len(),
            expected.len()
        ));
    }
    let is_same = |a: &Tensor, b: &Tensor| match (floats(a), floats(b)) {
        (Some((a, tolerance)), Some((b, _))) => {
            let tolerance = if case["exact"] == true {
                0.0
            } else {
                tolerance
            };
            let is_near = |(a, b): (&f64, &f64)| {
                a == b || a.is_nan() && b.is_nan() || (a - b).abs() <= tolerance * (1.0 + b.abs())
            };
            a.iter().zip(&b).all(is_near)
        }
        _ => a.as_bytes().unwrap() == b.as_bytes().unwrap(),
    };
    let differs = |(_, (a, b)): &(usize, (&Tensor, &Tensor))| {
        (a.dtype(), a.shape()) != (b.dtype(), b.shape()) || !is_same(a, b)
    };
    let (index, (a, b)) = found.iter().zip(&expected).enumerate().find(differs)?;
    Some(format!(
        "result {index} is {a:?} {:?}, and not {b:?} {:?}",
        a.to_vec::<i64>().ok(),
        b.to_vec::<i64>().ok()
    ))
}

fn assert_none(differences: impl Iterator<Item = (&'static Json, String)>) {
    let describe = |(case, difference): (&Json, String)| {
        let inputs = case["inputs"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it.as_array().unwrap());
        let inputs: Vec<_> = inputs
            .map(|it| {
                format!(
                    "{}{}/{}",
                    it["dtype"].as_str().unwrap(),
                    it["shape"],
                    it["strides"]
                )
            })
            .collect();
        format!(
            "{} {} {}: {difference}",
            case["op"],
            case["attrs"],
            inputs.join(" ")
        )
    };
    let differences: Vec<_> = differences.map(describe).collect();
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
}

#[test]
#[ignore = "needs PyTorch; run by cargo xtask test-interop"]
fn every_forward_op_has_pytorchs_results_and_errors() {
    let (registry, devices) = (Registry::new(), Devices::new());
    let site = installed("TORCH_WHEELS");
    for path in LIBRARIES
        .map(|it| site.join(it))
        .into_iter()
        .chain([extension(14)])
    {
        add(&registry, &path, &Options::new());
    }
    let mut counts = BTreeMap::<_, [usize; 2]>::new();
    assert_none(CASES.0.iter().filter_map(|case| {
        let name = case["op"].as_str().unwrap();
        counts.entry(name).or_default()[usize::from(case["error"].is_string())] += 1;
        Some((
            case,
            difference(
                case,
                call(&registry.op(name).unwrap(), case, &devices, DeviceId::CPU),
            )?,
        ))
    }));
    println!(
        "{} calls; results and errors of each op: {counts:?}",
        CASES.0.len()
    );
    for op in registry.ops().iter().map(Op::name) {
        let [results, errors] = counts.get(op).copied().unwrap_or_default();
        // Those for CUDA are registered for any device, and only refuse a tensor on the CPU.
        let is_covered = results > 0 || op.ends_with("_cuda") && errors > 0;
        assert!(
            is_covered || op.ends_with("_backward") || op.starts_with("ext::"),
            "{op} is not compared"
        );
    }
}

/// A device whose memory is the host's, under addresses that crash whoever reads them.
struct Disguised;

const DISGUISE: usize = 1 << 62;

fn bytes(place: Place) -> *mut u8 {
    ptr::with_exposed_provenance_mut((place.memory.addr() ^ DISGUISE) + place.offset)
}

impl Driver for Disguised {
    fn start(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        Ok(vec![DeviceInfo::new("disguised")])
    }

    fn open(&self, _: u32) -> Result<Option<Box<dyn Context>>, Unavailable> {
        Ok(Some(Box::new(Self)))
    }
}

// SAFETY: the memory is the heap's, each copy stays inside it, and all work ends before its call does.
unsafe impl Context for Disguised {
    fn id(&self) -> DeviceId {
        GPU
    }

    fn default_stream(&self) -> Handle {
        ptr::without_provenance_mut(77)
    }

    fn allocate(&self, size: usize) -> Result<Handle, DriverError> {
        let memory = vec![0xa5u8; size].leak().as_mut_ptr();
        Ok(ptr::without_provenance_mut(
            memory.expose_provenance() ^ DISGUISE,
        ))
    }

    unsafe fn free(&self, memory: Handle, size: usize) -> Result<(), DriverError> {
        // SAFETY: `allocate` leaked it.
        drop(unsafe { Vec::from_raw_parts(bytes(Place::new(memory, 0)), size, size) });
        Ok(())
    }

    unsafe fn upload(&self, _: Handle, to: Place, from: &[u8]) -> Result<(), DriverError> {
        // SAFETY: the caller ensures that `to` has room.
        unsafe { bytes(to).copy_from(from.as_ptr(), from.len()) };
        Ok(())
    }

    unsafe fn download(&self, _: Handle, to: &mut [u8], from: Place) -> Result<(), DriverError> {
        // SAFETY: the caller ensures that `from` has that many bytes.
        unsafe { bytes(from).copy_to(to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    unsafe fn copy(
        &self,
        _: Handle,
        to: Place,
        from: Place,
        size: usize,
    ) -> Result<(), DriverError> {
        // SAFETY: the caller ensures that both have that many bytes.
        unsafe { bytes(to).copy_from(bytes(from), size) };
        Ok(())
    }
}

#[test]
#[ignore = "needs PyTorch; run by cargo xtask test-interop"]
fn the_aten_ops_give_the_same_on_a_device_and_kernels_get_its_stream() {
    let devices = Devices::new();
    devices.register(DeviceKind::CUDA, Disguised).unwrap();
    let registry = Registry::with_allocator(Arc::new(devices.clone()));
    add(
        &registry,
        &extension(14),
        &Options::new().devices(devices.clone()),
    );
    let op = registry.op("ext::call").unwrap();
    // An upload makes a tensor contiguous, so only those that were get the same strides.
    let is_plain = |case: &&Json| {
        case["inputs"][0]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| tensor(it).is_contiguous())
    };
    let cases: Vec<_> = CASES
        .0
        .iter()
        .filter(|case| case["op"] == op.name())
        .filter(is_plain)
        .collect();
    assert!(cases.len() > 1000);
    assert_none(
        cases
            .into_iter()
            .filter_map(|case| Some((case, difference(case, call(&op, case, &devices, GPU))?))),
    );

    let x = devices
        .copy(&Tensor::new(vec![1f32], &[1]).unwrap(), GPU)
        .unwrap();
    let stream = registry
        .call("ext::current_stream")
        .unwrap()
        .input(&x)
        .run_one()
        .unwrap();
    assert_eq!(stream.as_slice::<i64>().unwrap(), [77]);
}
