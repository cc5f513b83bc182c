//! A backend that writes down what happens to it, and misbehaves on request.

use std::sync::{Arc, Mutex};

use opdock_graph::tensor::{DType, DeviceId, Tensor, TensorRef};
use opdock_graph::{
    Backend, BackendInfo, Backends, Dim, Engine, Failure, FailureKind, Graph, Program,
    RegisteredBackend, Target, TensorInfo,
};

type Hook = dyn Fn(&str) -> Result<(), Failure> + Send + Sync;

/// Its graphs compute `y = x + offset` for `x: f32[batch, 2]` and `offset: f32[]`.
#[derive(Clone)]
pub struct Recorder {
    pub info: BackendInfo,
    pub declared_output: DType,
    events: Arc<Mutex<Vec<&'static str>>>,
    hook: Arc<Hook>,
}

impl Recorder {
    pub fn new() -> Self {
        Self::with_hook(|_| Ok(()))
    }

    /// `hook` is called at each step, with its name.
    pub fn with_hook(hook: impl Fn(&str) -> Result<(), Failure> + Send + Sync + 'static) -> Self {
        Self {
            info: BackendInfo::new("1"),
            declared_output: DType::F32,
            events: Arc::default(),
            hook: Arc::new(hook),
        }
    }

    pub fn failing_at(step: &'static str) -> Self {
        Self::with_hook(move |now| {
            if now == step {
                Err(failure(step))
            } else {
                Ok(())
            }
        })
    }

    pub fn events(&self) -> Vec<&'static str> {
        self.events.lock().unwrap().clone()
    }

    pub fn register(&self, name: &str) -> RegisteredBackend {
        let backends = Backends::new();
        backends.register(name, &["test"], self.clone()).unwrap();
        backends.get(name).unwrap()
    }

    pub fn target(&self) -> Target {
        let this = self.clone();
        Target::with_release(DeviceId::CPU, move || this.step("release device"))
    }

    fn step(&self, name: &'static str) -> Result<(), Failure> {
        self.events.lock().unwrap().push(name);
        (self.hook)(name)
    }
}

pub fn failure(step: &str) -> Failure {
    Failure::new(FailureKind::Unsupported, format!("cannot {step}"))
}

pub fn program() -> Program<'static> {
    Program::new("test", &b"add"[..])
}

pub fn inputs() -> (Tensor, Tensor) {
    (
        Tensor::new(vec![1.0f32, 2.0], &[1, 2]).unwrap(),
        Tensor::new(vec![10.0f32], &[]).unwrap(),
    )
}

impl Backend for Recorder {
    fn probe(&self) -> Result<BackendInfo, Failure> {
        self.step("probe").map(|()| self.info.clone())
    }

    fn open(&self, _: DeviceId) -> Result<Box<dyn Engine>, Failure> {
        self.step("open")?;
        Ok(Box::new(self.clone()))
    }
}

impl Engine for Recorder {
    fn compile(&self, _: &Program<'_>) -> Result<Box<dyn Graph>, Failure> {
        self.step("compile")?;
        Ok(Box::new(self.clone()))
    }

    fn close(self: Box<Self>) -> Result<(), Failure> {
        self.step("release engine")
    }
}

impl Graph for Recorder {
    fn inputs(&self) -> Vec<TensorInfo> {
        (self.hook)("describe").unwrap();
        vec![
            TensorInfo::new("x", DType::F32)
                .with_shape([Dim::Named("batch".into()), Dim::Fixed(2)]),
            TensorInfo::new("offset", DType::F32).with_shape([]),
        ]
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        vec![TensorInfo::new("y", self.declared_output)]
    }

    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>, Failure> {
        self.step("run")?;
        let offset = inputs[1].as_slice::<f32>()?[0];
        let y: Vec<f32> = inputs[0]
            .as_slice::<f32>()?
            .iter()
            .map(|x| x + offset)
            .collect();
        Ok(vec![Tensor::new(y, inputs[0].shape())?])
    }

    fn release(self: Box<Self>) -> Result<(), Failure> {
        self.step("release graph")
    }
}
