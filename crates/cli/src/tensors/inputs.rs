//! Turning `-i` arguments into the tensors that an op or a model declares.

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use opdock::fs::{FileSystems, Location};
use opdock::tensor::{DType, Tensor};

use super::literal::Literal;
use super::{file, item_name};
use crate::options::Assignment;
use crate::problem::with_help;
use crate::terminal::escape;
use crate::wording::{did_you_mean, quoted_list};

/// Where a literal may have several types, it takes the first of these that holds its values.
const PREFERENCE: [DType; DType::ALL.len()] = {
    use DType::*;
    [
        I64, I32, I16, I8, U64, U32, U16, U8, F32, F64, F16, Bf16, Bool, I4, U4, C64, C128,
        F8E4M3Fn, F8E5M2, F4E2M1, F8E8M0, Str,
    ]
};

#[derive(clap::Args)]
pub struct InputOptions {
    /// An input: a .npy file, FILE.npz[:NAME], FILE.safetensors[:NAME], or a literal such as [[1,2],[3,4]]; a file may be a URI; repeat the name for each tensor of a list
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
    /// Whether it may be given several times, for the tensors of a list.
    pub is_list: bool,
    /// The element types that it may have.
    pub dtypes: Vec<DType>,
    /// Inputs with the same type variable have the same type.
    pub type_var: Option<usize>,
}

impl Declared<'_> {
    fn item_name(&self, item: usize) -> String {
        item_name(self.name, self.is_list.then_some(item))
    }
}

pub(super) enum Given {
    File(Tensor),
    Literal(Literal),
}

impl Given {
    fn dtype(&self) -> Option<DType> {
        match self {
            Self::File(tensor) => Some(tensor.dtype()),
            Self::Literal(literal) => literal.dtype,
        }
    }
}

impl InputOptions {
    /// Refuses a name that is given twice, unless it is that of a list.
    pub fn check_unique(&self, is_list: impl Fn(&str) -> bool) -> Result<()> {
        let single = self.inputs.iter().filter(|input| !is_list(&input.name));
        Assignment::check_unique(single, "input")
    }

    /// The tensors of each of `declared`: none for an optional input that was left out, and
    /// several for a list. `owner` names the op or the model in messages.
    pub fn read(
        &self,
        files: &FileSystems,
        owner: &str,
        declared: &[Declared<'_>],
    ) -> Result<Vec<Vec<Tensor>>> {
        self.check_names(owner, declared)?;
        let about = |name: &str| format!("input `{}`", escape(name));
        let read_each = |input: &Declared<'_>| {
            let values = self.inputs.iter().filter(|given| given.name == input.name);
            let read = |(item, given): (usize, _)| {
                get(files, given, input, &input.item_name(item))
                    .with_context(|| about(&input.item_name(item)))
            };
            values.enumerate().map(read).collect()
        };
        let given: Vec<Vec<_>> = declared.iter().map(read_each).collect::<Result<_>>()?;
        let dtypes: Vec<_> = (0..declared.len())
            .map(|index| literal_type(index, declared, &given))
            .collect();
        (given.into_iter().zip(dtypes).zip(declared))
            .map(|((given, dtype), input)| {
                let to_tensor = |(item, given)| match given {
                    Given::File(tensor) => Ok(tensor),
                    Given::Literal(literal) => literal
                        .to_tensor(literal.dtype.unwrap_or(dtype))
                        .with_context(|| about(&input.item_name(item))),
                };
                given.into_iter().enumerate().map(to_tensor).collect()
            })
            .collect()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().map(|input| input.name.as_str())
    }

    /// Only the arguments for these inputs.
    pub fn only(&self, declared: &[Declared<'_>]) -> Self {
        let mut inputs = self.inputs.clone();
        inputs.retain(|given| declared.iter().any(|input| input.name == given.name));
        Self { inputs }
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
                did_you_mean(name, names.clone()),
                quoted_list(names)
            );
        }
        let missing: Vec<_> = declared
            .iter()
            .filter(|input| input.is_required && self.find(input.name).is_none())
            .map(|input| input.name)
            .collect();
        if let Some(first) = missing.first() {
            let plural = if missing.len() == 1 { "" } else { "s" };
            let names = quoted_list(missing.iter().copied());
            bail!(with_help(
                format!("{owner} is missing the input{plural} {names}"),
                format!("pass -i {}=FILE", escape(first))
            ));
        }
        Ok(())
    }
}

/// Reads one tensor of `input`, which a file may know as `name`.
fn get(
    files: &FileSystems,
    Assignment { value, .. }: &Assignment,
    input: &Declared<'_>,
    name: &str,
) -> Result<Given> {
    ensure!(!value.is_empty(), "there is no file or literal after `=`");
    let with_hint = |error: anyhow::Error| {
        let is_number = |word: &str| word.trim().parse::<f64>().is_ok();
        match value.to_str() {
            Some(text)
                if text
                    .split([',', ' '])
                    .filter(|word| !word.is_empty())
                    .all(is_number) =>
            {
                error.context(format!("{text} is not a literal, as [{text}] is"))
            }
            Some(text) if input.dtypes == [DType::Str] && !text.contains(['.', '/']) => {
                error.context(format!("{text} is not a literal, as '\"{text}\"' is"))
            }
            Some(text) if text.contains('[') && text.ends_with([']', ')']) => error.context(
                "it is no literal in a form that opdock reads, so it was taken for a file",
            ),
            _ => error,
        }
    };
    let given = match value.to_str().map(Literal::parse).transpose()?.flatten() {
        Some(literal) => Given::Literal(literal),
        None => file::read(files, value, name).map_err(with_hint)?,
    };
    if let Some(found) = given.dtype().filter(|dtype| !input.dtypes.contains(dtype)) {
        let allowed: Vec<_> = input.dtypes.iter().map(|dtype| dtype.name()).collect();
        let (allowed, file) = (allowed.join(" or "), Location::new(value));
        bail!(with_help(
            format!("it must be {allowed}, but {file} holds {found}"),
            "convert it first; opdock never changes an element type"
        ));
    }
    Ok(given)
}

/// The type for the literals of the input at `index` that state none.
fn literal_type(index: usize, declared: &[Declared<'_>], given: &[Vec<Given>]) -> DType {
    let input = &declared[index];
    let shares_type = |(other, _): &(usize, _)| {
        *other == index || input.type_var.is_some() && declared[*other].type_var == input.type_var
    };
    let group: Vec<_> = given
        .iter()
        .enumerate()
        .filter(shares_type)
        .flat_map(|(_, given)| given)
        .collect();
    let stated = given[index]
        .iter()
        .chain(group.iter().copied())
        .find_map(Given::dtype);
    let usual = group.iter().find_map(|given| match given {
        Given::Literal(literal) => literal.usual,
        Given::File(_) => None,
    });
    let mut allowed =
        (usual.into_iter().chain(PREFERENCE)).filter(|dtype| input.dtypes.contains(dtype));
    let fits_all = |&dtype: &DType| {
        group.iter().all(
            |given| matches!(given, Given::Literal(literal) if literal.to_tensor(dtype).is_ok()),
        )
    };
    // If no type fits, the first will do: converting to it gives the error that names the value.
    stated
        .or_else(|| allowed.clone().find(fits_all))
        .or_else(|| allowed.next())
        .unwrap_or(DType::F32)
}
