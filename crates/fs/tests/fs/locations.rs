use std::path::Path;

use opdock_fs::Location;

#[test]
fn only_a_scheme_and_two_slashes_make_a_uri() {
    for path in [
        "a b/100%20.onnx",
        r"C:\models\x",
        "C:/x",
        "c://x",
        "s3:/x",
        "dir/s3://x",
        "1a://x",
        "://",
        "",
        "file:x",
    ] {
        assert_eq!(
            Location::new(path).as_path(),
            Some(Path::new(path)),
            "{path}"
        );
    }
    let uri = Location::new("Git+SSH://Host/X");
    assert_eq!(
        (uri.scheme(), uri.uri()),
        ("git+ssh", Some("git+ssh://Host/X"))
    );
}

#[cfg(unix)]
#[test]
fn a_file_uri_is_decoded_once() {
    for (uri, path) in [
        ("file:///a%20b/%E6%A8%A1", "/a b/模"),
        ("FILE://localhost/a b/模", "/a b/模"),
        ("file:/100%/%2520?x#y", "/100%/%20?x#y"),
    ] {
        assert_eq!(Location::new(uri).as_path(), Some(Path::new(path)));
    }
}

#[test]
fn printing_hides_users_passwords_and_queries() {
    for (uri, shown) in [
        (
            "https://me:pw@host:8/a@b?X-Amz-Signature=s@t",
            "https://***@host:8/a@b?***",
        ),
        ("https://token@host/x", "https://***@host/x"),
        ("s3://AKIA:se/cr?et@bucket/key", "s3://***@bucket/key"),
        ("http://[::1]/a@b", "http://[::1]/a@b"),
        ("http://host:80?sig=a@b", "http://host:80?***"),
        ("what?.npy", "what?.npy"),
    ] {
        let location = Location::new(uri);
        assert_eq!(location.to_string(), shown);
        assert_eq!(format!("{location:?}"), format!("Location({shown:?})"));
    }
}

#[test]
fn names_are_escaped_in_urls_and_literal_elsewhere() {
    let sibling = |uri: &str| Location::new(uri).parent().unwrap().join("w/a b%?.bin");
    assert_eq!(
        sibling("http://h/m/x.onnx?t=a/b").uri(),
        Some("http://h/m/w/a%20b%25%3F.bin?t=a/b")
    );
    assert_eq!(sibling("s3://b/x.onnx").uri(), Some("s3://b/w/a b%?.bin"));
    assert_eq!(Location::new("s3://bucket/").parent(), None);
}

#[test]
fn a_file_name_never_leads_out_of_a_folder() {
    let name = |uri: &str| Location::new(uri).file_name();
    assert_eq!(name("http://h/a%20b?q=/x").unwrap(), "a b");
    assert_eq!(name("s3://b/a%20b/").unwrap(), "a%20b");
    for uri in [
        "http://h/..%2Fx",
        "http://h/%2e%2e",
        "s3://b/..",
        "s3://b",
        "http://h/?a/b",
    ] {
        assert_eq!(name(uri), None, "{uri}");
    }
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_joined_name_comes_back(base in "(http|s3|file|c):/{0,3}[a/:@?#%é]{0,8}", name in "[a %?#é+]{1,6}") {
        let base = Location::new(base);
        let _ = (base.to_string(), base.parent(), base.file_name());
        let joined = base.join("folder").join(&name);
        proptest::prop_assert_eq!(joined.file_name(), Some(name.into()));
    }
}
