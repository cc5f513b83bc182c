//! A graph as two files: the plugin's own form of the executable, and a line for each input, output
//! and op, such as `input f32 row-major 4 8` or `op demo::scale_rows`.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use opdock_graph::{Failure, FailureKind};

use crate::signature::{Layout, Port, Signature};

const EXECUTABLE: &str = "executable";
const INTERFACE: &str = "interface.txt";

const LAYOUTS: [(Layout, &str); 3] = [
    (Layout::RowMajor, "row-major"),
    (Layout::Other, "other"),
    (Layout::Unknown, "unknown"),
];

pub(crate) struct Saved {
    pub(crate) executable: Vec<u8>,
    pub(crate) signature: Signature,
    pub(crate) ops: Vec<String>,
}

fn failed(cause: impl ToString) -> Failure {
    Failure::new(FailureKind::Other, cause.to_string())
}

impl Saved {
    pub(crate) fn write(&self, folder: &Path) -> Result<(), Failure> {
        let (mut text, signature) = (String::new(), &self.signature);
        for (role, ports) in [("input", &signature.inputs), ("output", &signature.outputs)] {
            for port in ports {
                let layout = LAYOUTS.iter().find(|it| it.0 == port.layout);
                let _ = write!(
                    text,
                    "{role} {} {}",
                    port.dtype,
                    layout.map_or("", |it| it.1)
                );
                text.extend(port.shape.iter().map(|size| format!(" {size}")));
                text.push('\n');
            }
        }
        text.extend(self.ops.iter().map(|op| format!("op {op}\n")));
        fs::write(folder.join(INTERFACE), text)
            .and_then(|()| fs::write(folder.join(EXECUTABLE), &self.executable))
            .map_err(failed)
    }

    pub(crate) fn read(folder: &Path) -> Result<Self, Failure> {
        let text = fs::read_to_string(folder.join(INTERFACE)).map_err(failed)?;
        let rests = |role| text.lines().filter_map(move |it| it.strip_prefix(role));
        let port = |line: &str| {
            let mut words = line.split(' ');
            let (dtype, layout) = (words.next()?.parse().ok(), words.next()?);
            let layout = LAYOUTS.iter().find(|it| it.1 == layout)?.0;
            Port::new(dtype, words.map(|size| size.parse().ok()).collect(), layout).ok()
        };
        let ports = |role| {
            let all: Option<_> = rests(role).map(port).collect();
            all.ok_or_else(|| failed("its interface is malformed"))
        };
        Ok(Self {
            signature: Signature {
                inputs: ports("input ")?,
                outputs: ports("output ")?,
            },
            ops: rests("op ").map(str::to_owned).collect(),
            executable: fs::read(folder.join(EXECUTABLE)).map_err(failed)?,
        })
    }
}
