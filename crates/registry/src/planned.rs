//! What a call would return, for a caller that learns its op's signature only at run time.

use opdock_tensor::DType;

use crate::error::Refusal;
use crate::frame::Room;
use crate::outputs::{self, Outputs};
use crate::plan::{Sizes, param};
use crate::stages::is_returned;
use crate::{Call, Error};

/// One of the tensors that [`Call::run`] would return.
#[doc(hidden)]
#[derive(Debug)]
pub struct Planned {
    /// The name of its output.
    pub output: String,
    /// Its position, if the output is a list.
    pub item: Option<usize>,
    /// It is `None` if the kernel gives it. A list whose length it gives too has one entry.
    pub dtype: Option<DType>,
    /// It is `None` if the kernel gives a part of it.
    pub shape: Option<Vec<usize>>,
}

impl Call<'_> {
    /// Checks the arguments, and describes what [`Self::run`] would return. No kernel's code runs.
    #[doc(hidden)]
    pub fn planned(&mut self) -> Result<Vec<Planned>, Error> {
        let mut room = Room::new();
        let frame = self
            .place_and_check(&mut room, false)
            .map_err(|error| *error)?;
        let signature = frame.info.signature();
        let refused = |refusal: Refusal| refusal.of(signature);
        let mut all = Outputs::new();
        outputs::gather(&frame, &mut all).map_err(refused)?;
        let mut planned = Vec::new();
        for output in all.iter().filter(|output| is_returned(&frame, output)) {
            let mut sizes = Sizes::new();
            let shape = output.shape(&frame, &mut sizes).map_err(refused)?;
            planned.push(Planned {
                output: param(signature, output.place).name().to_owned(),
                item: output.item,
                dtype: output.dtype,
                shape: shape.map(<[usize]>::to_vec),
            });
        }
        Ok(planned)
    }
}
