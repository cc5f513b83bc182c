//! Copies 1 GB to and from SeaweedFS on loopback, through opdock and with `object_store` alone.
//!
//! ```text
//! eval "$(cargo xtask test-interop s3 --env)"
//! cargo run --release -p opdock-plugin-object-store --example copy_speed [ROUNDS]
//! ```
//!
//! Each copy is a process of its own, and the two ways take turns. Both sync a downloaded file and
//! rename it. Peak memory is read from `/proc`, so it needs Linux. Each round takes 2 GB of disk.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::buffered::BufWriter;
use object_store::{ClientOptions, ObjectStoreExt};
use opdock::Runtime;
use opdock_fixtures::{Folder, Seaweed};
use tokio::io::AsyncWriteExt;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const BLOCK: usize = 1_000_000;
const BLOCKS: usize = 1000;

fn main() -> Result {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match &args[..] {
        [] => compare(3),
        [rounds] => compare(rounds.parse()?),
        [way, direction, ..] => {
            let start = Instant::now();
            if way == "opdock" {
                through_opdock(direction == "up")
            } else {
                directly(direction == "up")
            }?;
            let seconds = start.elapsed().as_secs_f64();
            let status = fs::read_to_string("/proc/self/status")?;
            let peak = status
                .lines()
                .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
            println!("{seconds} {}", peak.ok_or("no VmHWM")?);
            Ok(())
        }
    }
}

fn compare(rounds: usize) -> Result {
    let folder = Folder::new();
    let mut file = File::create(folder.path().join("source"))?;
    let mut state = 1u64;
    for _ in 0..BLOCKS {
        // Noise, which the server cannot compress.
        let mut next = || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (state >> 32) as u32
        };
        file.write_all(
            &(0..BLOCK / 4)
                .flat_map(|_| next().to_le_bytes())
                .collect::<Vec<_>>(),
        )?;
    }
    file.sync_all()?;

    let server = Seaweed::start();
    // Not counted: a new server holds its first upload for about 15 s.
    measure(&server, &folder, "object_store", "up")?;
    for direction in ["up", "down"] {
        let mut results = [
            ("opdock", Vec::new(), 0.0),
            ("object_store", Vec::new(), 0.0),
        ];
        for round in 0..rounds.max(1) {
            for turn in [round % 2, 1 - round % 2] {
                let (way, speeds, peak) = &mut results[turn];
                let (speed, memory) = measure(&server, &folder, way, direction)?;
                speeds.push(speed);
                *peak = memory.max(*peak);
            }
        }
        let medians = results.map(|(way, mut speeds, peak)| {
            speeds.sort_by(f64::total_cmp);
            let median = speeds[speeds.len() / 2];
            println!("{direction:4} {way:12} median {median:4.0} MB/s, peak {peak:3.0} MB, all {speeds:.0?}");
            median
        });
        println!("{direction:4} ratio {:.2}", medians[0] / medians[1]);
    }
    Ok(())
}

/// One copy's speed in MB/s and its peak memory in MB.
fn measure(server: &Seaweed, folder: &Folder, way: &str, direction: &str) -> Result<(f64, f64)> {
    // Or this copy would pay for writing the last one to disk.
    Command::new("sync").status()?;
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args([way, direction])
        .env_clear()
        .envs(server.variables())
        .current_dir(folder.path());
    let output = command.output()?;
    let text = String::from_utf8(output.stdout)?;
    let (seconds, kibibytes) = text
        .trim()
        .split_once(' ')
        .ok_or_else(|| String::from_utf8_lossy(&output.stderr))?;
    if direction == "down" {
        check_and_remove_copy(folder)?;
    }
    Ok((
        (BLOCK * BLOCKS) as f64 / 1e6 / seconds.parse::<f64>()?,
        kibibytes.parse::<f64>()? * 1024.0 / 1e6,
    ))
}

fn check_and_remove_copy(folder: &Folder) -> Result {
    let [source, copy] = ["source", "copy"].map(|name| folder.path().join(name));
    let (mut expected, mut found) = (File::open(source)?, File::open(&copy)?);
    let (mut a, mut b) = (vec![0; BLOCK], vec![0; BLOCK]);
    for _ in 0..BLOCKS {
        expected.read_exact(&mut a)?;
        found.read_exact(&mut b)?;
        assert!(a == b, "the copy differs");
    }
    Ok(fs::remove_file(copy)?)
}

/// What `opdock fs cp` calls.
fn through_opdock(is_upload: bool) -> Result {
    let runtime = Runtime::builder()
        .built_ins(false)
        .environment(true)
        .build()?;
    runtime.link(opdock_plugin_object_store::PLUGIN)?;
    let (from, to) = if is_upload {
        ("source", "s3://models/big")
    } else {
        ("s3://models/big", "copy")
    };
    runtime.filesystems().copy(from, to)?;
    Ok(())
}

/// With the crate's own transport and its default part size and concurrency.
fn directly(is_upload: bool) -> Result {
    #[allow(deprecated, reason = "the plugin uses ring too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = ClientOptions::new()
        .with_allow_http(true)
        .with_timeout_disabled();
    let store = AmazonS3Builder::new()
        .with_endpoint(std::env::var("AWS_ENDPOINT_URL")?)
        .with_access_key_id(std::env::var("AWS_ACCESS_KEY_ID")?)
        .with_secret_access_key(std::env::var("AWS_SECRET_ACCESS_KEY")?)
        .with_bucket_name("models")
        .with_client_options(client)
        .build()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        if is_upload {
            let mut writer = BufWriter::new(Arc::new(store), "big".into());
            let (mut file, mut buffer) = (File::open("source")?, vec![0; 512 << 10]);
            while let count @ 1.. = file.read(&mut buffer)? {
                writer.write_all(&buffer[..count]).await?;
            }
            writer.shutdown().await?;
        } else {
            let mut chunks = store.get(&"big".into()).await?.into_stream();
            let mut file = File::create("draft")?;
            while let Some(chunk) = chunks.try_next().await? {
                file.write_all(&chunk)?;
            }
            file.sync_all()?;
            fs::rename("draft", "copy")?;
        }
        Ok(())
    })
}
