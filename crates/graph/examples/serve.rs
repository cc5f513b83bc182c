//! A backend in forty lines, and eight threads that share one compilation of its program.

use opdock_graph::tensor::{DType, DeviceId, Tensor, TensorRef};
use opdock_graph::{
    Backend, BackendInfo, Backends, Engine, Failure, FailureKind, Fingerprint, Graph, GraphMap,
    Program, TensorInfo,
};

/// Evaluates polynomials, whose program is their coefficients from the highest power down.
struct Horner;

struct Polynomial(Vec<f32>);

impl Backend for Horner {
    fn probe(&self) -> Result<BackendInfo, Failure> {
        Ok(BackendInfo::new("1.0"))
    }

    fn open(&self, device: DeviceId) -> Result<Box<dyn Engine>, Failure> {
        match device {
            DeviceId::CPU => Ok(Box::new(Self)),
            _ => Err(Failure::new(
                FailureKind::Unsupported,
                "it runs only on the CPU",
            )),
        }
    }
}

impl Engine for Horner {
    fn compile(&self, program: &Program<'_>) -> Result<Box<dyn Graph>, Failure> {
        let text = String::from_utf8_lossy(program.bytes());
        match text.split_whitespace().map(str::parse).collect() {
            Ok(coefficients) => Ok(Box::new(Polynomial(coefficients))),
            Err(error) => Err(Failure::new(FailureKind::InvalidProgram, error.to_string())),
        }
    }
}

impl Graph for Polynomial {
    fn inputs(&self) -> Vec<TensorInfo> {
        vec![TensorInfo::new("x", DType::F32)]
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        vec![TensorInfo::new("y", DType::F32)]
    }

    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>, Failure> {
        let evaluate = |x: &f32| {
            self.0
                .iter()
                .fold(0.0, |sum, coefficient| sum * x + coefficient)
        };
        let y: Vec<f32> = inputs[0].as_slice()?.iter().map(evaluate).collect();
        Ok(vec![Tensor::new(y, inputs[0].shape())?])
    }
}

type AnyError = Box<dyn std::error::Error + Send + Sync>;

fn main() -> Result<(), AnyError> {
    let backends = Backends::new();
    backends.register("horner", &["polynomial"], Horner)?;
    let horner = backends.get("horner")?;

    let graphs: GraphMap<Fingerprint> = GraphMap::bounded(16);
    let program = Program::new("polynomial", &b"1 0 -1"[..]);
    let key = Fingerprint::of(&program)?.on(&horner, DeviceId::CPU)?;

    let serve = |x: f32| -> Result<f32, AnyError> {
        let graph = graphs.get_or_build(&key, || horner.compile(&program, DeviceId::CPU))?;
        let x = Tensor::new(vec![x], &[1])?;
        Ok(graph.run(&[("x", &x)])?["y"].as_slice()?[0])
    };
    let results = std::thread::scope(|scope| {
        let requests: Vec<_> = (0..8u8)
            .map(|x| scope.spawn(move || serve(x.into())))
            .collect();
        requests
            .into_iter()
            .map(|request| request.join().expect("no panic"))
            .collect::<Result<Vec<_>, _>>()
    })?;

    let stats = graphs.stats();
    println!("x^2 - 1 for x in 0..8: {results:?}");
    println!("{} build, {} hits", stats.builds, stats.hits);
    Ok(())
}
