use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use opdock_plugin::backend::{Dim, Program, Requirements, TensorInfo};
use opdock_plugin::{DType, Error, Result, Status};

use crate::schema::{
    Kind, entry, function, graph, model, node, opset, sparse_tensor, tensor as field, value_info,
};
use crate::wire::{self, Fault};
use crate::{Message, Node, corrupt, describe, tensor, weights};

/// A parsed model, which has exactly one main graph.
#[derive(Debug)]
pub struct Model<'a>(Message<'a>);

impl<'a> Model<'a> {
    /// Parses a model, and copies none of its data.
    ///
    /// # Errors
    ///
    /// The bytes are truncated, corrupt or something else.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let root = wire::decode(Kind::Model, bytes)
            .map_err(|fault| explain(&fault, bytes, bytes.len() as u64))?;
        // A file that was cut between two fields still parses.
        let missing = |what| {
            let damage = format!("truncated or corrupt: it has no {what}");
            Err(diagnose(bytes, &damage, AGAIN))
        };
        match root.children(model::GRAPH).count() {
            0 => return missing("graph"),
            1 => {}
            _ => return Err(corrupt("it has more than one main graph")),
        }
        if root.child(model::OPSET_IMPORT).is_none() {
            return missing("opset version");
        }
        for (kind, numbers) in [
            (
                Kind::Node,
                &[node::INPUT, node::OUTPUT, node::OP_TYPE, node::DOMAIN][..],
            ),
            (Kind::ValueInfo, &[value_info::NAME]),
            (Kind::Tensor, &[field::NAME]),
            (Kind::Entry, &[entry::KEY, entry::VALUE]),
        ] {
            let messages = root.all(kind).into_iter();
            let mut names = messages.flat_map(|message| {
                numbers
                    .iter()
                    .flat_map(|&number| message.byte_strings(number))
            });
            if let Some(name) =
                names.find(|name| str::from_utf8(name).is_err() || name.contains(&0))
            {
                let name = name[..name.len().min(80)].escape_ascii();
                return Err(corrupt(format_args!("the name \"{name}\" is not text")));
            }
        }
        Ok(Self(root))
    }

    /// Refuses a file of `size` bytes if its `start` shows that it will not parse.
    ///
    /// # Errors
    ///
    /// As for [`parse`](Self::parse), or it is beyond protobuf's limit.
    pub fn check_start(start: &[u8], size: u64) -> Result<()> {
        match wire::decode(Kind::Model, start) {
            Err(fault) if !matches!(fault, Fault::Truncated { needed } if needed <= size) => {
                Err(explain(&fault, start, size))
            }
            _ if i32::try_from(size).is_err() => Err(diagnose(
                start,
                &format!("too large: it has {size} bytes, and protobuf's limit is 2 GiB"),
                "export it with its weights as external data",
            )),
            _ => Ok(()),
        }
    }

    /// Parses a program's model, and puts the caller's weights and the external data into it. Large
    /// weights in files that the program has by path stay there, and refer to them by that path.
    ///
    /// # Errors
    ///
    /// As for [`parse`](Self::parse); or a weight or file does not match the model.
    pub fn load(program: &'a Program<'_>) -> Result<Self> {
        let mut this = Self::as_asked(program)?;
        // Older engines open a file only for the main graph's weights.
        let own = this.graph_mut().take_children(graph::INITIALIZER);
        (this.0).edit(Kind::Tensor, &mut |stored| {
            weights::resolve(stored, program, false)
        })?;
        for mut stored in own {
            weights::resolve(&mut stored, program, true)?;
            this.graph_mut().push(graph::INITIALIZER, stored);
        }
        Ok(this)
    }

    /// The program's model with its caller's weights, and only the outputs that the caller wants.
    fn as_asked(program: &'a Program<'_>) -> Result<Self> {
        let mut this = Self::parse(program.bytes())?;
        weights::bind(this.graph_mut(), program)?;
        crate::prune::keep_outputs(this.graph_mut(), program.outputs());
        Ok(this)
    }

    /// The files that a program needs, apart from those that its caller's weights make needless,
    /// and its [`foreign_ops`](Self::foreign_ops).
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load).
    pub fn requirements(program: &'a Program<'_>) -> Result<Requirements> {
        let this = Self::as_asked(program)?;
        let files: BTreeSet<_> = this
            .0
            .all(Kind::Tensor)
            .into_iter()
            .filter_map(weights::location)
            .collect();
        let mut requirements = Requirements::default();
        requirements
            .files
            .extend(files.into_iter().map(str::to_owned));
        requirements.ops.extend(this.foreign_ops());
        Ok(requirements)
    }

    /// The ops, as `domain::type`, that are not ONNX's, Microsoft's or the model's own functions.
    pub fn foreign_ops(&self) -> BTreeSet<String> {
        let functions = self.0.children(model::FUNCTIONS);
        let own: HashSet<_> = functions
            .map(|own| (own.text(function::DOMAIN), own.text(function::NAME)))
            .collect();
        let is_foreign = |node: &Node<'_, '_>| {
            let domain = node.domain();
            let is_reserved = domain.is_empty()
                || domain.starts_with("ai.onnx.")
                || domain.starts_with("com.microsoft");
            // Exporters put tokenizers and other custom ops in these two, and no engine has them.
            let is_custom = matches!(domain, "ai.onnx.contrib" | "com.microsoft.extensions");
            (is_custom || !is_reserved) && !own.contains(&(domain, node.op_type()))
        };
        self.nodes().filter(is_foreign).map(Node::op).collect()
    }

    /// The whole model.
    pub fn root(&self) -> &Message<'a> {
        &self.0
    }

    /// The whole model, for edits that leave it its main graph.
    pub fn root_mut(&mut self) -> &mut Message<'a> {
        &mut self.0
    }

    /// The main graph.
    pub fn graph(&self) -> &Message<'a> {
        self.0.child(model::GRAPH).expect("`parse` found a graph")
    }

    /// The main graph, for editing.
    pub fn graph_mut(&mut self) -> &mut Message<'a> {
        self.0
            .children_mut(model::GRAPH)
            .next()
            .expect("`parse` found a graph")
    }

    /// Every node, including those of subgraphs and functions.
    pub fn nodes(&self) -> impl Iterator<Item = Node<'_, 'a>> {
        self.0.all(Kind::Node).into_iter().map(Node)
    }

    /// The version of ONNX's standard ops that the model uses.
    pub fn opset(&self) -> Option<i64> {
        let mut imports = self.0.children(model::OPSET_IMPORT);
        imports
            .find(|import| matches!(import.text(opset::DOMAIN), "" | "ai.onnx"))?
            .int(opset::VERSION)
    }

    /// What a run must supply. An input that has an initializer is a weight.
    ///
    /// # Errors
    ///
    /// One has no type, or one that opdock cannot pass.
    pub fn inputs(&self) -> Result<Vec<TensorInfo>> {
        let main = self.graph();
        let sparse = main
            .children(graph::SPARSE_INITIALIZER)
            .filter_map(|sparse| sparse.child(sparse_tensor::VALUES));
        let weights: HashSet<_> = main
            .children(graph::INITIALIZER)
            .chain(sparse)
            .map(|stored| stored.text(field::NAME))
            .collect();
        let inputs = main
            .children(graph::INPUT)
            .filter(|input| !weights.contains(input.text(value_info::NAME)));
        let mut seen = HashSet::new();
        inputs
            .map(|input| match input.text(value_info::NAME) {
                name if !seen.insert(name) => {
                    Err(corrupt(format_args!("it has two inputs named {name:?}")))
                }
                name => describe(input, "input")?
                    .ok_or_else(|| corrupt(format_args!("its input {name:?} has no type"))),
            })
            .collect()
    }

    /// The main graph's initializers, except those of types that opdock does not have.
    pub fn weights(&self) -> Vec<TensorInfo> {
        let describe = |stored: &Message<'_>| {
            let info = TensorInfo::new(stored.text(field::NAME), tensor::dtype_of(stored)?);
            Some(info.with_shape(tensor::shape(stored).ok()?.0.into_iter().map(Dim::Fixed)))
        };
        self.graph()
            .children(graph::INITIALIZER)
            .filter_map(describe)
            .collect()
    }

    /// The names that stand for a weight wherever a node reads them: those of the main graph's
    /// initializers, unless a subgraph or a function has another value of that name.
    pub fn weight_names(&self) -> HashSet<String> {
        let main = self.graph();
        let stored = main.children(graph::INITIALIZER);
        let mut names: HashSet<_> = stored
            .map(|stored| stored.text(field::NAME).to_owned())
            .collect();
        let subgraphs = self
            .0
            .all(Kind::Graph)
            .into_iter()
            .filter(|&each| !std::ptr::eq(each, main));
        let arguments = subgraphs
            .flat_map(|each| each.children(graph::INPUT))
            .map(|input| input.text(value_info::NAME));
        let parameters = self
            .0
            .children(model::FUNCTIONS)
            .flat_map(|own| own.texts(function::INPUT));
        for name in arguments
            .chain(parameters)
            .chain(self.nodes().flat_map(Node::outputs))
        {
            names.remove(name);
        }
        names
    }

    /// The model's own keys and values, and its producer, version and description under `onnx.`.
    pub fn metadata(&self) -> Vec<(String, String)> {
        let text = |message: &Message<'_>, number| {
            let bytes = message.byte_strings(number).next_back();
            String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
        };
        let own = self.0.byte_strings(model::METADATA_PROPS);
        let own = own.filter_map(|pair| wire::decode(Kind::Entry, pair).ok());
        metadata(
            text(&self.0, model::PRODUCER_NAME),
            self.0.int(model::MODEL_VERSION),
            text(&self.0, model::DOC_STRING),
            own.map(|pair| (text(&pair, entry::KEY), text(&pair, entry::VALUE))),
        )
    }

    /// Whether [`load`](Self::load) has left weights in their files.
    fn refers_to_files(&self) -> bool {
        let mut tensors = self.0.all(Kind::Tensor).into_iter();
        tensors.any(|stored| weights::location(stored).is_some())
    }

    /// Makes the paths of those files relative to the deepest folder that has them all, and returns
    /// that folder.
    pub fn factor_out_folder(&mut self) -> Result<Option<PathBuf>> {
        weights::factor_out_folder(&mut self.0)
    }

    /// The model as protobuf, and the made-up files that its large weights now refer to. That saves
    /// a copy of them, and keeps the protobuf under its limit of 2 GiB.
    pub fn into_parts(mut self) -> (Vec<u8>, Vec<(String, &'a [u8])>) {
        // ONNX Runtime takes a model's files either all from memory or all from disk.
        let files = match self.refers_to_files() {
            true => Vec::new(),
            false => weights::detach(self.graph_mut()),
        };
        (self.0.encode(), files)
    }
}

/// A model's metadata, in the form that both backends give. The model's `own` keys come last, and win.
pub fn metadata(
    producer: String,
    version: Option<i64>,
    description: String,
    own: impl Iterator<Item = (String, String)>,
) -> Vec<(String, String)> {
    let version = version.filter(|&version| version != 0);
    let version = version.map(|it| it.to_string()).unwrap_or_default();
    let standard = [
        ("producer", producer),
        ("version", version),
        ("description", description),
    ];
    let standard = standard.into_iter().filter(|(_, value)| !value.is_empty());
    let standard = standard.map(|(key, value)| (format!("onnx.{key}"), value));
    standard.chain(own).collect()
}

/// A valid model with no nodes, whose output is its input.
pub fn smallest_model() -> Vec<u8> {
    let element =
        Message::new(Kind::TensorType).with(value_info::ELEM_TYPE, tensor::code(DType::F32));
    let value = Message::new(Kind::ValueInfo)
        .with(value_info::NAME, "x")
        .with(
            value_info::TYPE,
            Message::new(Kind::Type).with(value_info::TENSOR_TYPE, element),
        );
    let main = Message::new(Kind::Graph)
        .with(graph::NAME, "empty")
        .with(graph::INPUT, value.clone());
    Message::new(Kind::Model)
        .with(model::IR_VERSION, 8)
        .with(
            model::OPSET_IMPORT,
            Message::new(Kind::Opset).with(opset::VERSION, 17),
        )
        .with(model::GRAPH, main.with(graph::OUTPUT, value))
        .encode()
}

const AGAIN: &str = "copy or download it again";

/// The error for a fault in the `start` of a file of `size` bytes.
fn explain(fault: &Fault, start: &[u8], size: u64) -> Error {
    let damage = match fault {
        Fault::Truncated { needed } => {
            format!("truncated: it has {size} bytes, but needs at least {needed}")
        }
        Fault::Malformed { offset, what } => format!("corrupt: at byte {offset}, {what}"),
    };
    diagnose(start, &damage, AGAIN)
}

/// The error for bytes that do not parse: what they are instead, or else the `damage`.
fn diagnose(bytes: &[u8], damage: &str, help: &str) -> Error {
    let text = bytes.trim_ascii_start();
    let other = match bytes {
        // Every exporter starts with the IR version.
        [0x08, ..] if bytes.get(4..9) != Some(b"\0\0\0\0{") => {
            return Error::new(
                Status::INVALID_DATA,
                format_args!("it is {damage}\nhelp: {help}"),
            );
        }
        [0, 0, 0, 0, 0, 0, 0, 0, ..] => "an unfinished download, as it starts with zeros",
        [b'P', b'K', 3, 4, ..] => "a zip archive, such as a PyTorch checkpoint",
        [0x1f, 0x8b, ..] => "a gzip archive",
        [b'G', b'G', b'U', b'F', ..] => "a GGUF file",
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => "a NumPy array",
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => "a model in ONNX Runtime's own format",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "a safetensors file, which has weights and no graph",
        _ if text.starts_with(b"<") => "a web page, perhaps from a failed download",
        _ if text.starts_with(b"{") => "JSON",
        _ => {
            let start = bytes[..bytes.len().min(16)].escape_ascii();
            let message =
                format!("it is corrupt, or not an ONNX model: it starts with \"{start}\"");
            return Error::new(Status::INVALID_DATA, message);
        }
    };
    Error::new(
        Status::INVALID_DATA,
        format_args!("it is not an ONNX model: it looks like {other}"),
    )
}
