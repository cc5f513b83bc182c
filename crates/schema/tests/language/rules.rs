//! The forms of ABI 1.1: arithmetic, constraints, and the words before a name.

use opdock_schema::{ParseErrorKind, Signature};

use crate::allocation::within_bound;

fn parse(text: &str) -> Signature {
    text.parse()
        .unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn each_new_form_prints_as_it_was_written_and_needs_the_new_abi() {
    for text in [
        "com.acme.v2::f() -> ()",
        "a::b(x: f8e4m3fn[n], y: u4[n], z: c64[], w: str[_]) -> ()",
        "a::b(x: f32[..s, 2 * d]) -> (y: f32[..s, d])",
        "a::b(x: f32[a - (b - c), (a + b) * c, a, b, c]) -> (y: f32[cdiv(a, min(b, 4)) % max(c, 1)])",
        "a::b(x: f32[..s]) -> (y: f32[prod(s), rank(s), s[-1]])",
        "a::b(x: f32[k], *, k: int) -> ()",
        "a::b(*, shape: int[]) -> (y: f32[..shape])",
        "a::b(a: f32[..~s], b: f32[..~s]) -> (y: f32[..s], z: f32[..?])",
        "a::b(const w: f32[n], mut strided host? x?: f32[n], host p: i64[]) -> ()",
        "a::b(x?: f32[n]) -> (y?: f32[n], scratch t: u8[?])",
        "a::b(mut xs: [f32[_, d]; n]) -> (ys: [f32[?, d]; 2 * n])",
        "a::b<O: f16 | f32>(*, const dtype: O = f16, cap?: float, m: bytes = [0, 255]) -> (y: O[bits(O)])",
        "a::b(x: f32[d]) -> () where d % 8 == 0, (d < 4 || d >= 16) && d != -1",
        "a::b<T: f16 | u8>(strided x?: T[_], *, f: bool, m: string) -> () \
         where !has(x) || !f || stride(x, -1) == 1, T != u8 || m == \"fp8\"",
    ] {
        let signature = parse(text);
        assert_eq!((&*signature.to_string(), signature.abi()), (text, (1, 1)));
    }
}

#[test]
fn the_new_words_are_still_names() {
    let text = "where::host<str: u8>(const: str[min], host?: f32[prod, where], strided: f32[..has], \
                *, scratch: int, bytes: bool) -> (cdiv: str[min])";
    assert_eq!(
        (&*parse(text).to_string(), parse(text).abi()),
        (text, (1, 0))
    );
}

#[test]
fn letters_are_solved_in_any_order() {
    for inputs in [
        "q: f32[h * g], k: f32[2 * h], n: f32[g + 1]",
        "qkv: f32[(h + 2 * g) * d], q: f32[h], k: f32[g]",
        "x: f32[h * d + 2 * d], q: f32[h]",
        "x: f32[cdiv(k, 8), 3 - k]",
        "x: f32[h], y?: f32[h * d, d / 2]",
    ] {
        parse(&format!("a::b({inputs}) -> ()"));
    }
    let signature = parse("a::b(x: f32[h * g, k], y: f32[2 * h], *, k: int, g: int) -> ()");
    assert_eq!(signature.letters(), ["h"]);
    assert_eq!(
        signature.solution()[0].input,
        1,
        "`g` may be 0, and 2 is not"
    );
}

#[test]
fn each_fault_is_named_at_its_position() {
    for (marked, message) in [
        (
            "(x: f32[^h * g]) -> ()",
            "no attribute or required input gives `h`",
        ),
        (
            "(x: f32[^a + b], y: f32[a - b]) -> ()",
            "`a + b` cannot be worked out",
        ),
        ("(x: f32[^n / 2]) -> ()", "gives `n`"),
        ("(x: f32[^n * n]) -> ()", "gives `n`"),
        ("(x: f32[m, ^m * n - n * m]) -> ()", "gives `n`"),
        ("(x: f32[^0 * n]) -> ()", "gives `n`"),
        ("(x?: f32[n], y: f32[^cdiv(n, 2)]) -> ()", "gives `n`"),
        (
            "<n: u8>(x?: n[], y: f32[n, ^n + bits(n)]) -> ()",
            "gives `n`",
        ),
        (
            "(x: f32[k], const w: f32[^k / 2]) -> ()",
            "no `const` attribute",
        ),
        (
            "(x?: f32[n]) -> (y?: f32[^n + 1])",
            "no required input gives `n`",
        ),
        (
            "(x: f32[2 * k], *, ^k?: int) -> ()",
            "only an int or a bool without `?`",
        ),
        ("(*, k: float) -> (y: f32[^k])", "a size needs an int"),
        (
            "(x: f32[^n < 2]) -> ()",
            "expected a number, but `n < 2` is a condition",
        ),
        ("(x: f32[n + ^]) -> ()", "expected a"),
        ("(x: f32[^pow(n, 2)]) -> ()", "the functions are"),
        ("(x: f32[n]) -> () where ^n", "expected a condition"),
        (
            "(x: f32[n]) -> () where ^1 < n < 3",
            "`1 < n` is a condition",
        ),
        ("(x: f32[n]) -> () where ^m > 1", "`m` is not a letter"),
        ("(x: f32[n]) -> () where ^!(n > 1)", "opposite comparison"),
        (
            "(x: f32[n]) -> () where has(^x)",
            "not an optional argument",
        ),
        ("(x: f32[n]) -> () where stride(^x, 0) == 1", "`strided`"),
        (
            "(strided x: f32[n]) -> () where stride(x, ^1) == 1",
            "an axis that this tensor has",
        ),
        (
            "() -> (y?: f32[], ^z: f32[])",
            "required outputs come first",
        ),
        ("(^scratch x: f32[]) -> ()", "only for outputs"),
        ("(^const mut x: f32[]) -> ()", "cannot be `mut`"),
        ("(^mut x: str[]) -> ()", "str cannot be `mut`"),
        ("(^xs: [f32[]; ..s]) -> ()", "the length of a list"),
        ("(x: f32[..s]) -> (y: f32[^..~s])", "only for inputs"),
        ("(*, ^k?: int = 1) -> ()", "remove the `?`"),
        ("<O: f16>(*, dtype: O = ^f32) -> ()", "choices"),
        ("(*, m: bytes = [^256]) -> ()", "out of range for a byte"),
    ] {
        let marked = format!("a::b{marked}");
        let error = Signature::parse(&marked.replace('^', "")).expect_err(&marked);
        assert!(error.to_string().contains(message), "{marked}: {error}");
        assert_eq!(Some(error.offset()), marked.find('^'), "{marked}: {error}");
    }
}

#[test]
fn long_and_deep_arithmetic_is_refused_within_the_memory_bound() {
    let sum = |terms: usize| format!("a::b(x: f32[n]) -> (y: f32[n{}])", "+n".repeat(terms - 1));
    let nested = |depth| {
        format!(
            "a::b(x: f32[{}n{}]) -> ()",
            "(".repeat(depth),
            ")".repeat(depth)
        )
    };
    let rules = |count| format!("a::b(*, f: bool) -> () where {}", "f,".repeat(count));
    for (most, beyond) in [
        (sum(512), sum(513)),
        (nested(32), nested(5000)),
        (rules(512), rules(513)),
    ] {
        within_bound(most.len(), || parse(&most));
        let error = within_bound(beyond.len(), || Signature::parse(&beyond)).unwrap_err();
        assert!(
            matches!(error.kind(), ParseErrorKind::TooMany { .. }),
            "{error}"
        );
    }
}

#[test]
fn a_later_version_may_append_only_what_a_call_can_leave_out() {
    let old = parse("a::b(x: f32[n], *, k: int) -> (y: f32[n])");
    let own = parse(
        "a::b(strided host x: f32[n], *, k: int) -> (y: f32[n], scratch t: u8[n]) where n > k",
    );
    assert!(own.agrees_with(&old) && own.interface() == old.interface());
    for (text, extends) in [
        (
            "<B: f16>(x: f32[n], b?: B[n], *, k: int, e: float = 1, c?: int) -> (y: f32[n], z?: f32[])",
            true,
        ),
        ("(x: f32[n], b: f32[n], *, k: int) -> (y: f32[n])", false),
        ("(b?: f32[n], x: f32[n], *, k: int) -> (y: f32[n])", false),
        ("(x: f32[n], *, k: int, e: float) -> (y: f32[n])", false),
        ("(x: f32[n], *, k: int) -> (y: f32[n], z: f32[])", false),
        ("(const x: f32[n], *, k: int) -> (y: f32[n])", false),
    ] {
        let new = parse(&format!("a::b{text}"));
        assert_eq!(
            (new.extends(&old), new.agrees_with(&old)),
            (extends, false),
            "{text}"
        );
    }
}

#[test]
fn a_mistake_in_a_constraint_is_told_what_would_work() {
    for (text, advice) in [
        ("a::b(x: f32[n]) -> () where n > 0 and n < 9", "`&&`"),
        ("a::b(*, p: float) -> () where p < 1", "`check`"),
        (
            "a::b(*, k: int = -9223372036854775808) -> () where k > 0",
            "the smallest int",
        ),
        (
            "a::b(x: f32[k], *, k: int = -9223372036854775808) -> ()",
            "the smallest int",
        ),
    ] {
        let error = Signature::parse(text).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
    parse("a::b(*, k: int = -9223372036854775808) -> ()");
}

#[test]
fn a_manifest_must_name_the_abi_that_its_signatures_need() {
    let manifest = |abi| {
        let text = format!("name: a\nversion: 1\nabi: {abi}\nop[cpu]: a::b(x: f32[n + 1]) -> ()");
        opdock_schema::Manifest::parse(text.as_bytes())
    };
    manifest("1.1").unwrap();
    assert_eq!(
        manifest("1.0").unwrap_err().to_string(),
        "line 4 of the manifest: a::b uses a form that is new in ABI 1.1, so the manifest must say `abi: 1.1`"
    );
}
