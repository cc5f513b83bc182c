//! A small HTTP server for sentence embeddings, with a deadline, a health page and a model swap.
//!
//! ```console
//! $ cargo run --release --example embedding_server --features onnxruntime,rten,serde -- model.onnx
//! $ curl -d '[101, 7592, 2088, 102]' 'localhost:8080/embed?timeout_ms=200'
//! $ curl localhost:8080/health
//! $ mv newer.onnx model.onnx && curl -X POST localhost:8080/reload
//! ```
//!
//! The model takes `input_ids`, as MiniLM does, and its first output has a vector for each token.

use std::error::Error;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use opdock::{ModelSpec, Problem, RunOptions, Runtime, Tensor, Trial};
use serde_json::{Value, json};
use tiny_http::{Method, Request, Response, Server};

const KEY: &str = "encoder";
const WORKERS: usize = 4;
const MAX_TOKENS: usize = 512;
const LONGEST_WAIT: Duration = Duration::from_secs(2);

type Result<T, E = Box<dyn Error + Send + Sync>> = std::result::Result<T, E>;

struct Service {
    runtime: Runtime,
    path: PathBuf,
    /// A report probes every driver again, so one is kept from each load.
    health: Mutex<Value>,
}

fn main() -> Result<()> {
    opdock::trial_main();
    let path = std::env::args_os()
        .nth(1)
        .ok_or("usage: embedding_server MODEL")?;
    let runtime = Runtime::builder()
        .environment(true)
        .trial(Trial::this_program());
    let service = Service::start(runtime.build()?, path.into())?;
    service.serve(&Server::http("127.0.0.1:8080")?);
    Ok(())
}

impl Service {
    fn start(runtime: Runtime, path: PathBuf) -> Result<Self> {
        let health = Mutex::default();
        let this = Self {
            runtime,
            path,
            health,
        };
        this.reload().map(|_| this)
    }

    fn serve(&self, server: &Server) {
        std::thread::scope(|scope| {
            for _ in 0..WORKERS {
                scope.spawn(|| server.incoming_requests().for_each(|it| self.answer(it)));
            }
        });
    }

    fn answer(&self, mut request: Request) {
        let url = request.url().to_owned();
        let (route, query) = url.split_once('?').unwrap_or((&url, ""));
        let result = match (request.method(), route) {
            (Method::Post, "/embed") => self.embed(&mut request, query),
            (Method::Post, "/reload") => self.reload(),
            (Method::Get, "/health") => Ok(self.health.lock().unwrap().clone()),
            _ => Err(Problem::new("no_such_page", "try /embed, /health or /reload").into()),
        };
        let (status, body) = match result.map_err(|error| Problem::of(&*error)) {
            Ok(body) => (200, body),
            Err(problem) => match problem.code() {
                "timed_out" => (504, json!(problem)),
                "no_such_page" => (404, json!(problem)),
                _ if route == "/embed" => (400, json!(problem)),
                _ => (500, json!(problem)),
            },
        };
        // A client that has gone needs no answer.
        let _ = request.respond(Response::from_string(body.to_string()).with_status_code(status));
    }

    /// Requests get the old model until the new one is ready, and go on getting it if that fails.
    fn reload(&self) -> Result<Value> {
        let spec = ModelSpec::file(&self.path).option_for("onnxruntime", "memory_limit", "1GiB");
        let model = self.runtime.replace_model(KEY, &spec)?;
        let about = json!({
            "backend": model.backend().name(),
            "device": model.device().to_string(),
            "passed_over": Vec::from_iter(model.refusals().iter().map(ToString::to_string)),
            "metadata": model.metadata(),
        });
        *self.health.lock().unwrap() = json!({ "model": about, "report": self.runtime.report() });
        Ok(about)
    }

    fn embed(&self, request: &mut Request, query: &str) -> Result<Value> {
        let ids: Vec<i64> = serde_json::from_reader(request.as_reader().take(1 << 16))?;
        if !(1..=MAX_TOKENS).contains(&ids.len()) {
            return Err(format!("send 1 to {MAX_TOKENS} tokens").into());
        }
        let asked = query
            .strip_prefix("timeout_ms=")
            .map(str::parse)
            .transpose()?;
        let timeout = asked
            .map_or(LONGEST_WAIT, Duration::from_millis)
            .min(LONGEST_WAIT);

        let model = self.runtime.model(KEY).ok_or("no model is loaded")?;
        let inputs = model.inputs().iter().map(|input| {
            let values = match input.name() {
                "input_ids" => ids.clone(),
                name => vec![i64::from(name == "attention_mask"); ids.len()],
            };
            Ok((input.name(), Tensor::new(values, &[1, ids.len()])?))
        });
        let first = model.outputs().first().ok_or("the model has no output")?;
        let options = RunOptions::new().output(first.name()).timeout(timeout);
        // An async server would `.await` this instead.
        let outputs = model
            .spawn(inputs.collect::<Result<Vec<_>>>()?, options)
            .wait()?;

        let states = outputs[0].as_slice::<f32>()?;
        let width = states.len() / ids.len();
        let mean = |at| states.iter().skip(at).step_by(width).sum::<f32>() / ids.len() as f32;
        Ok((0..width).map(mean).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpStream;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use opdock_fixtures::Folder;
    use opdock_fixtures::onnx::{ModelBuilder, Type};

    use super::*;

    /// The vector of token `n` is `[n * scale, 1]`.
    fn encoder(scale: f32) -> Vec<u8> {
        ModelBuilder::new()
            .input("input_ids", Type::I64, &[1, -1])
            .floats("table", &[3, 2], &[0.0, 1.0, scale, 1.0, 2.0 * scale, 1.0])
            .node("Gather", &["table", "input_ids"], &["states"], &[])
            .output("states", Type::F32)
            .metadata("test", &[("scale", &scale.to_string())])
            .build()
    }

    #[test]
    fn it_embeds_keeps_deadlines_and_swaps_its_model_under_load() {
        let folder = Folder::new();
        let path = folder.write("model.onnx", encoder(1.0));
        let service = Service::start(Runtime::new().unwrap(), path).unwrap();
        let server = Server::http("127.0.0.1:0").unwrap();
        let address = server.server_addr().to_ip().unwrap();
        std::thread::spawn(move || service.serve(&server));
        let ask = |line: &str, body: &str| {
            let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
            write!(
                stream,
                "{line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
            .unwrap();
            stream.read_to_string(&mut reply).unwrap();
            let body: Value = reply.split_once("\r\n\r\n").unwrap().1.parse().unwrap();
            (reply[9..12].parse::<u16>().unwrap(), body)
        };

        assert_eq!(ask("POST /embed", "[1, 2]"), (200, json!([1.5, 1.0])));
        let (status, problem) = ask("POST /embed?timeout_ms=0", "[1]");
        assert_eq!((status, &problem["code"]), (504, &json!("timed_out")));
        for bad in ["[]", "[7]", "hello"] {
            assert_eq!(ask("POST /embed", bad).0, 400, "{bad}");
        }

        let is_done = AtomicBool::new(false);
        let statuses = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    assert_eq!(ask("POST /embed", "[1]").0, 200);
                }
            });
            let statuses = [encoder(2.0), encoder(4.0), b"damaged".to_vec()].map(|model| {
                folder.write("model.onnx", model);
                ask("POST /reload", "").0
            });
            is_done.store(true, Relaxed);
            statuses
        });
        assert_eq!(statuses, [200, 200, 500]);
        assert_eq!(ask("POST /embed", "[1, 2]"), (200, json!([6.0, 1.0])));
        let (_, health) = ask("GET /health", "");
        assert_eq!(health["model"]["metadata"]["scale"], "4");
        assert_eq!(health["report"]["backends"][1]["name"], "rten");
    }
}
