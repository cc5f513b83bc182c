//! Runs a loop with the widest vectors that it is compiled for and that this CPU has.
//!
//! The loops are plain Rust, which the compiler vectorises once for each level. None is reordered or
//! fused, so every level gives the same bits.
#![allow(unsafe_code, reason = "calls code that needs a CPU feature")]

/// Instructions that this CPU has.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Level(Instructions);

#[derive(Debug, Clone, Copy)]
enum Instructions {
    /// What the target always has, such as SSE2 or NEON.
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl Level {
    #[cfg(test)]
    pub(crate) fn all() -> [Self; 2] {
        [Self(Instructions::Baseline), Self::best()]
    }

    #[inline]
    pub(crate) fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            return Self(Instructions::Avx2);
        }
        Self(Instructions::Baseline)
    }

    /// Runs `work`. Only what is inlined into it gains, so it and its callees are `inline(always)`.
    #[inline(always)]
    pub(crate) fn run(self, work: impl FnOnce()) {
        match self.0 {
            Instructions::Baseline => work(),
            // SAFETY: only `best` makes this level, after it has detected AVX2.
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => unsafe { with_avx2(work) },
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn with_avx2(work: impl FnOnce()) {
    work();
}
