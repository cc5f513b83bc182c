//! Whether two tensors share memory.

use crate::{TensorRef, class};

impl TensorRef {
    /// Whether the two tensors may share a byte.
    ///
    /// It is exact for contiguous tensors. It also tells apart slices of one array that interleave,
    /// such as two ranges of columns. Other tensors with gaps overlap if the ranges from their
    /// lowest to their highest byte meet.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        if (self.class() | other.class()) & (class::STRIDED | class::OFF_CPU) != 0 {
            return self.overlaps_in_general(other);
        }
        let [start, other_start] = [self, other].map(|tensor| tensor.as_dlpack().data.addr());
        start.max(other_start) < (start + self.byte_len()).min(other_start + other.byte_len())
    }

    fn overlaps_in_general(&self, other: &Self) -> bool {
        if self.is_empty() || other.is_empty() || self.device() != other.device() {
            return false;
        }
        let has_addresses = self.device().kind().has_addresses();
        if !has_addresses && self.as_dlpack().data != other.as_dlpack().data {
            return false;
        }
        let ((start, end), (other_start, other_end)) = (self.span(), other.span());
        // Modulo the distance between rows, each range of columns is one run of bytes.
        let interleave = |period: i128| {
            let ((start, end), (other_start, other_end)) = (self.run(period), other.run(period));
            let distance = (other_start - start).rem_euclid(period);
            end - start <= distance && distance + (other_end - other_start) <= period
        };
        let mut periods = self
            .steps()
            .chain(other.steps())
            .map(|(_, step)| step.abs());
        start < other_end
            && other_start < end
            && !periods.any(|period| period != 0 && interleave(period))
    }

    /// The address of its lowest byte, and the one after its highest.
    #[doc(hidden)]
    pub fn span(&self) -> (i128, i128) {
        self.run(i128::MAX)
    }

    /// [`Self::span`] without the axes whose step is a multiple of `period`.
    fn run(&self, period: i128) -> (i128, i128) {
        let dl = self.as_dlpack();
        let first = dl.data.addr() as i128 + i128::from(dl.byte_offset);
        if self.is_contiguous() {
            return (first, first + self.byte_len() as i128);
        }
        let steps = self.steps().filter(|(_, step)| step % period != 0);
        let reaches = steps.map(|(size, step)| (size - 1) * step);
        let one_element = (first, first + self.dtype().size() as i128);
        reaches.fold(one_element, |(start, end), reach| {
            (start + reach.min(0), end + reach.max(0))
        })
    }

    /// The size and the step in bytes of each axis. A contiguous tensor has none.
    fn steps(&self) -> impl Iterator<Item = (i128, i128)> {
        let element = self.dtype().size() as i128;
        let axes = self.shape().iter().zip(self.strides().unwrap_or_default());
        axes.map(move |(&size, &stride)| (size as i128, i128::from(stride) * element))
    }
}
