//! What the child of a `fork` may do with its parent's graphs.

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
