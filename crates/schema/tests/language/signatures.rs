use opdock_schema::{
    AttrType, Dim, Element, ElementType, MAX_ATTRS, MAX_RANK, MAX_SIGNATURE_BYTES, MAX_TENSORS,
    ParseErrorKind, Signature, Value,
};

fn parse(text: &str) -> Signature {
    text.parse()
        .unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn every_part_of_a_signature_can_be_read_back() {
    let signature = parse(
        "demo::mix<I: i64, T: f32 | bf16>(mut x: T[2, ..s, n, _], bias?: f32[..], seed: I[], \
         *, axes: int[], eps: float = 1e-5) -> (y: T[..s, ?])",
    );
    assert_eq!(signature.name(), "demo::mix");
    assert_eq!(
        (signature.namespace(), signature.short_name()),
        ("demo", "mix")
    );
    assert_eq!(signature.type_vars()[1].name(), "T");
    assert_eq!(
        signature.type_vars()[1].choices(),
        [ElementType::F32, ElementType::Bf16]
    );

    let [x, bias, seed] = signature.inputs() else {
        panic!("{signature}")
    };
    let group = Dim::Group("s".into());
    assert!(x.is_mut() && !x.is_optional() && bias.is_optional() && !bias.is_mut());
    assert_eq!(
        (x.element(), bias.element()),
        (Element::Var(1), Element::Fixed(ElementType::F32))
    );
    assert_eq!(
        x.dims(),
        [
            Dim::Fixed(2),
            group.clone(),
            Dim::Named("n".into()),
            Dim::Any
        ]
    );
    assert_eq!(bias.dims(), [Dim::Group(String::new())]);
    assert_eq!((seed.name(), seed.dims()), ("seed", &[][..]));
    assert_eq!(signature.outputs()[0].dims(), [group, Dim::Dynamic]);

    let [axes, eps] = signature.attrs() else {
        panic!("{signature}")
    };
    assert_eq!(
        (axes.name(), axes.ty(), axes.default()),
        ("axes", AttrType::Ints, None)
    );
    assert_eq!(eps.default(), Some(&Value::Float(1e-5)));
}

#[test]
fn any_layout_prints_as_one_canonical_line() {
    for (written, canonical) in [
        ("a::b()->()", "a::b() -> ()"),
        (
            "a::b(*,k:float=1,)->(y:u8[?],)",
            "a::b(*, k: float = 1.0) -> (y: u8[?])",
        ),
        (
            "\n a::b<T:f32|f64,>(\n\tmut x ? : T[ .. s , 03 ],\r\n*, m: string = 'a\"b')\n-> ()\n",
            r#"a::b<T: f32 | f64>(mut x?: T[..s, 3], *, m: string = "a\"b") -> ()"#,
        ),
        ("a::b(mutant: bool[T]) -> ()", "a::b(mutant: bool[T]) -> ()"),
    ] {
        assert_eq!(parse(written).to_string(), canonical);
    }
}

#[test]
fn signatures_agree_when_only_their_type_choices_differ() {
    let text = "a::b<T: f32 | f64>(x: T[n], *, k: int = 1) -> (y: T[n])";
    let narrower = parse(&text.replace(" | f64", ""));
    assert!(parse(text).agrees_with(&narrower));
    assert_ne!(parse(text), narrower);
    for (from, to) in [
        ("::b", "::c"),
        ("T", "U"),
        ("x:", "mut x:"),
        ("= 1", "= 2"),
        ("y:", "z:"),
    ] {
        assert!(
            !parse(text).agrees_with(&parse(&text.replace(from, to))),
            "{to}"
        );
    }
}

#[test]
fn each_fault_is_named_at_its_position() {
    // `^` marks where the error must point.
    for (marked, message) in [
        (
            "^",
            "expected an op's name such as `demo::scale`, found the end",
        ),
        ("^scale(x: f32[n]) -> ()", "has no namespace"),
        ("a.b^() -> ()", "expected `::`"),
        ("a.^::b() -> ()", "the rest of the namespace"),
        ("a::^é() -> ()", "found `é`"),
        ("a::b(^\u{1b}) -> ()", r"found `\u{1b}`"),
        ("a::b()^", "`-> ()` for none"),
        ("a::b() -> ^f32[]", "named outputs in parentheses"),
        ("a::b() -> () ^x", "expected the end"),
        ("a::b(x: f32^) -> ()", "`[]` for a scalar"),
        ("a::b(x: f32[n ^m]) -> ()", "expected `,` or `]`, found `m`"),
        ("a::b(x: f32[^-1]) -> ()", "cannot be negative"),
        (
            "a::b(x: f32[^9223372036854775808]) -> ()",
            "out of range for a size",
        ),
        ("a::b(x: ^float32[n]) -> ()", "did you mean `f32`?"),
        ("a::b(x: ^uint8[n]) -> ()", "did you mean `u8`?"),
        (
            "a::b(x: f32[n], k: ^int) -> ()",
            "`k` has an attribute's type",
        ),
        ("a::b(*, k: ^f32) -> ()", "`f32` is not an attribute type"),
        (
            "a::b(*, k: int = ^1.5) -> ()",
            "expected an int such as 3, found `1.5`",
        ),
        ("a::b(*, k: int[] = ^1) -> ()", "expected a list"),
        ("a::b(*, k: string = ^mean) -> ()", "expected a string"),
        ("a::b(*, k: string = ^'mean) -> ()", "no closing quote"),
        (r"a::b(*, k: string = 'é^\u{d800}') -> ()", "not an escape"),
        (
            "a::b(x: f32[], ^x: f32[]) -> ()",
            "`x` is already the name of an input",
        ),
        (
            "a::b(x: f32[]) -> (^x: f32[])",
            "`x` is already the name of an input",
        ),
        (
            "a::b(x: f32[n], *, ^n: float) -> ()",
            "`n` is already the name of a size",
        ),
        (
            "a::b(x: f32[n, ..^n]) -> ()",
            "`n` is already the name of a size",
        ),
        (
            "a::b(x: f32[^x]) -> ()",
            "`x` is already the name of an input",
        ),
        ("a::b(^mut: f32[]) -> ()", "`mut` is reserved"),
        ("a::b(x: f32[..s, ^..]) -> ()", "at most one"),
        ("a::b(x: f32[^?]) -> ()", "only for outputs"),
        ("a::b() -> (y: f32[^_])", "`_` is only for inputs"),
        ("a::b() -> (y: f32[^..])", "a bare `..` is only for inputs"),
        ("a::b() -> (^mut y: f32[])", "only for inputs"),
        ("a::b() -> (y: f32[^n])", "no required input gives `n`"),
        (
            "a::b(x?: f32[..s]) -> (y: f32[^..s])",
            "no required input gives `s`",
        ),
        (
            "a::b<T: f32>(x?: T[]) -> (y: ^T[])",
            "no required input gives `T`",
        ),
        (
            "a::b<^T: f32>() -> (y: T[])",
            "no input or attribute has the type `T`",
        ),
        (
            "a::b<^f32: f64>() -> ()",
            "already the name of an element type",
        ),
        (
            "a::b<T: f32, ^T: f64>() -> ()",
            "already the name of a type variable",
        ),
        ("a::b<T: f32 | ^f32>() -> ()", "f32 is listed twice"),
    ] {
        let error = Signature::parse(&marked.replace('^', "")).expect_err(marked);
        assert!(error.to_string().contains(message), "{marked}: {error}");
        assert_eq!(Some(error.offset()), marked.find('^'), "{marked}: {error}");
        assert_eq!(
            Some(error.column() - 1),
            marked.chars().position(|c| c == '^')
        );
    }
}

#[test]
fn each_limit_is_reached_and_not_passed() {
    for (frame, item, limit) in [
        ("a::b(@) -> (y: f32[])", "x#: f32[],", MAX_TENSORS - 1),
        ("a::b(*, @) -> ()", "k#: int,", MAX_ATTRS),
        ("a::b(x: f32[@]) -> ()", "#,", MAX_RANK),
    ] {
        let with = |count| {
            let items: String = (0..count)
                .map(|n| item.replace('#', &n.to_string()))
                .collect();
            Signature::parse(&frame.replace('@', &items))
        };
        with(limit).unwrap();
        assert!(matches!(
            with(limit + 1).unwrap_err().kind(),
            ParseErrorKind::TooMany { .. }
        ));
    }
}

#[test]
fn a_signature_that_would_print_beyond_the_limit_is_refused() {
    let text = format!("a::b(*, k: float[] = [{}]) -> ()", "1e15,".repeat(1000));
    assert!(text.len() < MAX_SIGNATURE_BYTES);
    assert_eq!(
        Signature::parse(&text).unwrap_err().kind(),
        &ParseErrorKind::TooLong
    );
}
