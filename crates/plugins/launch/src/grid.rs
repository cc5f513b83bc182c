//! How many threads a launch has.

/// The blocks of a launch and the threads of each, which OpenCL calls work-groups and work-items.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Grid {
    pub(crate) blocks: [usize; 3],
    pub(crate) threads: [usize; 3],
    pub(crate) shared_bytes: Option<usize>,
    pub(crate) may_shrink: bool,
}

impl Grid {
    /// For a kernel that loops over `count` items in steps of the whole grid, and so is right on any
    /// grid. It has up to 65,536 blocks of up to 256 threads.
    pub fn over(count: usize) -> Self {
        Self::new(count.div_ceil(256).min(1 << 16), 256).or_fewer_threads()
    }

    /// A grid of one dimension.
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self::xyz([blocks, 1, 1], [threads, 1, 1])
    }

    /// A grid of three dimensions.
    pub fn xyz(blocks: [usize; 3], threads: [usize; 3]) -> Self {
        Self {
            blocks,
            threads,
            shared_bytes: None,
            may_shrink: false,
        }
    }

    /// Gives each block this much `extern __shared__` memory. An OpenCL kernel takes it as its last
    /// parameter, which is a `local` pointer, even if this is 0.
    pub fn shared_bytes(mut self, bytes: usize) -> Self {
        self.shared_bytes = Some(bytes);
        self
    }

    /// Halves the threads along x until an OpenCL device can run the kernel with them. Such a device
    /// may allow as few as one.
    pub fn or_fewer_threads(mut self) -> Self {
        self.may_shrink = true;
        self
    }
}
