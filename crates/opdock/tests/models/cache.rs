//! What a caller's key stands for in the cache on disk.

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

use opdock::{Cache, CacheUse, Model, ModelSpec, Runtime, View};
use opdock_fixtures::{Folder, saving_backend};

/// As a new process would have it.
fn runtime(folder: &Folder) -> Runtime {
    let cache = Cache::new(folder.path().join("cache"));
    let runtime = Runtime::builder().cache(cache).build().unwrap();
    // SAFETY: it is our own fixture.
    unsafe { runtime.add(saving_backend("1")) }.unwrap();
    runtime
}

/// What the model adds, and whether it came from the cache.
fn outcome(model: Model) -> (f32, bool) {
    let y = model
        .run(&[("x", &View::new(&[0f32], &[1]).unwrap())])
        .unwrap();
    (
        y[0].to_vec().unwrap()[0],
        model.cache_use() == Some(&CacheUse::Hit),
    )
}

#[test]
fn a_key_spares_reading_the_model_but_never_outlasts_a_change_to_its_file() {
    let folder = Folder::new();
    let spec = ModelSpec::file(folder.path().join("m.offset")).key("v1");
    let load = |spec| outcome(runtime(&folder).load_model_with(spec).unwrap());
    let write = |program, millis| {
        let file = File::options()
            .write(true)
            .open(folder.write("m.offset", program));
        file.unwrap()
            .set_modified(UNIX_EPOCH + Duration::from_millis(millis))
            .unwrap();
    };
    write("1", 5_200);
    assert_eq!([load(&spec), load(&spec)], [(1.0, false), (1.0, true)]);
    write("2", 5_400);
    assert_eq!([load(&spec), load(&spec)], [(2.0, false), (2.0, true)]);
    // A container image keeps only the seconds.
    write("2", 5_000);
    assert_eq!(load(&spec), (2.0, true));
    let other = spec.clone().option("a", "b");
    assert_eq!(load(&other), (2.0, false));

    fs::remove_file(folder.path().join("m.offset")).unwrap();
    assert_eq!(load(&spec), (2.0, true));
    let error = runtime(&folder).load_model_with(&spec.clone().key("v2"));
    assert_eq!(
        error.unwrap_err().io_kind(),
        Some(std::io::ErrorKind::NotFound)
    );
}

#[test]
fn a_model_in_memory_and_a_replacement_go_by_their_content() {
    let folder = Folder::new();
    let spec = |program: &'static str| ModelSpec::bytes("offset", program.as_bytes()).key("k");
    let load = |program| outcome(runtime(&folder).load_model_with(&spec(program)).unwrap());
    assert_eq!(
        [load("1"), load("2"), load("1")],
        [(1.0, false), (2.0, false), (1.0, true)]
    );

    let runtime = runtime(&folder);
    let replace = |program| outcome(runtime.replace_model("k", &spec(program)).unwrap());
    assert_eq!([replace("3"), replace("2")], [(3.0, false), (2.0, true)]);
    assert_eq!(
        runtime.load_model_with(&spec("2")).unwrap().cache_use(),
        None
    );
}
