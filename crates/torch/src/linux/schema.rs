//! Reads a PyTorch schema, such as `scale(Tensor(a!) x, float by=2.0) -> Tensor(a!)`.

pub(super) struct Schema {
    pub(super) text: String,
    pub(super) arguments: Vec<Argument>,
    pub(super) returns: Vec<Argument>,
}

pub(super) struct Argument {
    /// That of a returned value may be empty.
    pub(super) name: String,
    pub(super) base: Base,
    /// Its type as the schema spells it.
    pub(super) spelling: String,
    /// Whether it is a list, and then the length that it declares.
    pub(super) list: Option<Option<usize>>,
    pub(super) has_optional_items: bool,
    pub(super) is_optional: bool,
    pub(super) is_written: bool,
    pub(super) default: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Base {
    Tensor,
    Int,
    Float,
    Bool,
    Str,
    ScalarType,
    Device,
    Layout,
    MemoryFormat,
    /// One that the stable ABI cannot pass, or that a signature has no form for.
    Other,
}

impl Schema {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let read = || {
            let (arguments, rest) = enclosed(&text[text.find('(')?..])?;
            let returns = rest.trim_start().strip_prefix("->")?.trim();
            let returns = match enclosed(returns) {
                Some((tuple, "")) => split(tuple),
                _ => vec![returns],
            };
            let arguments = split(arguments).into_iter().filter(|&it| it != "*");
            Some(Self {
                text: text.to_owned(),
                arguments: arguments.map(Argument::parse).collect::<Option<_>>()?,
                returns: returns
                    .into_iter()
                    .map(Argument::parse)
                    .collect::<Option<_>>()?,
            })
        };
        read().ok_or_else(|| format!("its schema cannot be read: {text}"))
    }
}

impl Argument {
    fn parse(text: &str) -> Option<Self> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
        let (word, mut rest) = text.split_at(text.find(|c| !is_word(c)).unwrap_or(text.len()));
        let mut base = match word {
            "Tensor" => Base::Tensor,
            "int" | "SymInt" | "DeviceIndex" => Base::Int,
            "float" | "SymFloat" => Base::Float,
            "bool" | "SymBool" => Base::Bool,
            "str" => Base::Str,
            "ScalarType" => Base::ScalarType,
            "Device" => Base::Device,
            "Layout" => Base::Layout,
            "MemoryFormat" => Base::MemoryFormat,
            _ => Base::Other,
        };
        let (mut list, mut has_optional_items, mut is_optional, mut is_written) =
            (None, false, false, false);
        loop {
            rest = rest.trim_start();
            match rest.chars().next() {
                Some('!') => (is_written, rest) = (true, &rest[1..]),
                Some('?') => (is_optional, rest) = (true, &rest[1..]),
                Some(bracket @ ('(' | '[')) => {
                    let inside;
                    (inside, rest) = enclosed(rest)?;
                    if bracket == '(' {
                        is_written |= inside.contains('!');
                    } else if list.replace(inside.trim().parse().ok()).is_some() {
                        base = Base::Other;
                    } else {
                        has_optional_items = std::mem::take(&mut is_optional);
                    }
                }
                _ => break,
            }
        }
        let (name, default) = rest
            .split_once('=')
            .map_or((rest, None), |(name, it)| (name, Some(it)));
        name.trim().chars().all(is_word).then(|| Self {
            name: name.trim().to_owned(),
            base,
            spelling: text[..text.len() - rest.len()].trim().to_owned(),
            list,
            has_optional_items,
            is_optional,
            is_written,
            default: default
                .map(|it| it.trim().to_owned())
                .filter(|it| it != "None"),
        })
    }
}

/// The position of each character that is outside quotes, with the depth of brackets after it.
fn outline(text: &str) -> impl Iterator<Item = (usize, char, i32)> {
    let (mut depth, mut quote, mut is_escaped) = (0, None, false);
    text.char_indices().filter_map(move |(at, c)| {
        match (quote, c) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = Some(open).filter(|&open| open != c),
            (None, '"' | '\'') => quote = Some(c),
            (None, _) => {
                depth += i32::from("([".contains(c)) - i32::from(")]".contains(c));
                return Some((at, c, depth));
            }
        }
        None
    })
}

/// What is inside the bracket that `text` starts with, and what follows that.
pub(super) fn enclosed(text: &str) -> Option<(&str, &str)> {
    let (end, ..) = outline(text).find(|&(.., depth)| depth == 0)?;
    text.starts_with(['(', '['])
        .then(|| (&text[1..end], &text[end + 1..]))
}

/// The items between the outermost commas.
pub(super) fn split(text: &str) -> Vec<&str> {
    let commas = outline(text).filter(|&(_, c, depth)| c == ',' && depth == 0);
    let mut start = 0;
    let ends = commas.map(|(at, ..)| at).chain([text.len()]);
    let items = ends.map(|end| text[std::mem::replace(&mut start, end + 1)..end].trim());
    items.filter(|item| !item.is_empty()).collect()
}
