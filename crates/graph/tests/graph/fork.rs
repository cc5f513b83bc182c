//! What the child of a `fork` may do with its parent's graphs.

use std::sync::Arc;

use opdock_graph::{Error, GraphMap};

use crate::recorder::{Recorder, inputs, program};

#[test]
fn a_child_builds_its_own_graphs_and_neither_runs_nor_releases_its_parents() {
    let (recorder, graphs) = (Recorder::new(), <GraphMap>::new());
    let backend = recorder.register("r");
    let inherited = backend.compile(&program(), recorder.target()).unwrap();
    graphs
        .get_or_build("m", || backend.compile(&program(), recorder.target()))
        .unwrap();

    let in_child = || {
        let (x, offset) = inputs();
        assert_eq!(
            inherited
                .run(&[("x", &x), ("offset", &offset)])
                .unwrap_err(),
            Error::Forked
        );
        assert!(graphs.get("m").is_none());
        let own = graphs
            .get_or_build("m", || backend.compile(&program(), recorder.target()))
            .unwrap();
        own.run(&[("x", &x), ("offset", &offset)]).unwrap();
        drop((inherited, own, graphs));
        let releases = recorder
            .events()
            .iter()
            .filter(|step| step.starts_with("release"))
            .count();
        assert_eq!(releases, 3);
    };
    opdock_fixtures::in_fork(in_child).unwrap();
}

#[test]
#[allow(
    unsafe_code,
    reason = "the child must return from the builder, which no helper allows"
)]
fn a_child_that_a_builder_forks_drops_none_of_its_parents_entries() {
    let (map, value) = (GraphMap::<u8, Arc<()>, ()>::bounded(1), Arc::new(()));
    map.get_or_build(&1, || Ok(value.clone())).unwrap();
    let (mut child, mut status) = (-1, -1);
    // SAFETY: the child only finishes this build, and then ends without running anything else.
    unsafe {
        let built = map.get_or_build(&2, || {
            child = libc::fork();
            Ok(Arc::default())
        });
        if child == 0 {
            libc::_exit((built.is_err() || Arc::strong_count(&value) != 2).into());
        }
        libc::waitpid(child, &raw mut status, 0);
    }
    assert_eq!(
        (status, map.contains_key(&1), map.contains_key(&2)),
        (0, false, true)
    );
}
