use std::fs;
use std::io::{BufRead, ErrorKind, Read, Seek, SeekFrom};

use opdock_fs::FileSystems;
use opdock_fs::conformance::Suite;

#[test]
fn local_files_pass_the_conformance_suite_and_it_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let report = Suite::new(&FileSystems::new(), folder.path()).run();
    println!("{report}");
    assert!(report.is_complete());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_dropped_writer_leaves_no_draft() {
    let folder = tempfile::tempdir().unwrap();
    FileSystems::new()
        .create(folder.path().join("x"))
        .unwrap()
        .append(&[0; 100_000])
        .unwrap();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_file_that_is_changed_in_place_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x");
    fs::write(&path, "old text").unwrap();
    let mut reader = FileSystems::new().open(&path).unwrap();
    fs::write(&path, "a newer text").unwrap();
    assert_eq!(
        reader.read_range(0..3).unwrap_err().kind(),
        ErrorKind::StaleNetworkFileHandle
    );
}

#[test]
fn a_reader_seeks_as_a_file_does() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x");
    fs::write(&path, "one\ntwo\n").unwrap();
    let mut reader = FileSystems::new().open(&path).unwrap();
    assert_eq!(
        reader.seek(SeekFrom::End(-9)).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    reader.seek(SeekFrom::Start(u64::MAX)).unwrap();
    assert_eq!(reader.read(&mut [0; 4]).unwrap(), 0);
    assert_eq!(reader.read_at(u64::MAX, &mut [0; 4]).unwrap(), 0);
    reader.rewind().unwrap();
    assert_eq!(
        reader.lines().map(Result::unwrap).collect::<Vec<_>>(),
        ["one", "two"]
    );
}

#[test]
fn copying_a_file_onto_itself_keeps_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x");
    fs::write(&path, "text").unwrap();
    let mut steps = Vec::new();
    FileSystems::new()
        .copy_with_progress(&path, &path, |done, all| steps.push((done, all)))
        .unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"text");
    assert_eq!(steps, [(0, 4), (4, 4)]);
}

#[cfg(unix)]
mod unix {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_replaced_file_keeps_its_links_and_permissions() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        symlink("file", &link).unwrap();
        FileSystems::new().write(&link, "new").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&file).unwrap(), b"new");
        assert_eq!(
            fs::metadata(&file).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn an_access_list_does_not_become_a_right_of_the_whole_group() {
        let folder = tempfile::tempdir().unwrap();
        let (file, copy) = (folder.path().join("file"), folder.path().join("copy"));
        fs::write(&file, "old").unwrap();
        // The owner and user 4242 may read and write, within a mask. The group and others may not.
        let any = u32::MAX;
        let entries = [
            (1, 6, any),
            (2, 6, 4242),
            (4, 0, any),
            (16, 6, any),
            (32, 0, any),
        ];
        let words = entries
            .into_iter()
            .flat_map(|(tag, rights, id)| [tag | rights << 16, id]);
        let list: Vec<_> = [2]
            .into_iter()
            .chain(words)
            .flat_map(u32::to_le_bytes)
            .collect();
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(&file, "system.posix_acl_access", &list, flags).unwrap();
        let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(&file), 0o660);

        FileSystems::new().copy(&file, &copy).unwrap();
        FileSystems::new().write(&file, "new").unwrap();
        assert_eq!([mode(&copy), mode(&file)], [0o600; 2]);
    }

    #[test]
    fn a_link_to_nothing_is_written_through() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        symlink("sub/file", &link).unwrap();
        FileSystems::new().write(&link, "new").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(folder.path().join("sub/file")).unwrap(), b"new");
    }

    #[test]
    fn what_is_not_a_file_is_neither_read_nor_replaced() {
        let (folder, files) = (tempfile::tempdir().unwrap(), FileSystems::new());
        let socket = folder.path().join("s");
        let _listener = UnixListener::bind(&socket).unwrap();
        assert_eq!(
            files.open(&socket).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
        assert_eq!(
            files.write(&socket, "x").unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
        assert!(fs::metadata(&socket).unwrap().file_type().is_socket());
        for name in ["", "new/", "new/."] {
            assert_eq!(
                files
                    .write(folder.path().join(name), "x")
                    .unwrap_err()
                    .kind(),
                ErrorKind::IsADirectory
            );
        }
    }

    #[test]
    fn a_file_uri_with_a_host_says_how_to_write_it() {
        let error = FileSystems::new().read("file://models/x.onnx").unwrap_err();
        assert!(error.to_string().contains("three slashes"), "{error}");
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn paths_need_not_be_utf8_but_uris_must() {
        let (folder, files) = (tempfile::tempdir().unwrap(), FileSystems::new());
        let name = OsStr::from_bytes(b"\xff");
        files.write(folder.path().join(name), "x").unwrap();
        assert_eq!(
            files
                .list(folder.path())
                .unwrap()
                .next()
                .unwrap()
                .unwrap()
                .name(),
            name
        );
        assert_eq!(
            files
                .read(format!("file://{}/%FF", folder.path().display()))
                .unwrap(),
            b"x"
        );
        assert_eq!(
            files
                .read(OsStr::from_bytes(b"s3://b/\xff"))
                .unwrap_err()
                .kind(),
            ErrorKind::InvalidInput
        );
    }
}
