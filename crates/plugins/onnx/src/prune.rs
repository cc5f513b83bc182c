//! Leaves out the outputs that no run will want. ONNX Runtime would compute them all the same.

use std::collections::{HashMap, HashSet};

use crate::schema::{Kind, graph, tensor, value_info};
use crate::{Message, Node};

/// Keeps the `wanted` outputs, and the nodes and weights that they need. If one is unknown it keeps
/// all, so that the host's error can list them.
pub(crate) fn keep_outputs(main: &mut Message<'_>, wanted: &[&str]) {
    let name = |value: &Message<'_>| value.text(value_info::NAME).to_owned();
    let declared: HashSet<_> = main.children(graph::OUTPUT).map(name).collect();
    // The keys of a map are named after it.
    let whole = |name: &&str| {
        declared
            .get(*name)
            .or_else(|| declared.get(name.strip_suffix(".keys")?))
    };
    let kept: Option<HashSet<_>> = wanted.iter().map(whole).collect();
    let Some(kept) = kept.filter(|kept| !kept.is_empty()) else {
        return;
    };

    // Not every exporter writes its nodes in order.
    let nodes = main.children(graph::NODE).map(Node);
    let makers: HashMap<_, _> = nodes
        .flat_map(|node| node.outputs().map(move |it| (it, node)))
        .collect();
    let (mut needed, mut open) = (
        HashSet::new(),
        Vec::from_iter(kept.iter().map(|it| it.as_str())),
    );
    while let Some(value) = open.pop() {
        if !value.is_empty()
            && needed.insert(value.to_owned())
            && let Some(maker) = makers.get(value)
        {
            // A subgraph may read any value of the graph around it.
            open.extend(
                maker
                    .0
                    .all(Kind::Node)
                    .into_iter()
                    .flat_map(|it| Node(it).inputs()),
            );
            let inner = maker.0.all(Kind::Graph).into_iter();
            open.extend(
                inner
                    .flat_map(|it| it.children(graph::OUTPUT))
                    .map(|it| it.text(value_info::NAME)),
            );
        }
    }

    // An input's weight stays, or the input would become one that a run must supply.
    let inputs: HashSet<_> = main.children(graph::INPUT).map(name).collect();
    let mut retain = |number, is_kept: &dyn Fn(&Message<'_>) -> bool| {
        for child in main.take_children(number).into_iter().filter(is_kept) {
            main.push(number, child);
        }
    };
    retain(graph::OUTPUT, &|output| kept.contains(&name(output)));
    retain(graph::NODE, &|node| {
        Node(node).outputs().any(|it| needed.contains(it))
    });
    retain(graph::INITIALIZER, &|stored| {
        [&needed, &inputs]
            .iter()
            .any(|names| names.contains(stored.text(tensor::NAME)))
    });
}
