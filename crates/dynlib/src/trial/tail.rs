//! The end of a worker's output.

use std::io::{self, Read};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

/// How many bytes are kept.
const TAIL: usize = 4096;

/// Drains a pipe, so that its writer never blocks, and keeps the end.
pub(super) struct Tail {
    bytes: Arc<Mutex<Vec<u8>>>,
    closed: mpsc::Receiver<()>,
}

impl Tail {
    pub fn follow(mut pipe: io::PipeReader) -> io::Result<Self> {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let (shared, (close, closed)) = (Arc::clone(&bytes), mpsc::channel());
        thread::Builder::new().spawn(move || {
            let mut chunk = vec![0; 64 << 10];
            while let Ok(count @ 1..) = pipe.read(&mut chunk) {
                let mut bytes = shared.lock().unwrap_or_else(PoisonError::into_inner);
                bytes.extend(&chunk[count.saturating_sub(TAIL)..count]);
                let excess = bytes.len().saturating_sub(TAIL);
                bytes.drain(..excess);
            }
            close.send(())
        })?;
        Ok(Self { bytes, closed })
    }

    pub fn finish(self) -> Vec<u8> {
        // A process that could not be killed may hold the pipe open.
        let _ = self.closed.recv_timeout(Duration::from_secs(1));
        self.bytes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}
