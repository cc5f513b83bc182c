use opdock_schema::nearest;

const OPS: [&str; 5] = [
    "base::add",
    "base::rms_norm",
    "base::silu",
    "base::softmax",
    "demo::add",
];

#[test]
fn the_usual_slips_find_the_intended_name_first() {
    for (typed, meant) in [
        ("base::sofmtax", "base::softmax"),
        ("Base::SiLU", "base::silu"),
        ("softmax", "base::softmax"),
        ("aten::softmax", "base::softmax"),
        ("dmeo::add", "demo::add"),
        ("base.add", "base::add"),
        ("base:add", "base::add"),
        ("rmsnorm", "base::rms_norm"),
        ("base::rms", "base::rms_norm"),
    ] {
        assert_eq!(nearest(typed, OPS).first(), Some(&meant), "{typed}");
    }
}

#[test]
fn unrelated_names_are_not_suggested() {
    for typed in [
        "",
        "base::",
        "base::mul",
        "base::conv",
        &"a".repeat(100_000),
    ] {
        assert_eq!(nearest(typed, OPS), [""; 0], "{typed}");
    }
    assert_eq!(nearest("x", ["x", "y"]), [""; 0]);
}

#[test]
fn at_most_three_come_back_whatever_the_order() {
    let names = ["d::f", "a::f", "c::f", "a::f", "b::f"];
    assert_eq!(nearest("f", names), ["a::f", "b::f", "c::f"]);
    assert_eq!(
        nearest("f", names.into_iter().rev()),
        ["a::f", "b::f", "c::f"]
    );
}
