//! One device policy for ops and models.

use opdock::device::DeviceInfo;
use opdock::models::ModelCause;
use opdock::{DeviceId, DeviceKind, DevicePolicy, ModelError, Runtime};
use opdock_fixtures::onnx::affine;
use tracing::Level;

use crate::every_backend::steps::{assert_says, spec};
use crate::log::logged;
use crate::with_rten;

const CPU: DeviceKind = DeviceKind::CPU;
const CUDA: DeviceKind = DeviceKind::CUDA;
const HIP: DeviceKind = DeviceKind::HIP;

/// A runtime with rten, which runs only on the CPU, and one device of each of these kinds.
fn with_devices(policy: DevicePolicy, kinds: &[DeviceKind]) -> Runtime {
    let runtime = with_rten(Runtime::builder().device_policy(policy));
    for &kind in kinds {
        let driver = || Ok(vec![DeviceInfo::new("stand-in")]);
        runtime.devices().register(kind, driver).unwrap();
    }
    runtime
}

fn load(runtime: &Runtime) -> Result<opdock::Model, ModelError> {
    runtime.load_model_with(&spec(affine()))
}

/// The kinds of device that the model was offered to, in order.
fn offered(runtime: &Runtime) -> Vec<DeviceKind> {
    let (refusals, accepted) = match load(runtime) {
        Ok(model) => (model.refusals().to_vec(), Some(model.device())),
        Err(error) => (error.refusals().to_vec(), None),
    };
    let refused = refusals.iter().map(|refusal| refusal.device);
    refused.chain(accepted).map(|id| id.kind()).collect()
}

#[test]
fn a_model_is_offered_the_devices_that_the_policy_allows_and_ops_get_the_first() {
    let (npu, policy) = (DeviceKind::named("npu"), DevicePolicy::new);
    for (policy, expected) in [
        (policy(), &[CUDA, HIP, CPU][..]),
        (policy().order([npu, HIP, npu, CPU]), &[npu, HIP, CPU]),
        (policy().order([CPU, CUDA]), &[CPU]),
        (policy().strict(true), &[CUDA]),
        (policy().require_gpu(true), &[CUDA, HIP]),
        (policy().exact(HIP).order([CPU]), &[HIP]),
    ] {
        let runtime = with_devices(policy, &[CUDA, HIP, npu]);
        assert_eq!(offered(&runtime), expected, "{:?}", runtime.device_policy());
        let chosen = runtime.select_device().select().unwrap().id();
        assert_eq!(chosen.kind(), expected[0]);
    }
}

#[test]
fn without_an_allowed_device_a_model_fails_with_the_reasons_that_an_op_gets() {
    let gpu = DevicePolicy::new().require_gpu(true);
    for policy in [
        gpu.clone(),
        gpu.exact(CPU),
        DevicePolicy::new().strict(true),
    ] {
        let runtime = with_devices(policy, &[]);
        let error = load(&runtime).unwrap_err();
        let ModelCause::Device(for_model) = error.cause() else {
            panic!("{error}")
        };
        let for_op = runtime.select_device().select().unwrap_err();
        assert_eq!(for_model.to_string(), for_op.to_string());
    }
}

#[test]
fn one_load_or_one_choice_can_have_another_policy() {
    let runtime = with_devices(DevicePolicy::new().require_gpu(true), &[]);
    let relaxed = runtime.device_policy().clone().require_gpu(false);
    let model = runtime.load_model_with(&spec(affine()).device_policy(relaxed.clone()));
    assert_eq!(model.unwrap().device(), DeviceId::CPU);
    assert!(runtime.select_device().policy(relaxed).select().is_ok());
    // The graph is in the map now, and still does not serve the runtime's own policy.
    assert!(load(&runtime).is_err());
}

#[test]
fn a_key_does_not_give_a_graph_on_a_device_that_the_policy_rules_out() {
    let (runtime, policy) = (with_devices(DevicePolicy::new(), &[]), DevicePolicy::new);
    let keyed = spec(affine()).key("affine");
    runtime.load_model_with(&keyed).unwrap();
    let load = |policy| runtime.load_model_with(&keyed.clone().device_policy(policy));
    for policy in [
        policy().require_gpu(true),
        policy().strict(true),
        policy().order([HIP]),
    ] {
        let error = load(policy).unwrap_err();
        assert!(matches!(error.cause(), ModelCause::KeyInUse { .. }));
    }
    load(policy().order([HIP, CPU])).unwrap();
    load(policy().order([CPU]).strict(true)).unwrap();
}

#[test]
fn a_kind_that_no_plugin_provides_is_no_warning_and_can_be_named() {
    let runtime = with_devices(DevicePolicy::new(), &[]);
    assert_eq!(logged(Level::WARN, || drop(load(&runtime).unwrap())), "");
    let named = runtime.load_model_with(&spec(affine()).device(CUDA));
    assert_says(named.unwrap_err(), "rten on cuda:0");
}

#[test]
fn a_refused_model_says_that_the_policy_kept_it_off_the_cpu() {
    let runtime = with_devices(DevicePolicy::new().require_gpu(true), &[CUDA]);
    let error = load(&runtime).unwrap_err().to_string();
    assert!(error.contains("the CPU was not tried"), "{error}");
}
