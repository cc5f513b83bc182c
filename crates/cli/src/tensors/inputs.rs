//! Turning `-i` arguments into the tensors that an op or a model declares.

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use opdock::fs::{FileSystems, Location};
use opdock::schema::nearest;
use opdock::tensor::{DType, Tensor};

use super::file;
use super::literal::Literal;
use crate::options::Assignment;
use crate::terminal::escape;
use crate::wording::{did_you_mean, quoted_list};

/// Where a literal may have several types, it takes the first of these that holds its values.
const PREFERENCE: [DType; 13] = {
    use DType::*;
    [
        I64, I32, I16, I8, U64, U32, U16, U8, F32, F64, F16, Bf16, Bool,
    ]
};

#[derive(clap::Args)]
pub struct InputOptions {
    /// An input: a .npy file, FILE.safetensors[:TENSOR], or a literal such as [[1,2],[3,4]]; a file may be a URI
    #[arg(
        short = 'i',
        long = "input",
        value_name = "NAME=FILE",
        value_parser = OsStringValueParser::new().try_map(Assignment::parse)
    )]
    inputs: Vec<Assignment>,
}

/// An input of an op or a model.
pub struct Declared<'a> {
    pub name: &'a str,
    pub is_required: bool,
    /// The element types that it may have.
    pub dtypes: Vec<DType>,
    /// Inputs with the same type variable have the same type.
    pub type_var: Option<usize>,
}

enum Given<'a> {
    File(Tensor),
    Literal(Literal<'a>),
}

impl Given<'_> {
    fn dtype(&self) -> Option<DType> {
        match self {
            Self::File(tensor) => Some(tensor.dtype()),
            Self::Literal(literal) => literal.dtype,
        }
    }
}

impl InputOptions {
    /// Refuses what is wrong whatever the op or the model, before anything is loaded.
    pub fn check(&self) -> Result<()> {
        Assignment::check_unique(&self.inputs, "input")
    }

    /// One entry for each of `declared`: `None` for an optional input that was left out.
    /// `owner` names the op or the model in messages.
    pub fn read(
        &self,
        files: &FileSystems,
        owner: &str,
        declared: &[Declared<'_>],
    ) -> Result<Vec<Option<Tensor>>> {
        self.check_names(owner, declared)?;
        let about = |input: &Declared<'_>| format!("input `{}`", escape(input.name));
        let given = declared
            .iter()
            .map(|input| self.get(files, input).with_context(|| about(input)))
            .collect::<Result<Vec<_>>>()?;
        let dtypes: Vec<_> = (0..declared.len())
            .map(|index| literal_type(index, declared, &given))
            .collect();
        (given.into_iter().zip(dtypes).zip(declared))
            .map(|((given, dtype), input)| match given {
                None => Ok(None),
                Some(Given::File(tensor)) => Ok(Some(tensor)),
                Some(Given::Literal(literal)) => literal
                    .to_tensor(dtype)
                    .map(Some)
                    .with_context(|| about(input)),
            })
            .collect()
    }

    pub fn find(&self, name: &str) -> Option<&Assignment> {
        self.inputs.iter().find(|input| input.name == name)
    }

    fn check_names(&self, owner: &str, declared: &[Declared<'_>]) -> Result<()> {
        let names = declared.iter().map(|input| input.name);
        for Assignment { name, .. } in &self.inputs {
            ensure!(
                names.clone().any(|known| known == name),
                "{owner} has no input `{name}`{}\n  its inputs: {}",
                did_you_mean(&nearest(name, names.clone())),
                quoted_list(names)
            );
        }
        let missing: Vec<_> = declared
            .iter()
            .filter(|input| input.is_required && self.find(input.name).is_none())
            .map(|input| input.name)
            .collect();
        if let Some(first) = missing.first() {
            bail!(
                "{owner} is missing the input{} {}\nhelp: pass -i {}=FILE",
                if missing.len() == 1 { "" } else { "s" },
                quoted_list(missing.iter().copied()),
                escape(first)
            );
        }
        Ok(())
    }

    fn get(&self, files: &FileSystems, input: &Declared<'_>) -> Result<Option<Given<'_>>> {
        let Some(Assignment { value, .. }) = self.find(input.name) else {
            return Ok(None);
        };
        ensure!(!value.is_empty(), "there is no file or literal after `=`");
        let given = match value.to_str().map(Literal::parse).transpose()?.flatten() {
            Some(literal) => Given::Literal(literal),
            None => Given::File(file::read(files, value, input.name).map_err(|error| {
                let is_numbers = |text: &&str| {
                    text.split(',')
                        .all(|word| word.trim().parse::<f64>().is_ok())
                };
                match value.to_str().filter(is_numbers) {
                    Some(text) => error.context(format!("{text} is not a literal, as [{text}] is")),
                    None => error,
                }
            })?),
        };
        if let Some(found) = given.dtype().filter(|dtype| !input.dtypes.contains(dtype)) {
            let allowed: Vec<_> = input.dtypes.iter().map(|dtype| dtype.name()).collect();
            bail!(
                "it must be {}, but {} holds {found}\nhelp: convert it first; opdock never changes an element type",
                allowed.join(" or "),
                Location::new(value)
            );
        }
        Ok(Some(given))
    }
}

/// The type for the input at `index`, should it be a literal.
fn literal_type(index: usize, declared: &[Declared<'_>], given: &[Option<Given<'_>>]) -> DType {
    let input = &declared[index];
    let shares_type = |(other, _): &(usize, _)| {
        *other == index || input.type_var.is_some() && declared[*other].type_var == input.type_var
    };
    let group: Vec<_> = given
        .iter()
        .enumerate()
        .filter(shares_type)
        .filter_map(|(_, given)| given.as_ref())
        .collect();
    let stated = given[index]
        .iter()
        .chain(group.iter().copied())
        .find_map(Given::dtype);
    let mut allowed = PREFERENCE
        .into_iter()
        .filter(|dtype| input.dtypes.contains(dtype));
    let fits_all = |&dtype: &DType| {
        group.iter().all(
            |given| matches!(given, Given::Literal(literal) if literal.to_tensor(dtype).is_ok()),
        )
    };
    // When none fits, any of them gives the message that names the value.
    stated
        .or_else(|| allowed.clone().find(fits_all))
        .or_else(|| allowed.next())
        .unwrap_or(DType::F32)
}
